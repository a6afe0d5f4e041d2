"""The fields of the export dialog."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QComboBox, QFormLayout, QHBoxLayout, QListWidget, QListWidgetItem, QWidget

from studio.model.errors import InputError, at
from studio.model.options import options_of
from studio.ui import theme
from studio.ui.fields import choice_box, select_choice
from studio.ui.forms import add_field, enable_row
from studio.ui.images.subject import Kind
from studio.ui.text import tooltip
from studio.workflow.image_options import PRESETS, ImageOptions, ImageSize

WHOLE, VISIBLE, SELECTED = "whole", "visible", "selected"
_KINDS = {"timeline": "Timeline", "graph": "Graph", "comparison": "Comparison"}
_RANGES = {WHOLE: "The whole time", VISIBLE: "What is in view", SELECTED: "The selection"}
_SIZES = {
    "Automatic": None,
    "Paper column (3.3 in)": PRESETS["column"],
    "Text width (6.75 in)": PRESETS["text"],
    "Slide (16:9)": PRESETS["slide"],
    "85 mm": ImageSize(85, None, "mm"),
    "1920 x 1080 px": ImageSize(1920, 1080),
}
_OPTIONS = options_of(ImageOptions)


@dataclass(frozen=True)
class Choices:
    kind: Kind = "timeline"
    range: str = WHOLE
    options: ImageOptions = field(default_factory=ImageOptions)
    """Without the range, which follows the view."""


class TickList(QListWidget):
    """The first tick stands for the `usual` ones among those that follow."""

    ticked = Signal()

    def __init__(self, first: str, usual: Mapping[str, bool], chosen: tuple[str, ...] | None) -> None:
        super().__init__()
        self.setFont(theme.font(11))
        self.setAccessibleName(first)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._first, self._usual = QListWidgetItem(first, self), usual
        self.ticks = {name: QListWidgetItem(name, self) for name in usual}
        kept = [name for name in chosen or () if name in self.ticks]
        for name, item in self.ticks.items():
            item.setCheckState(_state(name in kept if kept else usual[name]))
        self._first.setCheckState(_state(not kept))
        self.setMinimumSize(110, 100)
        self.itemChanged.connect(self._follow)

    @property
    def chosen(self) -> tuple[str, ...] | None:
        names = tuple(name for name, item in self.ticks.items() if item.checkState() == Qt.CheckState.Checked)
        return None if self._first.checkState() == Qt.CheckState.Checked else names

    def _follow(self, changed: QListWidgetItem) -> None:
        self.blockSignals(True)
        if changed is self._first:
            for name, item in self.ticks.items():
                item.setCheckState(changed.checkState() if self._usual[name] else Qt.CheckState.Unchecked)
        else:
            self._first.setCheckState(Qt.CheckState.Unchecked)
        self.blockSignals(False)
        self.ticked.emit()


def _state(is_ticked: bool) -> Qt.CheckState:
    return Qt.CheckState.Checked if is_ticked else Qt.CheckState.Unchecked


class ImageForm(QWidget):
    edited = Signal()

    def __init__(
        self,
        choices: Choices,
        ranges: Mapping[Kind, Iterable[str]],
        lanes: Mapping[str, bool],
        rows: Mapping[str, bool],
    ) -> None:
        """`ranges` has the kinds that there are, each with the ranges that it can show."""
        super().__init__()
        self._ranges, options = ranges, choices.options
        self._form = form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        self.kind, self.range = choice_box({kind: _KINDS[kind] for kind in ranges}), choice_box({})
        select_choice(self.kind, choices.kind if choices.kind in ranges else "timeline")
        self.lanes, self.rows = (
            TickList("Usual lanes", lanes, options.lanes),
            TickList("Usual rows", rows, options.rows),
        )
        self.extent = QComboBox(editable=True)
        self.extent.setToolTip(tooltip(_OPTIONS["size"].meaning))
        self.extent.setInsertPolicy(QComboBox.InsertPolicy.NoInsert)
        self.extent.addItems(list(_SIZES))
        titles = (title for title, size in _SIZES.items() if size == options.size)
        self.extent.setCurrentText(next(titles, str(options.size)))
        lists = QHBoxLayout()
        lists.addWidget(self.lanes)
        lists.addWidget(self.rows)
        form.addRow("&Image of", self.kind)
        form.addRow("&Range", self.range)
        form.addRow(lists)
        form.addRow("Si&ze", self.extent)
        names = ("dpi", "text", "theme", "title", "figures", "legend", "by_device")
        self.fields = {name: add_field(form, _OPTIONS[name], getattr(options, name)) for name in names}
        self._offer(choices.range)
        self.kind.currentIndexChanged.connect(lambda: self._offer(self.range.currentData()))
        signals = (self.kind.currentIndexChanged, self.range.activated, self.extent.currentTextChanged)
        for signal in (*signals, self.lanes.ticked, self.rows.ticked, *(each.edited for each in self.fields.values())):
            signal.connect(lambda *_: self.edited.emit())

    def choices(self) -> Choices:
        kind, text = self.kind.currentData(), self.extent.currentText().strip()
        lanes, rows = self.lanes.chosen, self.rows.chosen
        if (lanes == () and kind != "graph") or (rows == () and kind == "timeline"):
            raise InputError(f"tick at least one {'lane' if lanes == () else 'row'}.")
        with at("Size"):
            size = _SIZES.get(text) if text in _SIZES or not text else _OPTIONS["size"].parse(text)
            values = {name: each.read() for name, each in self.fields.items()}
            options = ImageOptions(size, lanes=lanes or None, rows=rows or None, **values)
        return Choices(kind, self.range.currentData() or WHOLE, options)

    def _offer(self, wanted: str) -> None:
        kind = self.kind.currentData()
        self.range.clear()
        for name in self._ranges[kind]:
            self.range.addItem(_RANGES[name], name)
        self.range.setCurrentIndex(max(self.range.findData(wanted), 0))
        for widget in (self.range, self.lanes):
            widget.setEnabled(kind != "graph")
        self.rows.setEnabled(kind == "timeline")
        enable_row(self._form, self.fields["legend"], kind != "graph")
        enable_row(self._form, self.fields["by_device"], kind == "comparison")
