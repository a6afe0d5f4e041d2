"""The colours of heat, and the small marks that boxes and cards share."""

from collections.abc import Iterable
from functools import cache
from math import sqrt

from PySide6.QtCore import QPointF
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPolygonF

from studio.ui import theme

_STEPS = 64


def outline_of(corners: Iterable[tuple[float, float]]) -> QPainterPath:
    """A small path is filled in a third of a polygon's time, and leaves the pen and the brush alone."""
    path = QPainterPath()
    path.addPolygon(QPolygonF([QPointF(x, y) for x, y in corners]))
    path.closeSubpath()
    return path


_OPEN, _FOLDED = outline_of(((-3.2, -1.8), (3.2, -1.8), (0, 2.4))), outline_of(((-1.8, -3.2), (-1.8, 3.2), (2.4, 0)))


def heat_color(share: float) -> QColor:
    """The scale is of the square root, so that one hot box does not leave all others blank."""
    return _heat_color(round(sqrt(min(max(share, 0), 1)) * _STEPS), theme.now())


@cache
def _heat_color(step: int, colors: theme.Theme) -> QColor:
    """Lightness changes one way all along, so the order holds without hue."""
    stops = (
        ("#fdf6e3", "#f8c05a", "#e2622b", "#8f1d2c")
        if colors is theme.LIGHT
        else ("#26252b", "#7a2f3a", "#d9692e", "#ffd980")
    )
    at = min(step * 3 // _STEPS, 2)
    return theme.mixed(QColor(stops[at]), QColor(stops[at + 1]), step * 3 / _STEPS - at)


def draw_chevron(painter: QPainter, x: float, y: float, is_open: bool, color: QColor) -> None:
    painter.fillPath((_OPEN if is_open else _FOLDED).translated(x, y), color)


def draw_pin(painter: QPainter, corner: QPointF) -> None:
    painter.setPen(theme.now().paper)
    painter.setBrush(theme.now().pinned)
    painter.drawEllipse(corner + QPointF(-1.5, 1.5), 3.5, 3.5)
