"""Where the parts of a chart lie on a paint device, and how its bars are drawn in batches."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise
from typing import Self

import numpy as np
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen
from shiboken6 import Shiboken

from studio.model.arrays import NONE, Flags, Floats, Ints
from studio.ui.core.chart.chart import Chart, Matches
from studio.ui.core.chart.colors import BY_OP, COMMUNICATION_COLORS, bar_color
from studio.ui.core.chart.rows import Choices, RowKind, labels_of
from studio.ui.core.chart.scale import TimeScale
from studio.ui.timeline.bars import SEPARATE_FROM, Bars, Sampled, idle_columns
from studio.ui.timeline.layout import RULER_HEIGHT, Band, Layout, Track
from studio.ui.widgets import theme
from studio.ui.widgets.text import Writer, first_to_fit, width_of

_FAR = 30_000.0
Sizes = float | Floats
EDGE = 3
_KINDS = tuple(RowKind)
_TINTS = tuple({RowKind.LAYERS: 0.55, RowKind.OPS: 0.3}.get(kind, 0.0) for kind in _KINDS)
_LABEL_FROM, _SHORTEN_FROM = 12, 60
_LEAST_LABELED_HEIGHT = 9


class Rectangles:
    """Draws the rows of a numpy array in one call. A QRectF is four doubles, so Qt can read the array in place."""

    def __init__(self) -> None:
        self._boxes: Floats = np.empty((0, 4))

    def reserve(self, count: int) -> Floats:
        """An array to fill with rows of left, top, width and height."""
        self._boxes = np.empty((count, 4))
        return self._boxes

    def draw(self, painter: QPainter) -> None:
        if len(self._boxes):
            first = Shiboken.wrapInstance(self._boxes.ctypes.data, QRectF)
            painter.drawRects(first, len(self._boxes))  # type: ignore[call-overload]


@dataclass
class Surface:
    """`area` holds the ruler and, below it, as much of the layout as shows after `scroll`."""

    painter: QPainter
    chart: Chart
    layout: Layout
    scale: TimeScale
    area: QRectF
    scroll: float = 0.0
    density: float = 1.0
    marks: Flags | None = None
    task: int = NONE
    preview: "Self | None" = None
    """On screen, what is drawn in place of this chart while a drag is previewed."""
    matches: Matches | None = None
    """The results of a search. Everything else is dimmed."""
    only: Ints | None = None
    """If set, only these simulated ops are outlined."""

    def __post_init__(self) -> None:
        self._rectangles = Rectangles()
        self._top = self.area.top() + RULER_HEIGHT

    def bands_in_sight(self) -> list[Band]:
        fixed, room = self.layout.fixed_height, self.area.height() - RULER_HEIGHT
        return [
            band
            for band in self.layout.bands
            if band.top < fixed or fixed - band.height < band.top - self.scroll < room
        ]

    def y_of(self, layout_y: float) -> float:
        return self._top + self.layout.scrolled(layout_y, self.scroll)

    def upright(self, time_us: float, top: float, bottom: float) -> QLineF:
        x = int(self.scale.x(time_us)) + 0.5
        return QLineF(x, top, x, bottom)

    def band_box(self, band: Band) -> QRectF:
        """Its box, clipped to what is in sight."""
        upper, lower = self.in_sight(band.top, band.height)
        return QRectF(self.area.left(), upper, self.area.width(), lower - upper)

    def memory_box(self, band: Band) -> QRectF:
        return QRectF(self.scale.left, self.y_of(band.memory_top) + 1, self.scale.width, band.memory_height - 1)

    def track_box(self, track: Track, start_us: float, end_us: float) -> QRectF:
        """Its box, clipped to what is in sight."""
        scale = self.scale
        left, right = (
            scale.x(min(max(start_us, scale.start), scale.end)),
            scale.x(min(max(end_us, scale.start), scale.end)),
        )
        upper, lower = self.in_sight(track.top, track.height - 1)
        return QRectF(left, upper, right - left, lower - upper)

    def task_box(self, task: int) -> QRectF:
        """Of any task. It may lie to the left or right of what is in sight, though never absurdly far.

        In a lane that is filtered out or scrolled away it has no height, and lies on the edge that hides it.
        """
        timeline = self.chart.result.timeline
        top, height = self.layout.place_of(*self.chart.lane_of(task))
        times = float(timeline.start[task]), float(timeline.end[task])
        left, right = (min(max(self.scale.x(at), -_FAR), _FAR) for at in times)
        upper, lower = self.in_sight(top, max(height - 1, 0))
        return QRectF(left, upper, right - left, lower - upper)

    def in_sight(self, layout_y: int, height: int) -> tuple[float, float]:
        """The top and bottom of what shows of a stretch of one band."""
        fixed, y = self.layout.fixed_height, self.y_of(layout_y)
        highest, lowest = self._top + fixed * (layout_y >= fixed), self.area.bottom()
        return min(max(y, highest), lowest), min(max(y + height, highest), lowest)

    def outline(self, track: Track, bars: Bars, pen: QPen) -> None:
        self.painter.setPen(pen)
        self.painter.setBrush(Qt.BrushStyle.NoBrush)
        self._draw(
            bars.left + 0.5, np.maximum(bars.right - bars.left - 1, 0.5), self.y_of(track.top) + 0.5, track.height - 2
        )

    def fill(self, color: QColor, left: Floats, width: Sizes, top: Sizes, height: Sizes) -> None:
        self.painter.setPen(Qt.PenStyle.NoPen)
        self.painter.setBrush(color)
        self._draw(left, width, top, height)

    def fill_each(self, batches: Iterable[tuple[QColor, Floats]]) -> None:
        """Each color with its boxes, as rows of left, top, width and height."""
        self.painter.setPen(Qt.PenStyle.NoPen)
        for color, boxes in batches:
            self._rectangles.reserve(len(boxes))[:] = boxes
            self.painter.setBrush(color)
            self._rectangles.draw(self.painter)

    def frame(self, color: QColor, left: Floats, width: Floats, top: Floats, height: Floats) -> None:
        """Four fills for each box, since a wide pen takes ten times as long."""
        thin, thick = np.ones(len(left)), np.full(len(left), 2.0)
        sides = (
            (left, left, left, left + width - 1),
            (width, width, thin, thin),
            (top - 1, top + height - 1, top, top),
            (thick, thick, height, height),
        )
        self.fill(color, *(np.concatenate(side) for side in sides))

    def _draw(self, left: Floats, width: Sizes, top: Sizes, height: Sizes) -> None:
        if len(left):
            boxes = self._rectangles.reserve(len(left))
            boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3] = left, top, width, height
            self._rectangles.draw(self.painter)


class BarPainter:
    """The tracks' rows are all the recording's, or none is. `paleness` is the share of paper in their colors."""

    def __init__(self, lanes: Surface, tracks: list[Track], paleness: float = 0.0) -> None:
        self._lanes, self._tracks, self._paleness = lanes, tracks, paleness
        self._rows = rows = [track.row for track in tracks]
        self._result = lanes.chart.result_of(rows[0])
        self._sampled = sampled = Sampled([(row.start, row.end) for row in rows], lanes.scale, lanes.density)
        self._top = np.array([lanes.y_of(track.top) for track in tracks])
        self._height = np.array([track.height - 1.0 for track in tracks])
        self._kind = np.array([_KINDS.index(row.kind) for row in rows])[sampled.row]
        self._color: Ints = sampled.gathered([row.color for row in rows])
        self._style = self._color * len(_KINDS) + self._kind

    def fill(self, least_width: float = 0.0) -> None:
        bars, density = self._sampled.bars, self._lanes.density
        wide = bars.right - bars.left >= SEPARATE_FROM
        key = self._style * len(self._rows) + self._sampled.row
        bars = Bars(bars.index, bars.left, bars.right - wide / density).joined(key)
        by_style = self._style[bars.index].argsort(kind="stable")
        index, left = bars.index[by_style], bars.left[by_style]
        styles, row, width = self._style[index], self._sampled.row[index], bars.right[by_style] - left
        top, height = self._top[row], self._height[row]
        # At a high density, a lone transfer of one column would be too faint.
        least = np.maximum(least_width, np.equal.outer(styles // len(_KINDS), [*COMMUNICATION_COLORS]).any(axis=1))
        boxes = np.column_stack((left, top, np.maximum(width, least), height))
        cuts = [0, *(np.flatnonzero(styles[1:] != styles[:-1]) + 1).tolist(), len(styles)] if len(styles) else [0]
        self._lanes.fill_each((self._colors(int(styles[at]))[0], boxes[at:beyond]) for at, beyond in pairwise(cuts))

    def veil_idle(self, kinds: Container[RowKind]) -> None:
        """Or a stream of many tiny tasks would look busy all the time."""
        lanes, veil = self._lanes, theme.translucent(theme.now().paper, 0.7)
        for track in self._tracks:
            if track.row.kind in kinds and len(track.row.end) > (0 if lanes.chart.trace else lanes.scale.width / 4):
                left, idle = idle_columns(track.row, lanes.scale, lanes.density)
                height = np.minimum(np.round(idle * (track.height - 1)), track.height - EDGE)
                lanes.fill(veil, left, 1 / lanes.density, lanes.y_of(track.top), height)

    def mark_pins(self) -> None:
        pinned = self._result.project.plan.pinned
        if pinned.any():
            held = self._sampled.bars.where(self._marked(pinned) & (self._kind == _KINDS.index(RowKind.OPS)))
            top = self._top[self._sampled.row[held.index]]
            self._lanes.fill(theme.now().pinned, held.left, held.right - held.left, top, EDGE)

    def label(self) -> None:
        bars, writer = self._sampled.bars, Writer(self._lanes.painter)
        roomy = (bars.right - bars.left >= _LABEL_FROM) & (self._height[self._sampled.row] >= _LEAST_LABELED_HEIGHT)
        tops, heights = self._top.tolist(), self._height.tolist()
        for kind in sorted(set(self._kind[roomy].tolist())):
            own = bars.where(roomy & (self._kind == kind))
            texts = labels_of(self._result, _KINDS[kind], self._first[own.index], self._lanes.chart.trace is not None)
            rooms, styles = (own.right - own.left - 4).astype(int), self._style[own.index].tolist()
            if _KINDS[kind] in (RowKind.PARTITIONS, RowKind.LAYERS):
                texts = in_one_style(texts, rooms.tolist(), may_shorten=_KINDS[kind] is RowKind.PARTITIONS)
            inks = {style: self._colors(style)[1] for style in set(styles)}
            places = own.left.tolist(), rooms.tolist(), self._sampled.row[own.index].tolist()
            for choices, style, left, room, row in zip(texts, styles, *places, strict=True):
                pixels = 11 if heights[row] > 13 else 10
                if text := _label(choices, room, pixels):
                    writer.write(left + 1.5, tops[row], room, heights[row], text, inks[style], 0.5, pixels)

    def outline(self, marks: Flags, only: Ints | None = None) -> None:
        is_meant = only is None or np.isin(self._result.timeline.tasks.op[self._first], only)
        marked = self._sampled.bars.where(self._marked(marks) & is_meant)
        marked = marked.joined(self._sampled.row[marked.index])
        row = self._sampled.row[marked.index]
        self._lanes.frame(theme.now().ink, marked.left, marked.right - marked.left, self._top[row], self._height[row])

    @cached_property
    def _first(self) -> Ints:
        return self._sampled.gathered([row.first for row in self._rows])

    def _marked(self, marks: Flags) -> Flags:
        """The bars whose ops are all among these source ops, as far as their first and last tell."""
        result, tasks = self._result, self._result.timeline.tasks
        ops, last_ops = tasks.op[self._first], tasks.op[self._sampled.gathered([row.last for row in self._rows])]
        marked: Flags = marks[result.origin[ops]] & marks[result.origin[last_ops]]
        fused = result.graph.having("fused")[ops] & (self._kind == _KINDS.index(RowKind.COMMUNICATION))
        for at in np.flatnonzero(fused).tolist():
            marked[at] = marks[result.source_ops(int(ops[at]))].any()
        return marked & (tasks.tensor[self._first] < 0)

    def _colors(self, style: int) -> tuple[QColor, QColor]:
        color, kind = divmod(style, len(_KINDS))
        is_keyed = self._lanes.chart.coloring in BY_OP and _KINDS[kind] is RowKind.OPS  # Just as in the legend.
        return _fill_and_ink(color, 0.0 if is_keyed else _TINTS[kind], self._paleness, theme.now())


@lru_cache(maxsize=4096)
def _label(choices: Choices, room: int, pixels: int) -> str:
    """A wide bar gets its full label even if that must be cut."""
    return first_to_fit(choices, room, pixels) or choices[0] * (room >= _SHORTEN_FROM)


def in_one_style(texts: list[Choices], rooms: list[int], may_shorten: bool = False) -> list[Choices]:
    """Numbered bars are all shortened alike, so that a row never reads `layers.9, 10, layers.11`.

    They get the longest form that fits most of them. The others stay blank, unless they `may_shorten` it further.
    """
    series = [at for at, choices in enumerate(texts) if len(choices) > 1 and choices[-1][-1:].isdecimal()]
    if not series:
        return texts
    longest = max([texts[at] for at in series], key=lambda choices: (len(choices[-1]), len(choices[0])))
    usual_room = sorted([rooms[at] for at in series])[len(series) // 3]
    back = sum(width_of(text) <= usual_room for text in longest)
    least = 0.0 if back else width_of(longest[-1]) + 0.5  # If not even the numbers all fit, a few would be noise.
    styled = list(texts)
    for at in series:
        styled[at] = texts[at][-max(back, 1) :][: None if may_shorten else 1] if rooms[at] >= least else ("",)
    return styled


@cache
def _fill_and_ink(color: int, tint: float, paleness: float, colors: theme.Theme) -> tuple[QColor, QColor]:
    fill = theme.mixed(bar_color(color, tint), colors.paper, paleness)
    return fill, theme.mixed(theme.readable_on(fill), fill, max(paleness - 0.3, 0.0))
