"""Choosing a folder."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QWidget

from studio.ui.dialogs.asking import ask


def folder_to_use(parent: QWidget, title: str, start: Path, chosen: Callable[[Path], None]) -> None:
    dialog = QFileDialog(parent, title, str(start))
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    ask(dialog, lambda: chosen(Path(dialog.selectedFiles()[0])))
