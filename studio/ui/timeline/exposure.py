"""When a device communicates and computes nothing."""

from dataclasses import dataclass

import numpy as np

from studio.engine.analysis import occupation
from studio.model.arrays import Floats
from studio.model.timeline import Timeline


@dataclass(frozen=True, eq=False)
class Exposure:
    """Intervals in time order that do not overlap."""

    start: Floats
    end: Floats

    @classmethod
    def of(cls, timeline: Timeline, device: int) -> "Exposure":
        return cls(*occupation(timeline).exposed[device])

    def within(self, start_us: float, end_us: float) -> float:
        return float(np.maximum(np.minimum(self.end, end_us) - np.maximum(self.start, start_us), 0).sum())
