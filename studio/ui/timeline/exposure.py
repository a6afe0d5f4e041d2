"""When a device communicates and computes nothing."""

from dataclasses import dataclass

import numpy as np

from studio.engine.analysis import device_tasks
from studio.model.arrays import Floats
from studio.model.timeline import Activity, Timeline


@dataclass(frozen=True, eq=False)
class Exposure:
    """Intervals in time order that do not overlap."""

    start: Floats
    end: Floats

    @classmethod
    def of(cls, timeline: Timeline, device: int) -> "Exposure":
        tasks = device_tasks(timeline, device)
        tasks = tasks[(timeline.tasks.activity[tasks] == Activity.COMPUTE) | timeline.tasks.communicates[tasks]]
        computes = timeline.tasks.activity[tasks] == Activity.COMPUTE
        if computes.all():
            return cls(np.empty(0), np.empty(0))
        start, end = timeline.start[tasks], timeline.end[tasks]
        breaks = np.ones(
            len(tasks) + 1, bool
        )  # Tasks that follow without a gap count as one, so there is less to sort.
        breaks[1:-1] = (start[1:] != end[:-1]) | (computes[1:] != computes[:-1])
        moments, computes = np.concatenate((start[breaks[:-1]], end[breaks[1:]])), computes[breaks[:-1]]
        by_time = np.argsort(moments, kind="stable")
        computing, communicating = (
            np.concatenate((own, -own))[by_time].cumsum()[:-1]
            for own in (computes.astype(int), (~computes).astype(int))
        )
        start, end = moments[by_time[:-1]], moments[by_time[1:]]
        exposed = (communicating > 0) & (computing == 0) & (end > start)
        return cls(start[exposed], end[exposed])

    def within(self, start_us: float, end_us: float) -> float:
        return float(np.maximum(np.minimum(self.end, end_us) - np.maximum(self.start, start_us), 0).sum())
