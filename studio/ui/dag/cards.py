"""The partition graph as cards in columns, and the routes of the edges between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from PySide6.QtCore import QPointF, QRectF

from studio.engine.outline import Branch, children
from studio.model.result import Crossing, Result

CARD_WIDTH = 150
TITLE_HEIGHT = 24
HEAD_HEIGHT = 70
LINE_HEIGHT = 17
INDENT = 10
COLUMN_GAP = 66
ROW_GAP = 16
TRACK_GAP = 15
PORT_DEPTH = 34
MARGIN = 12
OPEN_BY_DEFAULT = 12
"""A card starts open if it has at most this many lines, and there are at most this many cards."""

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
        return QRectF(self.box.left() + self.box.width() * 0.5, self.box.top() + 4, self.box.width() * 0.5 - 4, 16)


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


def lay_out(result: Result, opened: dict[Key, bool]) -> Diagram:
    """`opened` holds what the user folded or unfolded."""
    columns = _columns(result)
    tops = [0.0] * (max(columns) + 1)
    cards = []
    for partition, column in enumerate(columns):
        cards.append(_card(result, partition, QPointF(column * (CARD_WIDTH + COLUMN_GAP), tops[column]), opened))
        tops[column] = cards[-1].box.bottom() + ROW_GAP
    routes = tuple(_routes(result, cards, columns))
    bounds = QRectF()
    for card in cards:
        bounds |= card.box
    for point in (point for route in routes for point in route.points):
        bounds |= QRectF(point.x(), point.y() - 8, 1, 9)
    return Diagram(result, tuple(cards), routes, bounds.adjusted(-MARGIN, -MARGIN, MARGIN, MARGIN))


def _columns(result: Result) -> list[int]:
    """Longest paths, in an order that follows the first op of each partition where the edges allow."""
    count = len(result.placement.partitions)
    sources: list[list[int]] = [[] for _ in range(count)]
    for crossing in result.placement.crossings:
        sources[crossing.target].append(crossing.source)
    columns: dict[int, int] = {}
    waiting = list(range(count))
    while waiting:
        # Where none is ready there is a cycle, or a backward pass: the earliest in the plan goes first.
        partition = next((each for each in waiting if all(source in columns for source in sources[each])), waiting[0])
        waiting.remove(partition)
        columns[partition] = max((columns[source] + 1 for source in sources[partition] if source in columns), default=0)
    return [columns[partition] for partition in range(count)]


def _card(result: Result, partition: int, corner: QPointF, opened: dict[Key, bool]) -> Card:
    key = (result.project.plan.partitions[partition].name,)
    few_cards = len(result.placement.partitions) <= OPEN_BY_DEFAULT
    graph = result.project.graph
    top = children(graph, Branch("", result.members[partition])) if opened.get(key, few_cards) else []
    is_open = bool(top) and opened.get(key, len(top) <= OPEN_BY_DEFAULT)
    shown = list(_unfolded(top, key, opened, lambda branch: children(graph, branch))) if is_open else []
    lines = tuple(
        Line(
            own,
            branch,
            QRectF(corner.x(), corner.y() + HEAD_HEIGHT + row * LINE_HEIGHT, CARD_WIDTH, LINE_HEIGHT),
            opened.get(own, False),
        )
        for row, (own, branch) in enumerate(shown)
    )
    height = HEAD_HEIGHT + len(lines) * LINE_HEIGHT + (4 if lines else 0)
    return Card(partition, key, QRectF(corner.x(), corner.y(), CARD_WIDTH, height), is_open, lines)


def _unfolded(
    branches: list[Branch], parent: Key, opened: dict[Key, bool], below: Callable[[Branch], list[Branch]]
) -> Iterator[tuple[Key, Branch]]:
    for branch in branches:
        key = (*parent, branch.label)
        yield key, branch
        if opened.get(key):
            yield from _unfolded(below(branch), key, opened, below)


def _routes(result: Result, cards: list[Card], columns: list[int]) -> Iterator[Route]:
    """An edge to the next column runs straight there; any other takes a free track above the cards."""
    tracks: list[list[tuple[int, int]]] = []
    crossings = result.placement.crossings
    for crossing in sorted(crossings, key=lambda each: abs(columns[each.target] - columns[each.source])):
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
        low, high = min(first, last), max(first, last)
        track = next((n for n, taken in enumerate(tracks) if all(high <= a or b <= low for a, b in taken)), len(tracks))
        tracks[track : track + 1] = [[*(tracks[track] if track < len(tracks) else []), (low, high)]]
        y, side = -TRACK_GAP * (track + 1.0), 1 if last > first else -1
        start = QPointF(source.right() if side > 0 else source.left(), source.top() + 12)
        end = QPointF(target.left() if side > 0 else target.right(), target.top() + 12)
        reach = side * COLUMN_GAP * 0.5
        points = (start, QPointF(start.x() + reach, y), QPointF(end.x() - reach, y), end)
        yield Route(crossing, points, QPointF(end.x() - reach - side * 40, y - 1))
