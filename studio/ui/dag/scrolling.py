"""Scroll bars that lie over the graph, and appear only where some of it is out of sight."""

from PySide6.QtCore import QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtWidgets import QScrollBar, QWidget

THICKNESS = 11
_STEP = 30
_STYLE = """
QScrollBar { background: palette(window) }
QScrollBar::handle { background: palette(placeholder-text); border-radius: 3px; margin: 2px }
QScrollBar::handle:horizontal { min-width: 30px }
QScrollBar::handle:vertical { min-height: 30px }
QScrollBar::add-line, QScrollBar::sub-line { width: 0; height: 0 }
QScrollBar::add-page, QScrollBar::sub-page { background: none }
"""


class ScrollBars(QObject):
    """A graphics view's own bars would scroll its scene, whereas pyqtgraph moves a view box within the scene."""

    moved = Signal(QPointF)
    """Where the user wants the view's top left corner."""

    def __init__(self, view: QWidget) -> None:
        super().__init__(view)
        self._view, self._corner = view, QPointF()
        self.across = QScrollBar(Qt.Orientation.Horizontal, view)
        self.down = QScrollBar(Qt.Orientation.Vertical, view)
        self.across.actionTriggered.connect(self._moved_across)
        self.down.actionTriggered.connect(self._moved_down)
        for bar in (self.across, self.down):
            bar.setSingleStep(_STEP)
            bar.setStyleSheet(_STYLE)
            bar.hide()

    def show_part(self, seen: QRectF, whole: QRectF) -> None:
        self._corner = seen.topLeft()
        wide = _span(self.across, seen.left(), seen.width(), whole.left(), whole.right())
        tall = _span(self.down, seen.top(), seen.height(), whole.top(), whole.bottom())
        width, height = self._view.width(), self._view.height()
        self.across.setGeometry(0, height - THICKNESS, width - THICKNESS * tall, THICKNESS)
        self.down.setGeometry(width - THICKNESS, 0, THICKNESS, height - THICKNESS * wide)

    def _moved_across(self) -> None:
        self.moved.emit(QPointF(self.across.sliderPosition(), self._corner.y()))

    def _moved_down(self) -> None:
        self.moved.emit(QPointF(self._corner.x(), self.down.sliderPosition()))


def _span(bar: QScrollBar, start: float, length: float, first: float, last: float) -> bool:
    """Returns whether the bar is needed."""
    needed = start > first + 2 or start + length < last - 2
    bar.setRange(round(min(first, start)), round(max(last - length, start)))
    bar.setPageStep(round(length))
    bar.setValue(round(start))
    bar.setVisible(needed)
    return needed
