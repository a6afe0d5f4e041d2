"""A message across the top for what went wrong. It blocks nothing, and goes at the next edit."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton

from studio.ui import theme
from studio.ui.text import plain_label

MAX_LENGTH = 900


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.label = plain_label(color=theme.INK, wrap=True)
        self.label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.label.setMinimumWidth(200)
        dismiss = QToolButton(autoRaise=True)
        dismiss.setText("Dismiss")
        dismiss.clicked.connect(self.hide)
        row = QHBoxLayout(self)
        row.setContentsMargins(10, 4, 4, 4)
        row.addWidget(self.label, stretch=1)
        row.addWidget(dismiss, alignment=Qt.AlignmentFlag.AlignTop)
        self.setObjectName("banner")
        background = theme.mixed(theme.BAD, theme.PAPER, 0.88).name()
        self.setStyleSheet(f"#banner {{ background: {background}; border: 1px solid {theme.BAD.name()} }}")
        self.hide()

    def tell(self, message: str) -> None:
        half = MAX_LENGTH // 2
        self.label.setText(message if len(message) <= MAX_LENGTH else f"{message[:half]} … {message[-half:]}")
        self.show()
