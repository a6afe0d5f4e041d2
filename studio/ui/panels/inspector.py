"""The facts about the selection, or about the model when nothing is selected."""

from PySide6.QtGui import QShowEvent, QTextOption
from PySide6.QtWidgets import QFrame, QTextBrowser

from studio.ui import facts
from studio.ui.document import Document
from studio.ui.text import facts_html


class Inspector(QTextBrowser):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
        self.setAccessibleName("Inspector")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.document().setDocumentMargin(8)
        document.selection_changed.connect(self._refresh)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self) -> None:
        if self._document.result and self.isVisible():
            self.setHtml(facts_html(*facts.of_selection(self._document.result, self._document.selection)))
