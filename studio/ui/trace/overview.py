"""Which step is shown and how, and where each rank's time goes."""

from PySide6.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QTreeWidgetItem, QWidget

from studio.model.units import TIME
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.fields import choice_box
from studio.ui.panels.listing import Listing
from studio.ui.selection import Selection
from studio.ui.text import tooltip
from studio.ui.timeline.view import TimelineView
from studio.ui.trace import edits
from studio.ui.trace.findings import Findings

_FIGURE_WIDTH = 60
_COLUMNS = {
    "Rank": "Click a rank to select its work.",
    "Compute": "The time in which a kernel computes.",
    "Comm": "The time in collectives, waiting for peers included.",
    "Exposed": "Communication while the rank computes nothing.",
    "Waiting": "The part of the communication in which the peers have yet to arrive.",
    "Idle": "The time in which the device does nothing.",
}


class Overview(QWidget):
    """A row of controls. The panel places the table, `ranks`."""

    def __init__(self, document: Document, timeline: TimelineView) -> None:
        super().__init__()
        self._document = document
        self.step, self.replay, self.hosts = choice_box({}), QCheckBox("Replay"), QCheckBox("Host lanes")
        self.step.setAccessibleName("Step")
        self.replay.setToolTip(tooltip("Simulate the trace from its dependencies, and show that below the recording."))
        self.hosts.setToolTip(tooltip("Show the threads that launch the kernels."))
        self.ranks = Listing("Ranks", list(_COLUMNS), "")
        for column, meaning in enumerate(_COLUMNS.values()):
            self.ranks.headerItem().setToolTip(column, tooltip(meaning))
        self.ranks.header().setMinimumSectionSize(_FIGURE_WIDTH)
        self.step.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        choices = QHBoxLayout(self)
        choices.setContentsMargins(0, 0, 0, 0)
        for control in (self.step, self.replay, self.hosts):
            choices.addWidget(control)
        self.step.activated.connect(lambda: edits.show_step(document, self.step.currentData()))
        self.replay.clicked.connect(lambda on: edits.show_replay(document, on))
        self.hosts.clicked.connect(timeline.show_hosts)
        timeline.hosts_changed.connect(self.hosts.setChecked)
        self.ranks.itemClicked.connect(self._select)
        self.ranks.itemActivated.connect(self._select)

    def show_findings(self, findings: Findings) -> None:
        project = findings.result.project
        steps = project.recording.steps if project.recording else ()
        self.step.clear()
        self.step.addItem("Whole trace" if steps else "No step markers", None)
        for step in steps:
            self.step.addItem(f"Step {step}", step)
        self.step.setCurrentIndex([None, *steps].index(project.settings.step) if steps else 0)
        self.step.setEnabled(bool(steps))
        self.replay.setChecked(not project.is_as_recorded)
        self.replay.setEnabled(project.recording is not None)
        scrolled = self.ranks.verticalScrollBar().value()
        self.ranks.clear()
        for position, rank in enumerate(findings.ranks):
            lags, own = position == findings.straggler, rank.figures
            times = (own.compute_us, own.comm_us, own.exposed_comm_us, rank.waiting_us, rank.idle_us)
            item = self.ranks.add_row((f"{rank.number}{'  straggler' * lags}", *map(TIME.format, times)))
            if lags:
                item.setForeground(0, theme.now().warning)
        # With one rank, waiting cannot be told from the transfer.
        self.ranks.setColumnHidden(list(_COLUMNS).index("Waiting"), len(findings.ranks) == 1)
        self.ranks.doItemsLayout()
        self.ranks.verticalScrollBar().setValue(scrolled)

    def _select(self, item: QTreeWidgetItem) -> None:
        if result := self._document.result:
            self._document.select(Selection.of_device(result, self.ranks.indexOfTopLevelItem(item)))
