"""One row of the timeline."""

from dataclasses import dataclass
from enum import Enum
from functools import cached_property

import numpy as np

from studio.model.arrays import NONE, Flags, Floats, Ints


def distinct(values: Ints) -> frozenset[int]:
    """Quick where equal values come in runs."""
    return frozenset(values[:1].tolist()) | frozenset(np.unique(values[1:][values[1:] != values[:-1]]).tolist())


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
    stream: str = ""

    @property
    def has_tasks(self) -> bool:
        """Each bar is one task, and not a run of them."""
        return self.kind not in (RowKind.PARTITIONS, RowKind.LAYERS)

    @cached_property
    def colors(self) -> frozenset[int]:
        return distinct(self.color)

    @cached_property
    def busy_before(self) -> Floats:
        """The time in all bars before each one, and then in all."""
        return np.concatenate(([0.0], np.cumsum(self.end - self.start)))

    def busy_until(self, times: Floats) -> Floats:
        """The time in bars up to each of these."""
        last = np.minimum(self.end.searchsorted(times, "right"), len(self.end) - 1)
        begun = np.maximum(np.minimum(times, self.end[last]) - self.start[last], 0.0)
        busy: Floats = self.busy_before[last] + begun
        return busy

    def part(self, kept: Flags | slice) -> "Row":
        times, tasks = (self.start[kept], self.end[kept]), (self.first[kept], self.last[kept])
        return Row(self.kind, self.caption, *times, *tasks, self.color[kept], self.is_reference, self.stream)

    def edge_near(self, time_us: float) -> float:
        """The nearest start or end of a bar; infinite if there is none."""
        after = int(np.searchsorted(self.end, time_us))
        near = slice(max(after - 1, 0), after + 1)
        edges: list[float] = [*self.start[near].tolist(), *self.end[near].tolist()]
        return min(edges, key=lambda edge: abs(edge - time_us), default=np.inf)

    def bar_at(self, time_us: float, reach_us: float) -> int:
        """The bar under a time, or else the nearest within reach, or `NONE`."""
        after = int(np.searchsorted(self.end, time_us))
        near = [bar for bar in (after, after - 1) if 0 <= bar < len(self.end)]
        gaps = {bar: max(self.start[bar] - time_us, time_us - self.end[bar], 0.0) for bar in near}
        return min((bar for bar in near if gaps[bar] <= reach_us), key=gaps.__getitem__, default=NONE)
