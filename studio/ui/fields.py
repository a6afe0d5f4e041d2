"""Input fields that the panels and dialogs share."""

from collections.abc import Mapping
from typing import Any

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QComboBox, QDialog, QDialogButtonBox, QSpinBox

from studio.model.units import Measure


def count_box(most: int, value: int = 1, least: int = 1) -> QSpinBox:
    box = QSpinBox()
    box.setRange(least, most)
    box.setValue(value)
    box.setKeyboardTracking(False)  # Or typing 128 would ask for 1, 12 and 128.
    return box


def choice_box(titles: Mapping[Any, str]) -> QComboBox:
    box = QComboBox()
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.setMinimumContentsLength(8)
    for value, title in titles.items():
        box.addItem(title, value)
    return box


def select_choice(box: QComboBox, value: Any) -> None:
    if box.findData(value) < 0:
        box.addItem(str(value), value)
    box.setCurrentIndex(box.findData(value))


def ok_cancel(dialog: QDialog, ok: str = "OK") -> QDialogButtonBox:
    buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Ok | QDialogButtonBox.StandardButton.Cancel)
    buttons.button(QDialogButtonBox.StandardButton.Ok).setText(ok)
    for button in buttons.buttons():
        button.setIcon(QIcon())
    buttons.accepted.connect(dialog.accept)
    buttons.rejected.connect(dialog.reject)
    return buttons


def with_unit(text: str, measure: Measure, old: float) -> str:
    """A bare number typed over `60 GFLOP/s` means GFLOP/s too. One in exponent form stays in the base unit."""
    text = text.strip()
    is_bare = text[-1:].isdigit() and "e" not in text.lower()
    return f"{text} {measure.exact(old).split()[-1]}" if is_bare and " " in measure.exact(old) else text
