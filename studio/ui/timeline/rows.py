"""One row of the timeline."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from studio.model.arrays import NONE, Floats, Ints


class RowKind(Enum):
    PARTITIONS = "partitions"
    LAYERS = "layers"
    OPS = "ops"
    COMMUNICATION = "communication"
    HOST = "host"


@dataclass(frozen=True, eq=False)
class Row:
    """Bars in time order that do not overlap. Each stands for the tasks from `first` to `last` on one stream."""

    kind: RowKind
    caption: str
    start: Floats
    end: Floats
    first: Ints
    last: Ints
    color: Ints
    is_reference: bool = False
    """It shows a trace's recording beside the replay, and so its tasks are the recording's."""

    @cached_property
    def colors(self) -> frozenset[int]:
        return frozenset(np.unique(self.color).tolist())

    @cached_property
    def busy_before(self) -> Floats:
        """The time in all bars before each one, and then in all."""
        return np.concatenate(([0.0], np.cumsum(self.end - self.start)))

    def bar_at(self, time_us: float, reach_us: float) -> int:
        """The bar under a time, or else the nearest within reach, or `NONE`."""
        after = int(np.searchsorted(self.end, time_us))
        near = [bar for bar in (after, after - 1) if 0 <= bar < len(self.end)]
        gaps = {bar: max(self.start[bar] - time_us, time_us - self.end[bar], 0.0) for bar in near}
        return min((bar for bar in near if gaps[bar] <= reach_us), key=gaps.__getitem__, default=NONE)
