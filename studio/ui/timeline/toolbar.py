"""The row of controls above the lanes."""

from dataclasses import replace
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QPainter, QPaintEvent
from PySide6.QtWidgets import QComboBox, QHBoxLayout, QToolButton, QWidget

from studio.ui import theme
from studio.ui.text import tooltip
from studio.ui.timeline.colors import colorings
from studio.ui.timeline.overview import Overview
from studio.ui.timeline.search import Field, SearchField

if TYPE_CHECKING:
    from studio.ui.timeline.view import TimelineView

HEIGHT = 28


class Toolbar(QWidget):
    def __init__(self, view: "TimelineView") -> None:
        super().__init__(view)
        self._view, self._buttons = view, QHBoxLayout()
        tip = "Names of devices or streams, numbers and ranges, parted by commas: 0, 8-15, send  (Ctrl+Shift+F)"
        self.filter = Field(view, "Filter lanes", tip, 110)
        self.overview, self.search = Overview(view), SearchField(view)
        self.coloring = QComboBox()
        _make_quiet(self.coloring)
        self.coloring.setAccessibleName("Colour by")
        self.coloring.setToolTip(tooltip("What the colours mean; the legend is below the lanes  (Ctrl+Shift+C)"))
        self.coloring.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self._fold = QAction("Fold", self, checkable=True, toolTip="One row for each device  (Shift+L)")
        row = QHBoxLayout(self)
        row.setContentsMargins(4, 3, 4, 3)
        row.setSpacing(4)
        self._buttons.setSpacing(1)
        row.addWidget(self.filter, 1)
        row.addWidget(self.coloring)
        row.addLayout(self._buttons)
        row.addWidget(self.overview, 3)
        row.addWidget(self.search, 2)
        self.add_action(self._fold)
        self._fold.triggered.connect(view.folding.toggle_all)
        self.coloring.activated.connect(lambda: view.document.color_by(self.coloring.currentData()))
        self.filter.textChanged.connect(lambda text: view.show_lanes(replace(view.state.lanes, filter=text)))
        self.filter.entered.connect(lambda: view.setFocus())
        for signal in (self.search.found, view.measuring.marks_changed):
            signal.connect(self.overview.update)
        self.search.found.connect(view.viewport().update)

    def add_action(self, action: QAction) -> QToolButton:
        button = QToolButton(autoRaise=True)
        _make_quiet(button)
        button.setDefaultAction(action)
        self._buttons.addWidget(button)
        return button

    def follow_view(self) -> None:
        view = self._view
        self._fold.setChecked(view.folding.is_all_folded)
        if self.filter.text() != view.state.lanes.filter:
            self.filter.setText(view.state.lanes.filter)
        if view.chart:
            offered = colorings(view.chart.result)
            if list(offered) != [self.coloring.itemData(at) for at in range(self.coloring.count())]:
                self.coloring.clear()
                for coloring, title in offered.items():
                    self.coloring.addItem(f"Colour: {title.lower()}", coloring)
            self.coloring.setCurrentIndex(list(offered).index(view.chart.coloring))
        self.overview.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            for y in (0, HEIGHT - 1):
                painter.fillRect(0, y, self.width(), 1, theme.now().grid)


def _make_quiet(control: QWidget) -> None:
    """A click on it leaves the keys with the lanes."""
    control.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    control.setFont(theme.font(11))
