"""What each optimisation adds. A click on a row applies it."""

from PySide6.QtWidgets import QTreeWidgetItem

from studio.model.units import TIME
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.optimising import Optimising, is_scheduled_as
from studio.ui.panels.listing import Listing
from studio.ui.tables import ROW_HEIGHT
from studio.ui.text import tooltip

_ROWS = 4


class AblationTable(Listing):
    def __init__(self, document: Document, optimising: Optimising) -> None:
        super().__init__(
            "Ablation",
            ("Click to apply", "Step time", "Exposed", "Speed-up"),
            "Compare shows what dW scheduling, chunking and fusion each gain.",
        )
        self._document, self._optimising = document, optimising
        self.setFixedHeight(self.header().sizeHint().height() + _ROWS * ROW_HEIGHT + 2 * self.frameWidth())
        self.setMouseTracking(True)  # For the reasons in the status bar.
        self.itemClicked.connect(self._apply)
        self.itemActivated.connect(self._apply)

    def refresh(self) -> None:
        rows, shown, applies = self._optimising.rows, self._document.result, self._optimising.rows_apply
        self.clear()
        self.headerItem().setText(0, "Out of date" if rows and not applies else "Click to apply")
        for row in rows:
            step_us, baseline_us = row.result.timeline.makespan, rows[0].result.timeline.makespan
            speed_up = f"{baseline_us / step_us if step_us else 1:.2f}×"
            item = self.add_row((row.title, TIME.format(step_us), TIME.format(row.result.exposed_comm_us), speed_up))
            for column in range(self.columnCount()):
                item.setToolTip(column, tooltip(row.reason))
                item.setStatusTip(column, row.reason)
            item.setDisabled(not applies)
            if applies and shown and is_scheduled_as(shown.project, row.result.project):
                item.setFont(0, theme.font(11, bold=True))
                self.setCurrentItem(item)

    def _apply(self, item: QTreeWidgetItem) -> None:
        if self._optimising.rows_apply:
            self._optimising.apply(self.indexOfTopLevelItem(item))
