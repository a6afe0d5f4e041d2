"""Draws a device's memory track: the stacked parts, the capacity line and the peak."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from studio.model.arrays import Floats, Ints
from studio.model.cluster import UNLIMITED
from studio.model.units import SIZE
from studio.ui import theme
from studio.ui.text import draw_text
from studio.ui.timeline.memory import MemoryTrack
from studio.ui.timeline.scale import TimeScale

_HEADROOM = 3
_MARKER_RADIUS = 3.0

DrawBoxes = Callable[[Floats, Floats, Floats, Floats], None]
"""Takes their lefts, widths, tops and heights."""


def part_colors() -> tuple[QColor, ...]:
    colors = theme.now()
    return colors.weights, colors.optimizer, colors.gradients, colors.activations


def paint_memory(
    painter: QPainter, track: MemoryTrack, box: QRectF, scale: TimeScale, density: float, draw: DrawBoxes
) -> None:
    per_byte = (box.height() - _HEADROOM) / track.ceiling
    columns = track.columns(scale, density)

    def fill(level: Ints, color: QColor) -> None:
        pixels = np.round(level * (per_byte * density))  # Columns that would look alike are drawn as one.
        begins = np.flatnonzero(np.concatenate(([True], pixels[1:] != pixels[:-1])))
        left, heights = columns.left[begins], pixels[begins] / density
        painter.setBrush(color)
        draw(left, np.append(left[1:], columns.right[-1]) - left, box.bottom() - heights, heights)

    painter.fillRect(box, theme.now().stripe)
    painter.setPen(Qt.PenStyle.NoPen)
    fill(columns.tops[-1], theme.mixed(theme.now().activations, theme.now().paper, 0.35))
    for level, color in zip((columns.least, *columns.tops[-2::-1]), part_colors()[::-1], strict=True):
        fill(level, color)
    if track.capacity <= track.ceiling:
        y = round(box.bottom() - track.capacity * per_byte) + 0.5
        painter.setPen(QPen(theme.now().bad, 1, Qt.PenStyle.DashLine))
        painter.drawLine(QLineF(box.left(), y, box.right(), y))
    peak = QPointF(scale.x(track.figures.peak_at_us), box.bottom() - track.figures.peak_bytes * per_byte)
    if box.left() <= peak.x() <= box.right():
        _dot(painter, peak, _peak_color(track))


def paint_caption(painter: QPainter, track: MemoryTrack, box: QRectF) -> None:
    """In the gutter, where the figures hide nothing of the curve."""
    text = f"peak {SIZE.format(track.figures.peak_bytes)}"
    text += f" of {SIZE.format(track.capacity)}" * (track.capacity != UNLIMITED)
    line = QRectF(box.left(), box.center().y() - 12, box.width(), 12)
    draw_text(painter, line, "memory", theme.now().muted, 1, 10)
    draw_text(painter, line.translated(0, 12), text, _peak_color(track), 1, 10)


def _peak_color(track: MemoryTrack) -> QColor:
    return theme.now().bad if track.figures.peak_bytes > track.capacity else theme.now().ink


def _dot(painter: QPainter, at: QPointF, color: QColor) -> None:
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(QPen(theme.now().paper, 1))
    painter.setBrush(color)
    painter.drawEllipse(at, _MARKER_RADIUS, _MARKER_RADIUS)
    painter.restore()
