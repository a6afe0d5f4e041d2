"""The facts about the selection, or about the model when nothing is selected."""

from PySide6.QtGui import QTextOption
from PySide6.QtWidgets import QFrame, QTextBrowser

from studio.ui import facts, theme
from studio.ui.document import Document
from studio.ui.panels.when_shown import WhenShown
from studio.ui.text import facts_html


class Inspector(QTextBrowser):
    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document, self._html = document, ""
        self.setAccessibleName("Inspector")
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        self.document().setDocumentMargin(8)
        WhenShown(self, self._refresh, document.selection_changed, theme.applied.changed)

    def _refresh(self) -> None:
        if self._document.result:
            html = facts_html(*facts.of_selection(self._document.result, self._document.selection))
            if html != self._html:  # Which also keeps the place in a long list through an edit.
                self._html = html
                self.setHtml(html)
