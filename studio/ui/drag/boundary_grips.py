"""Where on the timeline the boundaries between stages can be taken hold of."""

from dataclasses import dataclass

import numpy as np

from studio.model.arrays import NONE, Floats, Ints
from studio.model.graph import Phase
from studio.ui.snapshot import Snapshot
from studio.ui.timeline.layout import Layout, Strip
from studio.ui.timeline.rows import RowKind
from studio.ui.timeline.scale import TimeScale

NARROWEST_PIXELS = 20
"""A narrower pass has no grips, so that it can still be picked up whole."""
INSET_PIXELS = 3
"""A grip lies just inside its bar, so that the end of one pass and the start of the next are told apart."""


@dataclass(frozen=True)
class Handle:
    earlier: int
    later: int
    stage: int
    """The one of the two whose pass it is on."""
    time_us: float

    def x(self, scale: TimeScale) -> float:
        return scale.x(self.time_us) + (-INSET_PIXELS if self.stage == self.earlier else INSET_PIXELS)


@dataclass(frozen=True, eq=False)
class BoundaryGrips:
    """Of all rows of partition bars at once. A forward pass has one at each end that borders on another stage."""

    strips: list[Strip]
    strip: Ints
    stages: Ints
    """Rows of the earlier, the later and its own."""
    time_us: Floats
    pass_us: Floats

    @classmethod
    def of(cls, snapshot: Snapshot, layout: Layout) -> "BoundaryGrips | None":
        strips = [strip for band in layout.bands for strip in band.strips if strip.row.kind is RowKind.PARTITIONS]
        if not (strips and snapshot.neighbours):
            return None
        strip, stage, start, end = _forward_passes(snapshot, strips)
        before, after = np.full((2, len(snapshot.result.placement.partitions)), NONE)
        earlier, later = np.array(snapshot.neighbours).T
        before[later], after[earlier] = earlier, later
        stages = np.concatenate(([before[stage], stage, stage], [stage, after[stage], stage]), axis=1).T
        kept = np.flatnonzero((stages != NONE).all(axis=1))
        own = kept % max(len(stage), 1)
        return cls(strips, strip[own], stages[kept], np.concatenate((start, end))[kept], (end - start)[own])

    def on(self, strip: Strip, scale: TimeScale) -> list[Handle]:
        """Those in sight."""
        shown = self._in_sight(scale)
        number = self.strips.index(strip) if strip in self.strips else NONE
        return self._handles(shown[self.strip[shown] == number])

    def firsts(self, scale: TimeScale) -> list[tuple[Strip, Handle]]:
        """In each row, the first in sight at either end of each stage."""
        shown = self._in_sight(scale)
        earlier, _, stage = self.stages[shown].T
        ends = (stage * 2 + (stage == earlier)) * len(self.strips) + self.strip[shown]
        shown = shown[np.unique(ends, return_index=True)[1]]
        return list(zip((self.strips[at] for at in self.strip[shown].tolist()), self._handles(shown), strict=True))

    def _in_sight(self, scale: TimeScale) -> Ints:
        is_wide = self.pass_us >= NARROWEST_PIXELS * scale.us_per_pixel
        return np.flatnonzero(is_wide & (self.time_us >= scale.start) & (self.time_us <= scale.end))

    def _handles(self, grips: Ints) -> list[Handle]:
        return list(map(Handle, *self.stages[grips].T.tolist(), self.time_us[grips].tolist()))


def _forward_passes(snapshot: Snapshot, strips: list[Strip]) -> tuple[Ints, Ints, Floats, Floats]:
    """The strip, stage, start and end of each: one for each stage and microbatch, in time order within a strip."""
    result, tasks, rows = snapshot.result, snapshot.result.timeline.tasks, [strip.row for strip in strips]
    task, start, end = map(np.concatenate, zip(*((row.first, row.start, row.end) for row in rows), strict=True))
    bars = np.flatnonzero(result.graph.phases[tasks.op[task]] == Phase.FORWARD)
    strip = np.arange(len(rows)).repeat([len(row.first) for row in rows])[bars]
    stage, turns = result.placement.partition_of[tasks.op[task[bars]]], tasks.microbatch[task[bars]]
    visit = (strip * (turns.max(initial=0) + 1) + turns) * len(result.placement.partitions) + stage
    if (visit[1:] > visit[:-1]).all():  # As usual, each pass is one bar.
        return strip, stage, start[bars], end[bars]
    first = np.unique(visit, return_index=True)[1]
    last = len(visit) - 1 - np.unique(visit[::-1], return_index=True)[1]
    return strip[first], stage[first], start[bars[first]], end[bars[last]]
