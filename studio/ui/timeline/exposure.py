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
        moments = np.concatenate((timeline.start[tasks], timeline.end[tasks]))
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
