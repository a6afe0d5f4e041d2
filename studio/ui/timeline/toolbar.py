"""The row of controls above the lanes."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QHBoxLayout, QToolButton, QWidget

from studio.ui import theme

HEIGHT = 28


class Toolbar(QWidget):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._buttons = QHBoxLayout()
        row = QHBoxLayout(self)
        row.setContentsMargins(4, 2, 4, 2)
        row.setSpacing(2)
        row.addLayout(self._buttons)
        row.addStretch()

    def add_action(self, action: QAction) -> QToolButton:
        button = QToolButton(autoRaise=True, focusPolicy=Qt.FocusPolicy.TabFocus)
        button.setFont(theme.font(11))
        button.setDefaultAction(action)
        self._buttons.addWidget(button)
        return button
