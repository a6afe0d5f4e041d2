"""The Trace tab: the ranks, the kernels and the what-ifs, side by side."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QWidget

from studio.ui.document import Document
from studio.ui.timeline.view import TimelineView
from studio.ui.trace.kernels import KernelTable
from studio.ui.trace.overview import Overview
from studio.ui.trace.what_ifs import WhatIfs

OVERVIEW_WIDTH, WHAT_IF_WIDTH = 380, 260


class TracePanel(QWidget):
    def __init__(self, document: Document, timeline: TimelineView) -> None:
        super().__init__()
        self._document = document
        self.overview, self.kernels = Overview(document, timeline), KernelTable(document)
        self.what_ifs = WhatIfs(document)
        self.overview.setFixedWidth(OVERVIEW_WIDTH)
        self.what_ifs.setFixedWidth(WHAT_IF_WIDTH)
        row = QHBoxLayout(self)
        row.setContentsMargins(8, 6, 6, 6)
        row.setSpacing(10)
        row.addWidget(self.overview)
        row.addWidget(self.kernels, 1)
        row.addWidget(self.what_ifs)
        self.setFocusProxy(self.overview.step)
        self.hide()
        document.changed.connect(self._refresh)
        document.failed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if self.isVisible() and (findings := self._document.trace):
            for part in (self.overview, self.kernels, self.what_ifs):
                part.show_findings(findings)
