"""Showing a dialog, and the standard ones."""

from collections.abc import Callable, Mapping
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QMessageBox, QWidget


def ask(dialog: QDialog, accepted: Callable[[], None]) -> None:
    dialog.accepted.connect(accepted)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()


def choose(parent: QWidget, title: str, question: str, answers: Mapping[str, Callable[[], None]]) -> None:
    """A button for each answer, the first being the default, and Cancel."""
    box = QMessageBox(QMessageBox.Icon.Question, title, question, QMessageBox.StandardButton.Cancel, parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    buttons = {box.addButton(text, QMessageBox.ButtonRole.AcceptRole): answer for text, answer in answers.items()}
    box.setDefaultButton(next(iter(buttons)))
    for button, answer in buttons.items():
        button.clicked.connect(lambda _=False, answer=answer: answer())
    box.finished.connect(box.deleteLater)
    box.open()


def files_to_open(parent: QWidget, title: str, folder: Path, chosen: Callable[[list[str]], None]) -> None:
    dialog = QFileDialog(parent, title, str(folder))
    dialog.setFileMode(QFileDialog.FileMode.ExistingFiles)
    ask(dialog, lambda: chosen(dialog.selectedFiles()))


def file_to_write(
    parent: QWidget, title: str, proposal: Path, kinds: Mapping[str, str], chosen: Callable[[Path], None]
) -> None:
    """`kinds` are titles by suffix. A name that has none of the suffixes gets that of the chosen kind."""
    filters = {f"{kind} (*{suffix})": suffix for suffix, kind in kinds.items()}
    dialog = QFileDialog(parent, title, str(proposal.parent))
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setNameFilters(list(filters))
    dialog.selectFile(proposal.name + next(iter(kinds)))

    def accepted() -> None:
        path = Path(dialog.selectedFiles()[0])
        if path.name.lower().removesuffix(".gz").endswith(tuple(kinds)):
            chosen(path)
            return
        suffix = filters[dialog.selectedNameFilter()]
        stem = path.name.removesuffix(path.suffix) if path.suffix and suffix.endswith(path.suffix) else path.name
        named = path.with_name(stem + suffix)
        if named.exists():  # The file dialog asked about another name.
            choose(parent, title, f"{named.name} already exists.", {"Replace": lambda: chosen(named)})
        else:
            chosen(named)

    ask(dialog, accepted)
