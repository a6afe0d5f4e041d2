"""Draws a chart. The screen and the PNG, SVG and PDF exports all go through here."""

from dataclasses import dataclass

import numpy as np
from pyqtgraph.Qt.internals import PrimitiveArray
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from studio.model.arrays import NONE, Flags, Floats
from studio.model.units import TIME
from studio.ui import theme
from studio.ui.text import draw_text, first_to_fit, width_of
from studio.ui.timeline.bars import SEPARATE_FROM, Bars, visible_bars
from studio.ui.timeline.chart import Chart, RowKind
from studio.ui.timeline.colors import COMMUNICATION_COLORS, bar_color
from studio.ui.timeline.layout import DEVICE_PADDING, RULER_HEIGHT, Band, Layout, Strip
from studio.ui.timeline.memory_painter import paint_caption, paint_memory
from studio.ui.timeline.occupancy import idle_columns
from studio.ui.timeline.scale import TimeScale

_TINTS = {
    RowKind.PARTITIONS: 0.0,
    RowKind.LAYERS: 0.55,
    RowKind.OPS: 0.3,
    RowKind.COMMUNICATION: 0.0,
    RowKind.HOST: 0.0,
}
_REFERENCE_PALENESS = 0.5
_LABEL_FROM = 12
_EDGE = 3
_FAR = 30_000.0
_SHORTEN_FROM = 60


@dataclass
class TimelinePainter:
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
    preview: "TimelinePainter | None" = None
    """On screen, what is drawn in place of this chart while a drag is previewed."""

    def __post_init__(self) -> None:
        self._rectangles = PrimitiveArray(QRectF, 4)
        self._origin = self.area.top() + RULER_HEIGHT - self.scroll

    def paint(self) -> None:
        ticks = self.scale.ticks()
        bottom = self.area.bottom()
        shown = [
            band
            for band in self.layout.bands
            if self._origin + band.top < bottom and band.top + band.height > self.scroll
        ]
        for band in shown:
            self._background(band)
        self.painter.setPen(QPen(theme.now().grid, 1))
        lanes_end = min(self._origin + self.layout.height, bottom)
        for time_us, _ in ticks:
            self.painter.drawLine(self.upright(time_us, self.area.top() + RULER_HEIGHT, lanes_end))
        for band in shown:
            self._gutter(band)
            own = (strip for strip in band.strips if not strip.row.is_reference)
            if computing := next((strip for strip in own if strip.row.kind is RowKind.OPS), None):
                self._exposed(band, computing)
            for strip in band.strips:
                self._strip(strip)
            if band.memory_height:
                self._memory(band)
        self._ruler(ticks)

    def upright(self, time_us: float, top: float, bottom: float) -> QLineF:
        x = int(self.scale.x(time_us)) + 0.5
        return QLineF(x, top, x, bottom)

    def band_box(self, band: Band) -> QRectF:
        return QRectF(self.area.left(), self._origin + band.top, self.area.width(), band.height)

    def memory_box(self, band: Band) -> QRectF:
        return QRectF(self.scale.left, self._origin + band.memory_top + 1, self.scale.width, band.memory_height - 1)

    def strip_box(self, strip: Strip, start_us: float, end_us: float) -> QRectF:
        """As far as it is in sight."""
        left, right = (self.scale.x(min(max(at, self.scale.start), self.scale.end)) for at in (start_us, end_us))
        return QRectF(left, self._origin + strip.top, right - left, strip.height - 1)

    def task_box(self, task: int) -> QRectF:
        """Of any task. It may lie to the left or right of what is in sight, though never absurdly far.

        In a lane that is filtered out or scrolled away it has no height, and lies on the edge that hides it.
        """
        timeline = self.chart.result.timeline
        top, height = self.layout.place_of(*self.chart.lane_of(task))
        times = float(timeline.start[task]), float(timeline.end[task])
        left, right = (min(max(self.scale.x(at), -_FAR), _FAR) for at in times)
        edges = self._origin + top, self._origin + top + max(height - 1, 0)
        upper, lower = (min(max(y, self.area.top() + RULER_HEIGHT), self.area.bottom()) for y in edges)
        return QRectF(left, upper, right - left, lower - upper)

    def outline(self, strip: Strip, bars: Bars, pen: QPen) -> None:
        self.painter.setPen(pen)
        self.painter.setBrush(Qt.BrushStyle.NoBrush)
        self._draw(
            bars.left + 0.5,
            np.maximum(bars.right - bars.left - 1, 0.5),
            self._origin + strip.top + 0.5,
            strip.height - 2,
        )

    def _background(self, band: Band) -> None:
        box = self.band_box(band)
        for strip in band.strips:
            if self._is_shaded(strip):
                self.painter.fillRect(
                    QRectF(self.scale.left, self._origin + strip.top, self.scale.width, strip.height - 1),
                    theme.now().panel,
                )
        self.painter.fillRect(QRectF(box.left(), box.bottom() - 1, box.width(), 1), theme.now().border)

    def _is_shaded(self, strip: Strip) -> bool:
        return strip.row.is_reference if self.chart.trace else strip.row.kind is RowKind.COMMUNICATION

    def _about(self, band: Band) -> tuple[str, list[tuple[str, QColor]]]:
        """A band's name, and the lines below it."""
        result, trace = self.chart.result, self.chart.trace
        if trace:
            lines = [("straggler", theme.now().warning)] if band.device == trace.straggler else []
            return f"Rank {trace.ranks[band.device].number}", lines
        load = result.devices[band.device].load_us
        lines = [(f"load {TIME.format(load)}" if load else "idle", theme.now().muted)]
        if self.chart.ranks:
            lines.append((f"one rank of {self.chart.ranks:,}", theme.now().muted))
        elif load and load == result.bottleneck_us and len(result.devices) > 1 and band.height >= 48:
            lines.append(("bottleneck", theme.now().warning))
        return result.project.cluster.devices[band.device].name, lines

    def _gutter(self, band: Band) -> None:
        left = self.area.left() + 8
        width = self.layout.caption_width
        room = self.layout.gutter - width - 16
        top = self._origin + band.top + DEVICE_PADDING
        name, lines = self._about(band)
        draw_text(self.painter, QRectF(left, top, room, 16), name, theme.now().ink, pixels=12, bold=True)
        for number, (line, color) in enumerate(lines):
            draw_text(self.painter, QRectF(left, top + 15 + 13 * number, room, 13), line, color, pixels=10)
        for strip in band.strips:
            box = QRectF(self.scale.left - width - 6, self._origin + strip.top, width, strip.height - 1)
            color = theme.now().ink if self.chart.trace and not strip.row.is_reference else theme.now().muted
            draw_text(self.painter, box, strip.row.caption, color, align=1, pixels=10)

    def _memory(self, band: Band) -> None:
        box, track = self.memory_box(band), self.chart.memory[band.device]
        paint_caption(self.painter, track, QRectF(self.area.left(), box.top(), self.layout.gutter - 6, box.height()))
        paint_memory(self.painter, track, box, self.scale, self.density, self._draw)

    def _exposed(self, band: Band, strip: Strip) -> None:
        """In the gaps of the compute row, which is where the time is lost."""
        exposure, top = self.chart.exposed[band.device], self._origin + strip.top
        bars = visible_bars(exposure.start, exposure.end, self.scale, self.density)
        if len(bars.index):
            bars = bars.joined(np.zeros(len(bars.index), bool))
            self.painter.setPen(Qt.PenStyle.NoPen)
            self.painter.setBrush(theme.mixed(theme.now().exposed, theme.now().paper, 0.82))
            self._draw(bars.left, bars.right - bars.left, top, strip.height)
            self.painter.setBrush(theme.now().exposed)
            self._draw(bars.left, bars.right - bars.left, top + strip.height - _EDGE, _EDGE)

    def _pins(self, strip: Strip, bars: Bars) -> None:
        pinned = self.chart.result.project.plan.pinned
        if strip.row.kind is RowKind.OPS and pinned.any():
            held = bars.where(self.chart.marked(strip.row, bars.index, pinned))
            self.painter.setBrush(theme.now().pinned)
            self._draw(held.left, held.right - held.left, self._origin + strip.top, _EDGE)

    def _strip(self, strip: Strip) -> None:
        row, top = strip.row, self._origin + strip.top
        bars = visible_bars(row.start, row.end, self.scale, self.density)
        if not len(bars.index):
            return
        wide = bars.right - bars.left >= SEPARATE_FROM
        gapped = Bars(bars.index, bars.left, bars.right - wide / self.density).joined(row.color[bars.index])
        colors = row.color[gapped.index]
        self.painter.setPen(Qt.PenStyle.NoPen)
        for color in set(colors.tolist()):  # At a high density, a lone transfer of one column would be too faint.
            same = gapped.where(colors == color)
            fill = bar_color(color, _TINTS[row.kind])
            self.painter.setBrush(
                theme.mixed(fill, theme.now().paper, _REFERENCE_PALENESS) if row.is_reference else fill
            )
            self._draw(
                same.left,
                np.maximum(same.right - same.left, float(color in COMMUNICATION_COLORS)),
                top,
                strip.height - 1,
            )
        if self.chart.trace:
            self._veil_idle(strip)
        self._pins(strip, bars)
        self._labels(strip, bars.where(bars.right - bars.left >= _LABEL_FROM))
        if self.marks is not None:
            marked = bars.where(self.chart.marked(row, bars.index, self.marks))
            self.outline(strip, marked.joined(np.zeros(len(marked.index), bool)), QPen(theme.now().ink, 1.6))
        if self.task != NONE and row.kind not in (RowKind.PARTITIONS, RowKind.LAYERS) and not row.is_reference:
            self.outline(strip, bars.where(row.first[bars.index] == self.task), QPen(theme.now().accent, 2.4))

    def _veil_idle(self, strip: Strip) -> None:
        left, idle = idle_columns(strip.row, self.scale, self.density)
        self.painter.setBrush(theme.translucent(theme.now().paper, 0.7))
        height = np.minimum(np.round(idle * (strip.height - 1)), strip.height - _EDGE)
        self._draw(left, np.full(len(left), 1 / self.density), self._origin + strip.top, height)

    def _labels(self, strip: Strip, bars: Bars) -> None:
        row, top = strip.row, self._origin + strip.top
        pixels = 11 if strip.height > 14 else 10
        for bar, left, right in zip(bars.index.tolist(), bars.left.tolist(), bars.right.tolist(), strict=True):
            room, choices = right - left - 4, self.chart.labels(row, bar)
            label = first_to_fit(choices, room, pixels)
            if label or room >= _SHORTEN_FROM:
                color = (
                    theme.now().ink
                    if row.is_reference
                    else theme.readable_on(bar_color(row.color[bar], _TINTS[row.kind]))
                )
                draw_text(
                    self.painter,
                    QRectF(left + 1.5, top, room, strip.height - 1),
                    label or choices[0],
                    color,
                    0.5,
                    pixels,
                )

    def _ruler(self, ticks: list[tuple[float, str]]) -> None:
        box = QRectF(self.area.left(), self.area.top(), self.area.width(), RULER_HEIGHT)
        self.painter.fillRect(box, theme.now().paper)
        self.painter.fillRect(QRectF(box.left(), box.bottom() - 1, box.width(), 1), theme.now().border)
        draw_text(
            self.painter,
            QRectF(box.left(), box.top(), self.layout.gutter - 6, RULER_HEIGHT - 2),
            "time",
            theme.now().muted,
            1,
            10,
        )
        for time_us, label in ticks:
            line = self.upright(time_us, box.top() + 6, box.bottom())
            self.painter.setPen(QPen(theme.now().border, 1))
            self.painter.drawLine(line)
            if line.x1() + 5 + width_of(label) <= box.right():
                draw_text(self.painter, QRectF(line.x1() + 4, box.top(), 200, RULER_HEIGHT - 2), label, theme.now().ink)

    def _draw(self, left: Floats, width: Floats, top: float | Floats, height: float | Floats) -> None:
        if len(left):
            self._rectangles.resize(len(left))
            boxes = self._rectangles.ndarray()
            boxes[:, 0], boxes[:, 1], boxes[:, 2], boxes[:, 3] = left, top, width, height
            self.painter.drawRects(*self._rectangles.drawargs())
