"""A variable with its values, read from text such as `bucket=none,1MiB..64MiB:x2`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice, takewhile
from math import prod
from typing import Any

from studio.model.errors import InputError, at
from studio.model.options import Count, Number
from studio.model.project import Project
from studio.workflow.sweep.variables import Variable, variable_named

MAX_POINTS = 4096


@dataclass(frozen=True)
class Axis:
    variable: Variable
    values: tuple[Any, ...]

    @property
    def name(self) -> str:
        return self.variable.name


def read_axes(given: Sequence[tuple[str, str]], project: Project) -> tuple[Axis, ...]:
    """From pairs of a name and its values."""
    axes: dict[tuple[str, str, str | None], Axis] = {}
    for name, text in given:
        variable = variable_named(name.strip(), project)
        with at(variable.name):
            key = (variable.target, variable.field, variable.device)
            if key in axes:
                raise InputError("it is varied twice; give all its values in one list.")
            axes[key] = Axis(variable, _values(variable, text))
    if (points := prod(len(axis.values) for axis in axes.values())) > MAX_POINTS:
        raise InputError(f"the grid has {points:,} points, and {MAX_POINTS:,} is the limit.")
    return tuple(axes.values())


def _values(variable: Variable, text: str) -> tuple[Any, ...]:
    values: list[Any] = []
    for item in filter(None, map(str.strip, text.split(","))):
        values += _range(variable, item) if ".." in item else [variable.parse(item)]
    if not values:
        raise InputError("give its values, parted by commas.")
    return tuple(dict.fromkeys(values))


def _range(variable: Variable, text: str) -> list[Any]:
    """`A..B`, `A..B:STEP` or `A..B:xFACTOR`, with both ends included."""
    if not variable.is_numeric:
        raise InputError(f"only numbers make a range; list some of {', '.join(variable.choices)}.")
    ends, _, step = (part.strip() for part in text.partition(":"))
    first, last = (variable.option.parse(end.strip()) for end in ends.split("..", 1))
    if last < first:
        raise InputError(f"'{text}' runs backwards; put the smaller end first.")
    if not step and not isinstance(variable.option, Count):
        raise InputError(f"'{text}' needs a step, or a factor as in '{ends}:x2'.")
    within = takewhile(lambda value: value <= last * (1 + 1e-12), _series(variable, first, step or "1"))
    values = list(islice(within, MAX_POINTS + 1))
    if len(values) > MAX_POINTS:
        raise InputError(f"'{text}' has more than {MAX_POINTS:,} values; take a longer step.")
    # Rounding drops the noise of floating point, so that 0.1..0.3:0.1 ends at 0.3.
    return [round(value) if isinstance(first, int) else float(f"{value:.12g}") for value in values]


def _series(variable: Variable, first: float, step: str) -> Iterator[float]:
    if step[0] in "x*×":
        factor = Number("Factor", "", 1.001, 1e9).parse(step[1:])
        if not first:
            raise InputError("a range with a factor cannot begin at zero.")
        return (first * factor**turn for turn in count())
    plain = Count("Step", "", 2**62) if isinstance(variable.option, Count) else Number("Step", "")
    reader = variable.measure or (plain if isinstance(variable.option, Count | Number) else variable.option)
    if not (stride := reader.parse(step)):
        raise InputError("the step of a range must be more than zero.")
    return (first + stride * turn for turn in count())
