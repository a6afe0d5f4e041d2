"""The Trace tab: a row of controls above the ranks, the kernels and the what-ifs."""

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QVBoxLayout, QWidget

from studio.ui.document import Document
from studio.ui.timeline.view import TimelineView
from studio.ui.trace.kernels import KernelTable
from studio.ui.trace.overview import Overview
from studio.ui.trace.what_ifs import WhatIfs

RANKS_WIDTH = 410


class TracePanel(QWidget):
    def __init__(self, document: Document, timeline: TimelineView) -> None:
        super().__init__()
        self._document = document
        self.overview, self.kernels = Overview(document, timeline), KernelTable(document)
        self.what_ifs = WhatIfs(document)
        self.overview.ranks.setFixedWidth(RANKS_WIDTH)
        self.what_ifs.listed.setFixedWidth(RANKS_WIDTH)
        column, controls, tables = QVBoxLayout(self), QHBoxLayout(), QHBoxLayout()
        column.setContentsMargins(6, 5, 2, 2)
        column.addLayout(controls)
        column.addLayout(tables, 1)
        controls.addWidget(self.overview)
        controls.addSpacing(18)
        controls.addWidget(self.what_ifs, 1)
        left = QVBoxLayout()
        tables.addLayout(left)
        left.addWidget(self.overview.ranks)
        left.addWidget(self.what_ifs.listed)
        tables.addWidget(self.kernels)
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
