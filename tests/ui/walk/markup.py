"""Finding the places where `MARKUP` would not be shown letter for letter."""

from html import escape

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtGui import Qt as GuiQt
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QLabel, QTextEdit, QToolTip, QWidget

from tests.ui.walk.subjects import MARKUP

_TAG, _MNEMONIC = MARKUP[:4], MARKUP[3:6]


def _is_garbled(text, kind=Qt.TextFormat.AutoText):
    is_rich = kind == Qt.TextFormat.RichText or (kind == Qt.TextFormat.AutoText and GuiQt.mightBeRichText(text))
    return _TAG in text if is_rich else escape(_TAG) in text


def misshown(window):
    """Each text in sight that Qt would take for markup, or that is escaped once too often."""
    widgets = [each for each in window.findChildren(QWidget) if each.isVisible()]
    tips, found = [QToolTip.text()], []
    for widget in widgets:
        tips.append(widget.toolTip())
        if isinstance(widget, QLabel):
            text = widget.text()
            found += [text] * (_is_garbled(text, widget.textFormat()) or bool(widget.buddy() and _MNEMONIC in text))
        elif isinstance(widget, QAbstractButton) and _MNEMONIC in widget.text():
            found.append(widget.text())
        elif isinstance(widget, QTextEdit) and "line-through" in widget.toHtml():
            found.append(widget.toPlainText())
        elif isinstance(widget, QAbstractItemView):
            tips += [tip for row in cells(widget.model(), Qt.ItemDataRole.ToolTipRole, 3) for tip in row if tip]
    found += [text for action in window.findChildren(QAction) if _MNEMONIC in (text := action.text())]
    return found + [tip for tip in tips if _is_garbled(tip)]


def cells(model, role=Qt.ItemDataRole.DisplayRole, most=200):
    """The top rows of any kind of model."""
    rows = []
    while len(rows) < most and model.hasIndex(len(rows), 0):
        columns = (column for column in range(24) if model.hasIndex(len(rows), column))
        rows.append([model.index(len(rows), column).data(role) for column in columns])
    return rows
