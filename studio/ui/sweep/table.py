"""The points of a sweep as rows."""

from collections.abc import Sequence
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt
from PySide6.QtWidgets import QAbstractItemView, QTableView

from studio.ui import theme
from studio.ui.text import tooltip
from studio.workflow.sweep.figures import Figure
from studio.workflow.sweep.grid import Sweep
from studio.workflow.sweep.points import Point
from studio.workflow.sweep.tables import best_point, outcome_text, shown_figures

Index = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole

_TOP = QModelIndex()
_INDENT = "   "
"""Keeps the outcome apart from the right-aligned figure before it."""
_COLORS = {"invalid": "bad", "failed": "bad", "cancelled": "muted", "waiting": "muted"}


class _Rows(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self._headings: list[str] = []
        self._points: Sequence[Point] = ()

    def show_points(self, sweep: Sweep, points: Sequence[Point], figure: Figure) -> None:
        self.beginResetModel()
        self._sweep, self._points, self._figures = sweep, points, shown_figures(figure)
        self._best = best_point(points, figure)
        self._headings = [
            *(axis.name for axis in sweep.axes),
            *(each.title for each in self._figures),
            _INDENT + "Outcome",
        ]
        self.endResetModel()

    def rowCount(self, parent: Index = _TOP) -> int:
        return 0 if parent.isValid() else len(self._points)

    def columnCount(self, parent: Index = _TOP) -> int:
        return len(self._headings)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == Role.TextAlignmentRole:
            return self._alignment(section)
        return self._headings[section] if role == Role.DisplayRole else None

    def data(self, index: Index, role: int = Role.DisplayRole) -> Any:
        point = self._points[index.row()]
        if role == Role.DisplayRole:
            figures = (each.format(point.figures[each.name]) if point.figures else "" for each in self._figures)
            outcome = "valid, and the best" if point is self._best else outcome_text(point)
            return [*self._sweep.spell(point.values), *figures, _INDENT + outcome][index.column()]
        if role == Role.ToolTipRole and (point.reason or point.notes):
            return tooltip(" ".join((point.reason, *point.notes)))
        if role == Role.ForegroundRole:
            return getattr(theme.now(), "good" if point is self._best else _COLORS.get(point.status, "ink"))
        return self._alignment(index.column()) if role == Role.TextAlignmentRole else None

    def _alignment(self, column: int) -> Qt.AlignmentFlag:
        is_figure = len(self._sweep.axes) <= column < len(self._headings) - 1
        return Qt.AlignmentFlag.AlignVCenter | (
            Qt.AlignmentFlag.AlignRight if is_figure else Qt.AlignmentFlag.AlignLeft
        )


class SweepTable(QTableView):
    def __init__(self) -> None:
        super().__init__()
        self._rows = _Rows(self)
        self.setModel(self._rows)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setAlternatingRowColors(True)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setResizeContentsPrecision(50)

    @property
    def chosen(self) -> int | None:
        return next((index.row() for index in self.selectionModel().selectedRows()), None)

    def show_points(self, sweep: Sweep, points: Sequence[Point], figure: Figure) -> None:
        chosen, scrolled = self.chosen, self.verticalScrollBar().value()
        self._rows.show_points(sweep, points, figure)
        for column in range(self._rows.columnCount() - 1):
            self.resizeColumnToContents(column)
            self.setColumnWidth(column, self.columnWidth(column) + 10)
        if chosen is not None:
            self.selectRow(chosen)
        self.verticalScrollBar().setValue(scrolled)
