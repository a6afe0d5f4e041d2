"""The base of dialogs that are a form: bad input is named in place, and nothing typed is lost."""

from collections.abc import Callable
from typing import Generic, TypeVar

from PySide6.QtWidgets import QDialog, QFormLayout, QVBoxLayout, QWidget

from studio.model.errors import InputError
from studio.ui import theme
from studio.ui.dialogs.asking import ask
from studio.ui.fields import ok_cancel
from studio.ui.text import plain_label, sentence

Answer = TypeVar("Answer")


class FormDialog(QDialog, Generic[Answer]):
    def __init__(self, parent: QWidget, title: str, intro: str = "", ok: str = "OK") -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setMinimumWidth(400)
        self.form = QFormLayout()
        self.complaint = plain_label(color=theme.now().bad, wrap=True)
        column = QVBoxLayout(self)
        if intro:
            column.addWidget(plain_label(intro, wrap=True))
            column.addSpacing(4)
        column.addLayout(self.form)
        column.addWidget(self.complaint)
        self._column, self._ok = column, ok
        self.complaint.hide()

    def answer(self) -> Answer:
        """What the form says. An `InputError` keeps the dialog open."""
        raise NotImplementedError

    def ask(self, answered: Callable[[Answer], None]) -> None:
        """The buttons are added last, so that the focus starts in the first field."""
        self._column.addWidget(ok_cancel(self, self._ok))
        ask(self, lambda: answered(self.answer()))

    def accept(self) -> None:
        try:
            self.answer()
        except InputError as error:
            self.complaint.setText(sentence(str(error)))
            self.complaint.show()
        else:
            super().accept()
