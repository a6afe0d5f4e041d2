"""A flat table that says what it is for while it is empty."""

from collections.abc import Sequence

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QHeaderView, QTreeWidget, QTreeWidgetItem

from studio.ui import theme
from studio.ui.tables import ROW_HEIGHT, Header
from studio.ui.text import tooltip


class Listing(QTreeWidget):
    """The first column takes the room that the others, which hold figures, leave."""

    def __init__(self, name: str, columns: Sequence[str], when_empty: str) -> None:
        super().__init__()
        self._when_empty = when_empty
        self.setAccessibleName(name)
        self.setHeader(Header(self))
        self.setHeaderLabels(list(columns))
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAlternatingRowColors(True)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setFont(theme.font(11))
        self.header().setStretchLastSection(False)
        self.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)

    def add_row(self, cells: Sequence[str], tip: str = "") -> QTreeWidgetItem:
        item = QTreeWidgetItem(self, list(cells))
        item.setSizeHint(0, QSize(0, ROW_HEIGHT))
        item.setToolTip(0, tooltip(tip or cells[0]))
        for column in range(1, len(cells)):
            item.setTextAlignment(column, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        return item

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if not self.topLevelItemCount():
            with QPainter(self.viewport()) as painter:
                painter.setPen(theme.now().muted)
                flags = Qt.AlignmentFlag.AlignCenter.value | Qt.TextFlag.TextWordWrap.value
                painter.drawText(self.viewport().rect().adjusted(10, 0, -10, 0), flags, self._when_empty)
