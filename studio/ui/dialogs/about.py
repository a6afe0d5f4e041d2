"""The Help menu's dialogs."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QHBoxLayout, QLabel, QMessageBox, QWidget

from studio import __version__
from studio.ui.dialogs.asking import ask
from studio.ui.text import facts_html

_GESTURES = [
    ("Click", "Select an op, a layer, a partition or a device"),
    ("Ctrl+click", "Add to the selection, or take from it"),
    ("Drag onto a device", "Move just the selection; partitions split as needed"),
    ("Drag onto a partition", "Join it, with what must come along"),
    ("… holding Shift", "Join it alone, valid or not"),
    ("Drag onto empty space", "Make a new partition"),
    ("Drag a task along its row", "Change the launch order, within its dependencies"),
    ("Esc", "Cancel the drag"),
    ("Drag from empty space", "Select an area (timeline), or pan (graph)"),
    ("Ctrl+wheel, W, S", "Zoom"),
    ("Shift+drag, A, D", "Pan the timeline"),
    ("Double-click", "Zoom to a bar, or fold a card; on empty space, fit"),
]


def show_shortcuts(parent: QWidget, shortcuts: list[tuple[str, str]]) -> None:
    dialog = QDialog(parent)
    dialog.setWindowTitle("Keys and gestures")
    row = QHBoxLayout(dialog)
    row.setSpacing(30)
    half = (len(shortcuts) + 1) // 2
    for title, entries in (("Gestures", _GESTURES), ("Keys", shortcuts[:half]), ("More keys", shortcuts[half:])):
        label = QLabel(facts_html(title, entries))
        row.addWidget(label)
        label.setAlignment(Qt.AlignmentFlag.AlignTop)
    ask(dialog, lambda: None)


def show_about(parent: QWidget) -> None:
    text = f"Partition Studio {__version__}\n\nWhere ops run, after Glow, and when, after Lancet."
    ask(QMessageBox(QMessageBox.Icon.NoIcon, "About", text, QMessageBox.StandardButton.Ok, parent), lambda: None)
