"""The strip that is always in sight: the headline figures, and what is wrong with the plan."""

from dataclasses import replace

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QHBoxLayout, QWidget

from studio.ui import theme
from studio.ui.document import Document
from studio.ui.figures import FIGURES, Reading, figures_of
from studio.ui.panels.problems import ProblemList
from studio.ui.text import draw_text, tooltip
from studio.ui.trace.wording import readings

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
        document = self._document
        self.reading = readings(document.trace)[self._position] if document.trace else self._plan_reading()
        self.setToolTip(tooltip(self.reading.meaning))
        self.setAccessibleName(self.reading.title)
        self.update()

    def _plan_reading(self) -> Reading:
        result, previous = self._document.result, self._document.previous
        figure = self.figure = figures_of(result)[self._position]
        meaning = f"{figure.meaning} Below it: the change since the last edit."
        reading = Reading(figure.title, meaning, figure.text(result) if result else "–")
        return replace(reading, remark=figure.change(previous, result)) if result and previous else reading

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            line = QRectF(8, 0, TILE_WIDTH - 10, 16)
            draw_text(painter, line, self.reading.title, theme.now().muted)
            draw_text(painter, line.translated(0, 19), self.reading.value, theme.now().ink, pixels=18, bold=True)
            if self.reading.remark:
                draw_text(painter, line.translated(0, 39), *self.reading.remark)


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
