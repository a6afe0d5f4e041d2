"""Where the points of a sweep go in a plot: the first name along the x axis, and a line for each value of the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from studio.model.cluster import UNLIMITED
from studio.workflow.sweep.axes import Axis
from studio.workflow.sweep.grid import Sweep
from studio.workflow.sweep.points import Point


@dataclass(frozen=True)
class Scale:
    places: dict[object, float]
    """By value, from 0 at the left to 1 at the right."""
    is_ordered: bool
    """Whether a line between neighbours means anything."""
    is_logarithmic: bool = False


@dataclass(frozen=True)
class Line:
    label: str
    rows: list[int]
    """Positions in the list of points, from left to right."""


def scale_of(axis: Axis) -> Scale:
    """Linear or logarithmic, whichever spaces the values more evenly. Names, `none` and `unlimited` go in turn."""
    values, is_numeric = axis.values, axis.variable.is_numeric
    if len(values) == 1:
        return Scale({values[0]: 0.5}, is_numeric)
    if not is_numeric or None in values or UNLIMITED in values:
        return Scale(dict(zip(values, np.linspace(0, 1, len(values)).tolist(), strict=True)), is_numeric)
    amounts = np.array(sorted(values), float)
    candidates = [amounts, *([np.log(amounts)] if amounts[0] > 0 and len(values) > 2 else [])]
    shares = [(each - each[0]) / ((each[-1] - each[0]) or 1) for each in candidates]
    chosen = int(np.argmax([np.diff(each).min() for each in shares]))
    return Scale(dict(zip(sorted(values), shares[chosen].tolist(), strict=True)), True, chosen == 1)


def lines_of(sweep: Sweep, points: Sequence[Point], scale: Scale) -> list[Line]:
    rows: dict[str, list[int]] = {}
    for row, point in enumerate(points):
        rows.setdefault(", ".join(sweep.spell(point.values)[1:]), []).append(row)
    return [
        Line(label, sorted(own, key=lambda row: scale.places[points[row].values[0]])) for label, own in rows.items()
    ]
