"""What the pointer can do in the timeline. Each thing is a small object, and the first to claim an event has it."""

from dataclasses import dataclass

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QMouseEvent

from studio.model.arrays import NONE
from studio.ui.selection import Moment
from studio.ui.timeline.layout import Band, Strip


@dataclass(frozen=True)
class Hit:
    """What lies under a point. It is the snapshot's, even while a preview is drawn."""

    band: Band | None = None
    strip: Strip | None = None
    bar: int = NONE
    in_gutter: bool = False
    moment: Moment | None = None
    """In a memory track."""


@dataclass(frozen=True)
class Hover:
    cursor: Qt.CursorShape = Qt.CursorShape.ArrowCursor
    tip: str = ""
    """As HTML."""


class Gesture:
    """Override what is needed. Points are in the viewport's coordinates."""

    def hover(self, point: QPointF, hit: Hit) -> Hover | None:
        """With no button down. An answer claims the hover."""
        return None

    def leave(self) -> None:
        """The hover that this had claimed is over."""

    def press(self, event: QMouseEvent, hit: Hit) -> bool:
        """Of any button. True claims the moves that follow, and then either a release or a cancel."""
        return False

    def move(self, event: QMouseEvent) -> None:
        pass

    def release(self, event: QMouseEvent) -> None:
        pass

    def cancel(self) -> None:
        """Esc was pressed, or the release went elsewhere."""

    def double_click(self, event: QMouseEvent, hit: Hit) -> bool:
        return False
