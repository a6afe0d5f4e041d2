"""Glow's partition log as a table, and under it whether PyTorch's runtimes could take the plan."""

from PySide6.QtCore import QItemSelection, QItemSelectionModel, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QFrame, QTableWidget, QTableWidgetItem

from studio.model.result import Result
from studio.model.units import SIZE, TIME
from studio.ui.document import Document
from studio.ui.panels.tree import swatch
from studio.ui.selection import Selection

_TEXT_COLUMNS = ("Partition", "Backend", "Devices", "Logical IDs")
_FIGURE_COLUMNS = ("Ops", "Time", "Inputs", "Outputs", "Weights", "Contexts", "Copies", "Memory", "Units", "Options")


def _cells(result: Result, position: int) -> list[str]:
    partition, figures = result.project.plan.partitions[position], result.placement.partitions[position]
    ops = result.members[position]
    return [
        partition.name,
        figures.backend,
        result.device_names(position),
        ", ".join(map(str, figures.devices)),
        f"{len(ops):,}",
        TIME.format(result.source_time_us[ops].sum()),
        *map(SIZE.format, (figures.input_bytes, figures.output_bytes, figures.weight_bytes)),
        str(result.project.settings.contexts),
        str(partition.replication),
        SIZE.format(figures.memory_bytes),
        str(partition.execution_units or ""),
        ", ".join(f"{key}={value}" for key, value in partition.options),
    ]


class PartitionLog(QTableWidget):
    def __init__(self, document: Document) -> None:
        super().__init__(0, len(_TEXT_COLUMNS) + len(_FIGURE_COLUMNS))
        self._document, self._syncing = document, False
        self.setAccessibleName("Partition log")
        self.setHorizontalHeaderLabels([*_TEXT_COLUMNS, *_FIGURE_COLUMNS])
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setAlternatingRowColors(True)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setSelectionBehavior(QTableWidget.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableWidget.ScrollMode.ScrollPerPixel)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setResizeContentsPrecision(20)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.itemSelectionChanged.connect(self._publish_selection)
        document.changed.connect(self._refresh)
        document.selection_changed.connect(self._show_selection)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()
        self._show_selection()

    def _refresh(self) -> None:
        result = self._document.result
        if result is None or not self.isVisible():
            return
        self._syncing = True
        self.setRowCount(len(result.placement.partitions))
        for row, partition in enumerate(result.project.plan.partitions):
            for column, text in enumerate(_cells(result, row)):
                item = QTableWidgetItem(swatch(partition.color), text) if column == 0 else QTableWidgetItem(text)
                if column >= len(_TEXT_COLUMNS):
                    item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
                self.setItem(row, column, item)
        self.resizeColumnsToContents()
        self._syncing = False

    def _publish_selection(self) -> None:
        result, rows = self._document.result, [index.row() for index in self.selectionModel().selectedRows()]
        if result and not self._syncing:
            chosen = Selection()
            for row in rows:
                chosen = chosen.toggled(Selection.of_partition(result, row))
            self._syncing = True
            self._document.select(Selection.of_partition(result, rows[0]) if len(rows) == 1 else chosen)
            self._syncing = False

    def _show_selection(self) -> None:
        result, document = self._document.result, self._document
        if result is None or self._syncing or not self.isVisible():
            return
        rows = QItemSelection()
        for row, ops in enumerate(map(result.members.__getitem__, range(self.rowCount()))):
            if row == document.selection.partition or (len(ops) and document.marks[ops].all()):
                rows.select(self.model().index(row, 0), self.model().index(row, self.columnCount() - 1))
        self._syncing = True
        self.selectionModel().select(rows, QItemSelectionModel.SelectionFlag.ClearAndSelect)
        self._syncing = False
