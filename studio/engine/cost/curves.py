"""A collective's time against its size, from measurements."""

from dataclasses import dataclass

import numpy as np

from studio.model.arrays import Floats

SUPPLEMENT_REACH = 4
"""Where the profile has several sizes, supplements count only within this factor of them."""

Points = list[tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Curve:
    """Piecewise linear, extended along its end segments, and never below zero."""

    sizes: Floats
    times: Floats
    profiled: Points
    supplied: Points

    def time_us(self, size: float, fixed_us: float) -> float:
        """A single point gives no slope, so all of its time but `fixed_us` is taken to grow with the size."""
        if len(self.sizes) == 1:
            fixed = min(fixed_us, self.times[0])
            return float(fixed + (self.times[0] - fixed) * size / self.sizes[0])
        right = min(max(int(np.searchsorted(self.sizes, size)), 1), len(self.sizes) - 1)
        slope = (self.times[right] - self.times[right - 1]) / (self.sizes[right] - self.sizes[right - 1])
        return max(float(self.times[right - 1] + slope * (size - self.sizes[right - 1])), 0.0)

    def extrapolates(self, size: float) -> bool:
        return not self.sizes[0] <= size <= self.sizes[-1]


def fit(profiled: Points, supplied: Points) -> Curve | None:
    """Repeated sizes are averaged."""
    profiled, supplied = ([point for point in points if point[0] > 0] for points in (profiled, supplied))
    known = {size for size, _ in profiled}
    if len(known) > 1:
        supplied = [
            point for point in supplied if min(known) / SUPPLEMENT_REACH < point[0] < max(known) * SUPPLEMENT_REACH
        ]
    if not profiled and not supplied:
        return None
    all_sizes, all_times = np.array(profiled + supplied, float).T
    sizes, point_of = np.unique(all_sizes, return_inverse=True)
    return Curve(sizes, np.bincount(point_of, all_times) / np.bincount(point_of), profiled, supplied)
