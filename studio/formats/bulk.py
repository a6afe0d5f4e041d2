"""Making records by the million."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from studio.model.errors import InputError


@contextmanager
def reading_in_bulk(place: object) -> Iterator[None]:
    """Searching the growing heap of records for cycles would take as long as all the reading, so that is put off.

    A file may keep to every limit and still be more than this machine can hold.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    except MemoryError as error:
        raise InputError(f"{place}: there is not enough memory to open it.") from error
    except RecursionError as error:
        raise InputError(f"{place}: it is nested too deeply.") from error
    finally:
        if was_enabled:
            gc.enable()
