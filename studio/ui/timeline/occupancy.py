"""How much of each column of pixels a row really fills.

No bar is drawn narrower than a column, so a stream of tiny kernels would look busy however long it idles between them.
"""

import numpy as np

from studio.model.arrays import Floats
from studio.ui.timeline.rows import Row
from studio.ui.timeline.scale import TimeScale


def idle_columns(row: Row, scale: TimeScale, density: float) -> tuple[Floats, Floats]:
    """The left edge and the idle share of each column in which a bar narrower than itself ends."""
    columns = max(int(scale.width * density), 1)
    edges = np.linspace(scale.start, scale.end, columns + 1)
    ended = np.searchsorted(row.end, edges, "right")
    current, width = np.minimum(ended, len(row.end) - 1), edges[1] - edges[0]
    idle = np.clip(1 - np.diff(row.busy_until(edges)) / width, 0.0, 1.0)
    is_narrow = (row.end[current] - row.start[current] < width)[:-1]
    shown = np.flatnonzero((np.diff(ended) > 0) & is_narrow & (idle > 0.05))
    return scale.left + shown / density, idle[shown]
