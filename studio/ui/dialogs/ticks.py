"""A list of names to tick."""

from collections.abc import Container, Mapping
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QListWidget, QListWidgetItem


class TickList(QListWidget):
    def __init__(self, titles: Mapping[Any, str], ticked: Container[Any]) -> None:
        super().__init__()
        self._values = list(titles)
        for value, title in titles.items():
            QListWidgetItem(title, self).setCheckState(_state(value in ticked))

    def ticked(self) -> list[Any]:
        return [value for row, value in enumerate(self._values) if self.item(row).checkState() == Qt.CheckState.Checked]

    def tick(self, wanted: Container[Any]) -> None:
        for row, value in enumerate(self._values):
            self.item(row).setCheckState(_state(value in wanted))


def _state(ticked: bool) -> Qt.CheckState:
    return Qt.CheckState.Checked if ticked else Qt.CheckState.Unchecked
