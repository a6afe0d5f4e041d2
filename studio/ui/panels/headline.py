"""The strip that is always in sight: the headline figures, and what is wrong with the plan."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QWidget

from studio.ui import theme
from studio.ui.document import Document
from studio.ui.figures import FIGURES, figures_of
from studio.ui.panels.problems import ProblemList
from studio.ui.text import draw_text, tooltip

HEIGHT = 62
TILE_WIDTH = 112


class Tile(QWidget):
    def __init__(self, document: Document, position: int) -> None:
        super().__init__()
        self._document, self._position, self.figure = document, position, FIGURES[position]
        self.setFixedSize(TILE_WIDTH, HEIGHT - 6)
        self._refresh()
        document.changed.connect(self._refresh)

    def _refresh(self) -> None:
        self.figure = figures_of(self._document.result)[self._position]
        self.setToolTip(tooltip(f"{self.figure.meaning} Below it: the change since the last edit."))
        self.setAccessibleName(self.figure.title)
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        result, previous = self._document.result, self._document.previous
        with QPainter(self) as painter:
            line = QRectF(8, 0, TILE_WIDTH - 10, 16)
            draw_text(painter, line, self.figure.title, theme.MUTED)
            value = self.figure.text(result) if result else "–"
            draw_text(painter, line.translated(0, 19), value, theme.INK, pixels=18, bold=True)
            if result and previous:
                draw_text(painter, line.translated(0, 39), *self.figure.change(previous, result))


class Headline(QWidget):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self.problems = ProblemList(document)
        self.setFixedHeight(HEIGHT)
        row = QHBoxLayout(self)
        row.setContentsMargins(2, 2, 2, 2)
        row.setSpacing(0)
        self.tiles = [Tile(document, position) for position in range(len(FIGURES))]
        for tile in self.tiles:
            row.addWidget(tile, alignment=Qt.AlignmentFlag.AlignVCenter)
        row.addWidget(self.problems, stretch=1)
