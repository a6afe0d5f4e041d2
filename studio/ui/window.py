"""The main window: it lays the views out around one document."""

from functools import partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QCloseEvent, QContextMenuEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QMenu, QSplitter, QTabWidget, QToolButton, QVBoxLayout, QWidget

from studio.engine.partition.options import PartitionOptions
from studio.model.errors import counted
from studio.ui import commands, theme
from studio.ui.commands.editing import pinned_count
from studio.ui.commands.files import export_by_suffix
from studio.ui.commands.partitioning import ask_strategy, snap
from studio.ui.curves.panel import CurvesPanel
from studio.ui.dag.view import DagView
from studio.ui.document import Document
from studio.ui.drag import Dragging
from studio.ui.files import Files
from studio.ui.menus import fill, show_ticks
from studio.ui.optimising import Optimising
from studio.ui.panels.banner import Banner
from studio.ui.panels.busy import Busy
from studio.ui.panels.devices import DevicesPanel
from studio.ui.panels.headline import Headline
from studio.ui.panels.inspector import Inspector
from studio.ui.panels.partition_log import PartitionLog
from studio.ui.panels.readiness import Readiness
from studio.ui.panels.schedule import SchedulePanel
from studio.ui.panels.search import SearchPanel
from studio.ui.panels.settings import SettingsPanel
from studio.ui.panels.tree import PlanTree
from studio.ui.searching import Searching
from studio.ui.sweep.launcher import SweepLauncher
from studio.ui.text import menu_text
from studio.ui.timeline.view import TimelineView
from studio.ui.trace.panel import TracePanel

MESSAGE_MS = 8000
HEIGHTS, HEIGHTS_FOR_ONE_RANK = (4400, 5600), (5800, 4200)


class MainWindow(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.document = Document(self)
        self.dragging = Dragging(self.document, self)
        self.files = Files(self.document, self)
        self.banner, self.headline = Banner(), Headline(self.document)
        self.timeline = TimelineView(self.document, self.dragging)
        self.dag = DagView(self.document, self.dragging)
        self.tree = PlanTree(self.document, self.dragging)
        self.devices, self.settings = DevicesPanel(self.document), SettingsPanel(self.document)
        self.inspector, self.log = Inspector(self.document), PartitionLog(self.document)
        self.optimising, self.searching = Optimising(self.document), Searching(self.document)
        self.search = SearchPanel(self.searching, partial(ask_strategy, self, "search"))
        self.schedule = SchedulePanel(self.document, self.optimising)
        self.curves = CurvesPanel(self.document, self.files)
        self.readiness = Readiness(self.document, partial(snap, self.document), partial(export_by_suffix, self))
        self.last_strategy = "balanced", PartitionOptions()
        self.sweeps = SweepLauncher(self)
        self.left_work_behind = False
        """After closing: a worker was still in a long job."""
        self._may_close = self._closes_once_written = self._shows_one_rank = False
        self.trace = TracePanel(self.document, self.timeline)
        self.plan_panels: tuple[QWidget, ...] = (
            self.dag,
            self.devices,
            self.log,
            self.schedule,
            self.tree,
            self.settings,
        )
        """Those that make no sense for a trace."""
        self._shows_trace = False
        self._arrange()
        self._build_status_bar()
        menus = {title: self.menuBar().addMenu(title) for title in commands.menus(self)}
        self._guarded = [
            pair
            for title, entries in commands.menus(self).items()
            for pair in fill(menus[title], entries, self.document)
        ]
        for menu in menus.values():
            menu.aboutToShow.connect(partial(show_ticks, menu, self.document))
        self.actions_by_title = {action.text().replace("&", ""): action for action, _ in self._guarded}
        self.devices.offer(menus["&Devices"].actions())
        self.devices.table.selectionModel().selectionChanged.connect(self._enable_actions)
        self.devices.table.support_wanted.connect(self.actions_by_title["Supported Ops…"].trigger)
        self.log.doubleClicked.connect(lambda: self.actions_by_title["Rename and Properties…"].trigger())
        self.pins.clicked.connect(self.actions_by_title["Select Pinned"].trigger)
        self._centre.currentChanged.connect(self._enable_actions)
        self.setAcceptDrops(True)
        for view in (self.dag, self.tree, self.inspector):
            view.setAcceptDrops(False)  # So that dropped files reach the window.
        self.document.failed.connect(self._show_failure)
        self.document.noted.connect(self.banner.note)
        self.files.warned.connect(self.banner.note)
        self.document.opened.connect(self._make_room)
        self.optimising.changed.connect(self._enable_actions)
        self.searching.changed.connect(self._enable_actions)
        self.searching.started.connect(partial(self._left.setCurrentWidget, self.search))
        self.files.told.connect(lambda message: self.statusBar().showMessage(message, MESSAGE_MS))
        self.document.changed.connect(self.banner.hide)
        self.document.state_changed.connect(self._show_state)
        self.document.selection_changed.connect(self._show_selection)
        self._show_state()
        self.timeline.setFocus()

    def show_panel(self, panel: QWidget) -> None:
        for tabs in (self._left, self._centre, self._side):
            if tabs.indexOf(panel) >= 0:
                tabs.setCurrentWidget(panel)
        panel.setFocus()

    def focused_view(self) -> DagView | TimelineView:
        return self.dag if self.dag.hasFocus() else self.timeline

    def fit_views(self) -> None:
        self.timeline.fit()
        self.dag.fit()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        def is_over(view: QWidget) -> bool:
            return view.isVisible() and view.rect().contains(view.mapFromGlobal(event.globalPos()))

        on_table = is_over(self.devices.table)
        if on_table or any(is_over(view) for view in (self.timeline, self.dag, self.tree, self.log)):
            menu = QMenu(self)
            fill(menu, commands.devices.for_chosen(self) if on_table else commands.for_selection(self), self.document)
            menu.aboutToHide.connect(menu.deleteLater)
            menu.popup(event.globalPos())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if paths := [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]:
            event.acceptProposedAction()
            self.files.open_paths(paths)

    def closeEvent(self, event: QCloseEvent) -> None:
        self.files.cancel()
        self.trace.what_ifs.buckets.cancel()
        self.optimising.cancel()
        self.searching.stop()
        if self.document.is_writing:
            event.ignore()
            self._closes_once_written = True
            self.statusBar().showMessage("Closing once the file is written…", MESSAGE_MS)
            return
        if self.document.modified and not self._may_close:
            event.ignore()
            self.files.unless_unsaved(lambda: QTimer.singleShot(0, self, self.close_without_asking))
            return
        self.busy.timer.stop()
        stopped = [
            self.sweeps.close(),
            self.dragging.close(),
            self.document.close(),
            self.readiness.worker.stop(),
            self.curves.worker.stop(),
        ]
        self.left_work_behind = not all(stopped)

    def close_without_asking(self) -> None:
        self._may_close = True
        self.close()

    def _arrange(self) -> None:
        self._centre = _tabs(
            {
                "Trace": self.trace,
                "Partition graph": self.dag,
                "Devices": self.devices,
                "Partition log": self.log,
                "Schedule": self.schedule,
                "Collectives": self.curves,
            }
        )
        self._centre.setTabVisible(0, False)
        self._centre.setCurrentWidget(self.dag)
        self._left = _tabs({"Placement": self.tree, "Optimize": self.search})
        self._side = _tabs({"Settings": self.settings, "Inspector": self.inspector})
        above = QSplitter(childrenCollapsible=False)
        for widget, stretch in ((self._left, 0), (self._centre, 1), (self._side, 0)):
            above.addWidget(widget)
            above.setStretchFactor(above.count() - 1, stretch)
        above.setSizes([215, 900, 250])
        self._whole = whole = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        whole.addWidget(above)
        whole.addWidget(self.timeline)
        whole.setSizes(HEIGHTS)
        page = QWidget()
        column = QVBoxLayout(page)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        for part, stretch in ((self.banner, 0), (self.headline, 0), (whole, 1)):
            column.addWidget(part, stretch)
        self.setCentralWidget(page)

    def _make_room(self) -> None:
        """One rank of many has few rows and a graph of one card, so its schedule gets the room."""
        is_one_rank = bool(self.document.snapshot and self.document.snapshot.chart.ranks)
        is_trace, was_trace = self.document.is_trace, self._shows_trace
        if is_trace != was_trace:
            self._offer_panels(is_trace)
        if is_trace:
            self._centre.setCurrentWidget(self.trace)
        elif was_trace or is_one_rank != self._shows_one_rank:
            self._shows_one_rank = is_one_rank
            self._whole.setSizes(HEIGHTS_FOR_ONE_RANK if is_one_rank else HEIGHTS)
            self._centre.setCurrentWidget(self.schedule if is_one_rank else self.dag)

    def _offer_panels(self, is_trace: bool) -> None:
        self._shows_trace = is_trace
        self._whole.setSizes(HEIGHTS)
        self._centre.setTabVisible(self._centre.indexOf(self.trace), is_trace)
        for tabs in (self._centre, self._side):
            for panel in self.plan_panels:
                if (position := tabs.indexOf(panel)) >= 0:
                    tabs.setTabVisible(position, not is_trace)
        self._side.setCurrentWidget(self.inspector if is_trace else self.settings)
        self._left.setVisible(not is_trace)
        self.readiness.setVisible(not is_trace)

    def _show_failure(self, message: str) -> None:
        self._closes_once_written = False  # Or nobody would learn that the file was not written.
        self.banner.tell(message)

    def _build_status_bar(self) -> None:
        self.busy = Busy(self.document, self.files)
        self.busy.shown.connect(self.dag.viewport().update)
        self.statusBar().addPermanentWidget(self.busy)
        self.pins = QToolButton(autoRaise=True)
        self.pins.setToolTip("Strategies leave these on their devices. Click to select them.")
        self.pins.setFont(theme.font(11))
        self.statusBar().addPermanentWidget(self.pins)
        self.statusBar().addPermanentWidget(self.readiness)

    def _show_state(self) -> None:
        document = self.document
        name = document.path.name if document.path else document.result.graph.name if document.result else ""
        self.setWindowTitle(f"{name}{'*' * document.modified} – Partition Studio" if name else "Partition Studio")
        if self._closes_once_written and not document.is_writing:
            self._closes_once_written = False
            QTimer.singleShot(0, self, self.close)
        pinned = pinned_count(document)
        self.pins.setText(f"{counted(pinned, 'op')} pinned")
        self.pins.setVisible(pinned > 0)
        history = document.snapshot.history if document.snapshot else None
        for title, label in (("Undo", history and history.undo_label), ("Redo", history and history.redo_label)):
            self.actions_by_title[title].setText(f"&{title} {menu_text(label or '')}".strip())
        self._enable_actions()

    def _show_selection(self) -> None:
        """The inspector comes forward for a new selection, but not while the user is busy in the settings."""
        self._enable_actions()
        if len(self.document.selection.ops) and self.document.running is None:
            self._side.setCurrentWidget(self.inspector)

    def _enable_actions(self) -> None:
        for action, applies in self._guarded:
            action.setEnabled(applies(self.document))


def _tabs(panels: dict[str, QWidget]) -> QTabWidget:
    tabs = QTabWidget(documentMode=True)
    for title, panel in panels.items():
        tabs.addTab(panel, title)
    return tabs
