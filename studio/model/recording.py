"""What a profiler saw of a real run."""

from dataclasses import dataclass

from studio.model.arrays import Floats, Ints, Labels, freeze


@dataclass(frozen=True, eq=False)
class Recording:
    """Columns are by op of the project's graph. The times are shown and compared with; a replay never reads them."""

    start: Floats
    end: Floats
    step: Ints
    """The number of the profiler step in which the op was launched, or `NONE`."""
    labels: Labels
    """The full name of the kernel or call, which an op's own name shortens."""
    steps: tuple[int, ...]
    """Those that have device work, in order."""
    ranks: tuple[int, ...]
    """The rank that each device stands for, by its position in the cluster."""
    world_size: int

    def __post_init__(self) -> None:
        freeze(self.start, self.end, self.step)
