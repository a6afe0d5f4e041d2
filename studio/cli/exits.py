"""How a command ends, other than with 0."""

INVALID_PLAN = 1
BAD_INPUT = 2
INTERRUPTED = 130
