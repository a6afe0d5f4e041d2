"""Which bars of a row to draw, and where. The cost follows the pixels, not the number of tasks."""

from dataclasses import dataclass

import numpy as np

from studio.model.arrays import Flags, Floats, Ints
from studio.ui.timeline.scale import TimeScale

SEPARATE_FROM = 4
"""Bars of at least this many pixels get a gap after them; narrower ones flow together."""


@dataclass(frozen=True, eq=False)
class Bars:
    index: Ints
    left: Floats
    right: Floats

    def joined(self, key: Ints | Flags) -> "Bars":
        """Neighbours that touch and share a key, as one bar with the first one's index."""
        breaks = np.ones(len(self.index) + 1, bool)
        breaks[1:-1] = (key[1:] != key[:-1]) | (self.left[1:] > self.right[:-1])
        return Bars(self.index[breaks[:-1]], self.left[breaks[:-1]], self.right[breaks[1:]])

    def where(self, kept: Flags) -> "Bars":
        return Bars(self.index[kept], self.left[kept], self.right[kept])


def visible_bars(start: Floats, end: Floats, scale: TimeScale, density: float = 1.0) -> Bars:
    """For each column of device pixels, the first bar that reaches into it. None is narrower than a column."""
    columns = max(int(scale.width * density), 1)
    first, beyond = np.searchsorted(end, scale.start, "right"), np.searchsorted(start, scale.end)
    if beyond - first <= columns:
        index = np.arange(first, max(beyond, first))
    else:
        edges = np.linspace(scale.start, scale.end, columns, endpoint=False)
        index = first + np.searchsorted(end[first:beyond], edges, "right")
        index = index[(np.diff(index, prepend=-1) > 0) & (index < beyond)]
    per_us = columns / (scale.end - scale.start)
    left = np.clip(np.floor((start[index] - scale.start) * per_us), 0, columns - 1)
    right = np.clip(np.floor((end[index] - scale.start) * per_us), left + 1, columns)
    return Bars(index, scale.left + left / density, scale.left + right / density)
