"""A message across the top for what went wrong, or is worth knowing. It blocks nothing, and goes at the next edit."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFrame, QHBoxLayout, QToolButton

from studio.ui import theme
from studio.ui.text import plain_label

MAX_LENGTH = 900


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.label = plain_label(color=theme.now().ink, wrap=True)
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
        self.is_error = False
        self.hide()

    def tell(self, error: str) -> None:
        self._show(error, is_error=True)

    def note(self, remark: str) -> None:
        self._show(remark, is_error=False)

    def _show(self, message: str, is_error: bool) -> None:
        self.is_error, color, half = is_error, theme.now().bad if is_error else theme.now().accent, MAX_LENGTH // 2
        background = theme.mixed(color, theme.now().paper, 0.88).name()
        self.setStyleSheet(f"#banner {{ background: {background}; border: 1px solid {color.name()} }}")
        self.label.setText(message if len(message) <= MAX_LENGTH else f"{message[:half]} … {message[-half:]}")
        self.show()
