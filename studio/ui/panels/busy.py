"""In the status bar: the job that is running, and for files how far they are and a way to cancel."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QToolButton, QWidget

from studio.ui.document import Document
from studio.ui.files import Files
from studio.ui.text import plain_label, sentence

REFRESH_MS = 200
"""A job that is through sooner is not shown at all."""


class Busy(QWidget):
    shown = Signal()

    def __init__(self, document: Document, files: Files) -> None:
        super().__init__()
        self._document, self._files = document, files
        self.label = plain_label()
        self.bar = QProgressBar(maximum=0, textVisible=False)
        self.bar.setFixedSize(120, 12)
        self.cancel = QToolButton()
        self.cancel.setText("Cancel")
        self.cancel.setFixedHeight(18)
        self.cancel.clicked.connect(files.cancel)
        self.timer = QTimer(self, interval=REFRESH_MS)
        self.timer.timeout.connect(self._refresh)
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        for widget in (self.label, self.bar, self.cancel):
            row.addWidget(widget)
        document.state_changed.connect(self._follow)
        self.hide()

    def _follow(self) -> None:
        self.timer.start() if self._document.running else self.timer.stop()
        if not self.isHidden() or (self._document.snapshot is None and not self._document.running):
            self._refresh()

    def _refresh(self) -> None:
        running, progress = self._document.running, self._files.opening
        share = progress.share if progress else 0.0
        self.label.setText(f"{sentence(progress.status) if progress and progress.status else running}…")
        self.bar.setMaximum(100 if 0 < share < 1 else 0)
        self.bar.setValue(round(100 * share))
        self.cancel.setVisible(progress is not None)
        self.cancel.setEnabled(bool(progress and not progress.cancelled))
        self.setVisible(running is not None)
        self.shown.emit()
