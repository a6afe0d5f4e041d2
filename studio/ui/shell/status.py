"""The status bar: messages, the running job, pins, and whether PyTorch could take the plan."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QStatusBar, QToolButton

from studio.model.errors import counted
from studio.ui import theme
from studio.ui.commands.editing import pinned_count
from studio.ui.commands.files import export_by_suffix
from studio.ui.commands.partitioning import snap
from studio.ui.measuring import Measuring
from studio.ui.panels.busy import Busy
from studio.ui.panels.readiness import Readiness

if TYPE_CHECKING:
    from studio.ui.window import MainWindow

MESSAGE_MS = 8000


class Status(QStatusBar):
    def __init__(self, window: "MainWindow") -> None:
        super().__init__(window)
        document = self._document = window.document
        self.busy = Busy(document, window.files)
        self.measuring = Measuring(document)
        self.measuring.told.connect(self.tell)
        self.measuring.changed.connect(lambda: window.menus.enable())
        window.closing.connect(self.measuring.give_up)
        self.pins = QToolButton(autoRaise=True)
        self.pins.setToolTip("Strategies leave these on their devices. Click to select them.")
        self.pins.setFont(theme.font(11))
        self.pins.clicked.connect(lambda: window.run_command("Select Pinned"))
        self.readiness = Readiness(document, partial(snap, document), partial(export_by_suffix, window))
        for widget in (self.busy, self.measuring, self.pins, self.readiness):
            self.addPermanentWidget(widget)
        window.files.told.connect(self.tell)
        document.changed.connect(self._refresh)
        self._refresh()

    def tell(self, message: str) -> None:
        self.showMessage(message, MESSAGE_MS)

    def _refresh(self) -> None:
        pinned = pinned_count(self._document)
        self.pins.setText(f"{counted(pinned, 'op')} pinned")
        self.pins.setVisible(pinned > 0)
        self.readiness.setVisible(self._document.planned is not None)
