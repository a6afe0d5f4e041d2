"""The partition graph as cards in columns, and the routes of the edges between them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from math import inf

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from studio.engine.dataflow import dataflow
from studio.engine.outline import Branch, children
from studio.model.graph import Phase
from studio.model.result import Crossing, Result

WIDEST_CARD, NARROWEST_CARD = 156, 106
WIDEST_GAP, NARROWEST_GAP = 66, 48
TITLE_HEIGHT = 24
HEAD_HEIGHT = 70
LINE_HEIGHT = 17
INDENT = 10
ROW_GAP = 16
TRACK_GAP = 15
PORT_DEPTH = 34
MARGIN = 14
FEW_LINES, FEW_CARDS = 12, 32
"""A card starts open if it has few lines, and there are few cards."""

Key = tuple[str, ...]
"""The partition's name, then the labels on the way down."""


@dataclass(frozen=True, eq=False)
class Line:
    key: Key
    branch: Branch
    box: QRectF
    is_open: bool

    @property
    def indent(self) -> float:
        return 4 + INDENT * (len(self.key) - 2)


@dataclass(frozen=True, eq=False)
class Card:
    partition: int
    key: Key
    box: QRectF
    is_open: bool
    lines: tuple[Line, ...]

    @property
    def device_box(self) -> QRectF:
        return QRectF(self.box.left() + self.box.width() * 0.48, self.box.top() + 4, self.box.width() * 0.52 - 4, 16)


@dataclass(frozen=True, eq=False)
class Route:
    crossing: Crossing
    points: tuple[QPointF, ...]
    label_at: QPointF
    """The middle of the label's lower edge."""


@dataclass(frozen=True, eq=False)
class Diagram:
    result: Result
    cards: tuple[Card, ...]
    routes: tuple[Route, ...]
    bounds: QRectF
    backward: frozenset[Crossing]
    """Those that carry nothing for the forward pass."""


def lay_out(result: Result, opened: dict[Key, bool], room: float = inf) -> Diagram:
    """`opened` holds what the user folded or unfolded. Cards and gaps narrow, within reason, to fit into `room`."""
    backward = _backward_crossings(result)
    columns = _columns(result, backward)
    width, gap = _widths(max(columns) + 1, room - 2 * MARGIN)
    tops = [0.0] * (max(columns) + 1)
    cards = []
    for partition, column in enumerate(columns):
        cards.append(_card(result, partition, QPointF(column * (width + gap), tops[column]), width, opened))
        tops[column] = cards[-1].box.bottom() + ROW_GAP
    routes = tuple(_routes(result, cards, columns, gap))
    bounds = QRectF()
    for card in cards:
        bounds |= card.box
    for point in (point for route in routes for point in route.points):
        bounds |= QRectF(point.x(), point.y() - 8, 1, 9)
    return Diagram(result, tuple(cards), routes, bounds.adjusted(-MARGIN, -MARGIN, MARGIN, MARGIN), backward)


def _widths(columns: int, room: float) -> tuple[int, int]:
    """Of a card and of a gap."""
    least = columns * NARROWEST_CARD + (columns - 1) * NARROWEST_GAP
    most = columns * WIDEST_CARD + (columns - 1) * WIDEST_GAP
    share = min(max((room - least) / (most - least), 0.0), 1.0)
    return (
        NARROWEST_CARD + int((WIDEST_CARD - NARROWEST_CARD) * share),
        NARROWEST_GAP + int((WIDEST_GAP - NARROWEST_GAP) * share),
    )


def _backward_crossings(result: Result) -> frozenset[Crossing]:
    crossings, partition_of = result.placement.crossings, result.placement.partition_of
    if not crossings or not result.graph.phases.any():
        return frozenset()
    edges = dataflow(result.graph).edges
    source, target = partition_of[edges.source], partition_of[edges.target]
    ahead = np.flatnonzero(
        (source != target) & (result.graph.phases[edges.target] == Phase.FORWARD) & ~result.graph.constant[edges.source]
    )
    forward = set(zip(source[ahead].tolist(), target[ahead].tolist(), strict=True))
    return frozenset(each for each in crossings if (each.source, each.target) not in forward)


def _columns(result: Result, backward: frozenset[Crossing]) -> list[int]:
    """Longest paths, in an order that follows the first op of each partition where the edges allow."""
    count = len(result.placement.partitions)
    sources: list[list[int]] = [[] for _ in range(count)]
    for crossing in result.placement.crossings:
        if crossing not in backward:
            sources[crossing.target].append(crossing.source)
    columns: dict[int, int] = {}
    waiting = list(range(count))
    while waiting:
        # Where none is ready there is a cycle: the earliest in the plan goes first.
        partition = next((each for each in waiting if all(source in columns for source in sources[each])), waiting[0])
        waiting.remove(partition)
        columns[partition] = max((columns[source] + 1 for source in sources[partition] if source in columns), default=0)
    return [columns[partition] for partition in range(count)]


def _card(result: Result, partition: int, corner: QPointF, width: float, opened: dict[Key, bool]) -> Card:
    key = (result.project.plan.partitions[partition].name,)
    few_cards = len(result.placement.partitions) <= FEW_CARDS
    graph = result.project.graph
    top = children(graph, Branch("", result.members[partition])) if opened.get(key, few_cards) else []
    is_open = bool(top) and opened.get(key, len(top) <= FEW_LINES)
    shown = list(_unfolded(top, key, opened, lambda branch: children(graph, branch))) if is_open else []
    lines = tuple(
        Line(
            own,
            branch,
            QRectF(corner.x(), corner.y() + HEAD_HEIGHT + row * LINE_HEIGHT, width, LINE_HEIGHT),
            opened.get(own, False),
        )
        for row, (own, branch) in enumerate(shown)
    )
    height = HEAD_HEIGHT + len(lines) * LINE_HEIGHT + (4 if lines else 0)
    return Card(partition, key, QRectF(corner.x(), corner.y(), width, height), is_open, lines)


def _unfolded(
    branches: list[Branch], parent: Key, opened: dict[Key, bool], below: Callable[[Branch], list[Branch]]
) -> Iterator[tuple[Key, Branch]]:
    for branch in branches:
        key = (*parent, branch.label)
        yield key, branch
        if opened.get(key):
            yield from _unfolded(below(branch), key, opened, below)


def _routes(result: Result, cards: list[Card], columns: list[int], gap: float) -> Iterator[Route]:
    """An edge to the next column runs straight there; any other takes a track above the cards."""
    tracks = _tracks(result.placement.crossings, columns)
    for crossing in result.placement.crossings:
        source, target = cards[crossing.source].box, cards[crossing.target].box
        first, last = columns[crossing.source], columns[crossing.target]
        if abs(last - first) == 1:
            forward = last > first
            depth = PORT_DEPTH if forward else PORT_DEPTH + 24
            start = QPointF(source.right() if forward else source.left(), source.top() + depth)
            end = QPointF(target.left() if forward else target.right(), target.top() + depth)
            lower = max(start.y(), end.y())  # Edges that fan in or out are furthest apart at their lower end.
            yield Route(crossing, (start, end), QPointF((start.x() + end.x()) / 2, lower - 2))
            continue
        y, side = -TRACK_GAP * (tracks[crossing.source, crossing.target] + 1.0), 1 if last > first else -1
        start = QPointF(source.right() if side > 0 else source.left(), source.top() + 12)
        end = QPointF(target.left() if side > 0 else target.right(), target.top() + 12)
        reach = side * gap * 0.5
        points = (start, QPointF(start.x() + reach, y), QPointF(end.x() - reach, y), end)
        yield Route(crossing, points, QPointF(end.x() - reach - side * 24, y - 1))


def _tracks(crossings: Iterable[Crossing], columns: list[int]) -> dict[tuple[int, int], int]:
    """Edges that leave one card in one direction share a track, as a mask that every stage reads would need one each.

    Those that end in the same column do not, or their labels would fall on each other.
    """
    buses: dict[tuple[int, bool, int], list[Crossing]] = defaultdict(list)
    arrivals: Counter[tuple[int, int]] = Counter()
    for crossing in crossings:
        first, last = columns[crossing.source], columns[crossing.target]
        if abs(last - first) != 1:
            buses[crossing.source, last > first, arrivals[crossing.source, last]].append(crossing)
            arrivals[crossing.source, last] += 1

    def gaps_passed(bus: list[Crossing]) -> set[int]:
        ends = [columns[bus[0].source], *(columns[crossing.target] for crossing in bus)]
        return set(range(min(ends), max(ends)))

    taken: dict[int, set[int]] = defaultdict(set)
    tracks: dict[tuple[int, int], int] = {}
    for gaps, bus in sorted(((gaps_passed(bus), bus) for bus in buses.values()), key=lambda pair: len(pair[0])):
        track = next(track for track in range(len(buses)) if taken[track].isdisjoint(gaps))
        taken[track] |= gaps
        tracks |= {(crossing.source, crossing.target): track for crossing in bus}
    return tracks
