"""Why a timeline looks as it does: what each task waited for, the critical path, and the causes of idle time."""
