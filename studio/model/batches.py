"""Long work in short steps: between two, other threads get their turn and the user may cancel."""

from collections.abc import Callable, Iterator

BATCH_ROWS = 2048

Tell = Callable[[float], None]
"""Is told the share that is done. It raises `Cancelled` to stop the work."""


def untold(share: float) -> None:
    """A `Tell` that nobody listens to."""


def part(tell: Tell, start: float, end: float) -> Tell:
    """For a stage that takes from `start` to `end` of the whole."""
    return lambda share: tell(start + share * (end - start))


def batches(count: int, tell: Tell = untold) -> Iterator[slice]:
    for start in range(0, count, BATCH_ROWS):
        tell(start / count)
        yield slice(start, min(start + BATCH_ROWS, count))
