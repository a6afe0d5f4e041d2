"""Two results on one time axis: where their lanes lie. A lane is one device of one result."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from studio.ui.text import width_of
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.rows import Row, RowKind

RULER_HEIGHT = 20
HEADING_HEIGHT = 15
_LEAST_HEIGHT, _MOST_HEIGHT, _PAIR_GAP = 11, 44, 3
_LONGEST_NAME = 110


@dataclass(frozen=True, eq=False)
class Side:
    title: str
    chart: Chart
    is_baseline: bool = False

    @property
    def end_us(self) -> float:
        return self.chart.result.timeline.makespan


@dataclass(frozen=True, eq=False)
class Lane:
    side: Side
    device: int
    top: int
    height: int

    @property
    def name(self) -> str:
        return self.side.chart.name_of(self.device)

    def rows(self, kind: RowKind) -> list[Row]:
        return [row for row in self.side.chart.devices[self.device] if row.kind is kind and not row.is_reference]


@dataclass(frozen=True)
class Lanes:
    sides: tuple[Side, ...]
    lanes: tuple[Lane, ...]
    headings: tuple[tuple[Side, int], ...]
    """Each with its top, where the results are stacked. Heights count from the foot of the ruler."""
    name_width: int
    gutter: int

    @property
    def height(self) -> int:
        return max((lane.top + lane.height for lane in self.lanes), default=0) + 2

    @property
    def end_us(self) -> float:
        return max(side.end_us for side in self.sides)

    def at(self, y: float) -> Lane | None:
        return next((lane for lane in self.lanes if lane.top <= y < lane.top + lane.height), None)


def lay_out(sides: tuple[Side, ...], room: float, by_device: bool, only: Sequence[Container[int]] = ()) -> Lanes:
    """One result above the other, or else each device's lanes together. They grow to fill `room`, within reason."""
    kept = zip(sides, only or [side.chart.devices for side in sides], strict=True)
    shown = [[(side, device) for device in side.chart.devices if device in chosen] for side, chosen in kept]
    paired = [[each for each in pair if each] for pair in zip_longest(*shown)]
    is_stacked, by_device = len(sides) > 1 and not by_device, len(sides) > 1 and by_device
    groups, between = (shown, HEADING_HEIGHT) if is_stacked else (paired, _PAIR_GAP)
    count = max(sum(map(len, groups)), 1)
    height = int(min(max((room - 2 - between * len(groups)) / count, _LEAST_HEIGHT), _MOST_HEIGHT))
    lanes, headings, y = [], [], 0
    for position, group in enumerate(groups):
        headings += [(sides[position], y)] if is_stacked else []
        y += between
        for side, device in group:
            lanes.append(Lane(side, device, y, height))
            y += height
    names = int(min(max((width_of(lane.name) for lane in lanes), default=0), _LONGEST_NAME)) + 2
    titles = int(min(max(width_of(side.title, 10) for side in sides), _LONGEST_NAME)) + 10 if by_device else 0
    return Lanes(sides, tuple(lanes), tuple(headings), names, names + titles + 9)
