"""What a view offers so that ops can be dropped on it."""

from typing import Protocol

from PySide6.QtCore import QPoint, QRect
from PySide6.QtWidgets import QWidget

from studio.engine.edit.moves import Target
from studio.model.recipe import HandMove

EDGE_PIXELS = 16


class DropSite(Protocol):
    def viewport(self) -> QWidget: ...

    def target_at(self, point: QPoint) -> Target | HandMove | None: ...

    def drop_targets(self) -> list[tuple[Target, QRect]]:
        """Those in sight, each with the part of the viewport in which its badge may stand."""

    def show_target(self, target: Target | None, dragging: bool) -> None: ...

    def scroll_towards(self, point: QPoint) -> None:
        """One step, if the point is near an edge."""


def edge_push(point: QPoint, area: QRect) -> QPoint:
    """-1, 0 or 1 each way: the edges of the area that the point is just inside of."""
    if not area.contains(point):
        return QPoint()
    x, y = point.x(), point.y()
    return QPoint(
        (x > area.right() - EDGE_PIXELS) - (x < area.left() + EDGE_PIXELS),
        (y > area.bottom() - EDGE_PIXELS) - (y < area.top() + EDGE_PIXELS),
    )
