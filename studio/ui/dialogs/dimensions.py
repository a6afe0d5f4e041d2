"""Asks for the values of a model's symbolic dimensions."""

from collections.abc import Mapping

from PySide6.QtWidgets import QDialog, QFormLayout, QWidget

from studio.model.source import Source
from studio.ui.fields import count_box, ok_cancel
from studio.ui.text import plain_label
from studio.workflow.sizing import MAX_DIM


class DimensionsDialog(QDialog):
    def __init__(self, parent: QWidget, source: Source, known: Mapping[str, int]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Dimensions")
        self.setMinimumWidth(340)
        self.boxes = {name: count_box(MAX_DIM, known.get(name, 1)) for name in source.dims}
        form = QFormLayout(self)
        form.addRow(
            plain_label(f"'{source.name}' leaves these sizes open. You can change them later in Settings.", wrap=True)
        )
        for name, box in self.boxes.items():
            form.addRow(plain_label(name), box)
        form.addRow(ok_cancel(self, "Open"))
        first = next(iter(self.boxes.values()))
        first.setFocus()
        first.selectAll()

    def dims(self) -> dict[str, int]:
        return {name: box.value() for name, box in self.boxes.items()}
