"""A stretch of time on some streams, and what runs in it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from studio.model.arrays import Ints
from studio.model.result import Result
from studio.model.timeline import Activity
from studio.ui.selection import Selection
from studio.ui.timeline.chart import Chart, Row, RowKind
from studio.ui.timeline.layout import Band, Strip


@dataclass(frozen=True)
class Area:
    start_us: float
    end_us: float
    streams: frozenset[tuple[int, str]]
    """Each is a device and the name of a stream there."""
    is_recorded: bool = False
    """It covers only rows of a trace's recording, and so its tasks are the recording's."""

    @classmethod
    def over(cls, chart: Chart, strips: Iterable[tuple[Band, Strip]]) -> "Area":
        """For the whole time. A folded device's strip stands for all its streams."""
        rows = [(band.device, row) for band, strip in strips for row in _rows_under(chart, band, strip)]
        streams = frozenset((device, row.stream) for device, row in rows)
        is_recorded = bool(rows) and all(row.is_reference for _, row in rows)
        return cls(0.0, chart.end_us, streams, is_recorded)

    @classmethod
    def around(cls, chart: Chart, tasks: Ints) -> "Area":
        timeline, slots = chart.result.timeline, chart.result.timeline.tasks.slots
        places = (divmod(stream, len(slots)) for stream in np.unique(timeline.tasks.stream[tasks]).tolist())
        streams = frozenset((device, slots[slot]) for device, slot in places)
        return cls(float(timeline.start[tasks].min()), float(timeline.end[tasks].max()), streams)

    @property
    def length_us(self) -> float:
        return self.end_us - self.start_us

    def between(self, one_us: float, other_us: float) -> "Area":
        return replace(self, start_us=min(one_us, other_us), end_us=max(one_us, other_us))

    def covers(self, band: Band, strip: Strip) -> bool:
        return (band.device, strip.row.stream) in self.streams and (strip.row.is_reference or not self.is_recorded)

    def result(self, chart: Chart) -> Result:
        return chart.trace.reference if self.is_recorded and chart.trace and chart.trace.reference else chart.result

    def tasks(self, chart: Chart) -> Ints:
        """Those that only touch an edge are outside. One that takes no time belongs with what follows it."""
        timeline = self.result(chart).timeline
        slots, inside = timeline.tasks.slots, np.zeros(len(timeline.tasks), bool)
        for device, name in self.streams:
            if name in slots:
                lane = timeline.lanes[device * len(slots) + slots.index(name)]
                start, end = timeline.start[lane], timeline.end[lane]
                begins_in_time = (start < self.end_us) | (self.end_us >= timeline.makespan)
                inside[lane[begins_in_time & ((end > self.start_us) | (start >= self.start_us))]] = True
        return np.flatnonzero(inside)

    def selection(self, chart: Chart) -> Selection:
        """A transfer does not select the op that made its tensor, which ran elsewhere."""
        result, tasks = self.result(chart), self.tasks(chart)
        return ops_of(result, tasks[result.timeline.tasks.activity[tasks] != Activity.TRANSFER])


def ops_of(result: Result, tasks: Ints) -> Selection:
    marks = np.zeros(len(result.project.graph), bool)
    marks[result.origin[result.timeline.tasks.op[tasks]]] = True
    return Selection(np.flatnonzero(marks))


def _rows_under(chart: Chart, band: Band, strip: Strip) -> list[Row]:
    others = chart.devices[band.device] if band.is_folded else ()
    return [strip.row, *(row for row in others if row.kind is not RowKind.HOST)]
