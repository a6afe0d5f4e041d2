"""Adding devices, removing ones that hold partitions, and choosing the ops that a device supports."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QPushButton, QSpinBox, QWidget

from studio.formats.presets import preset_device, preset_names
from studio.model.cluster import Device
from studio.model.errors import counted, listing
from studio.model.graph import Graph
from studio.model.units import BANDWIDTH, COMPUTE, SIZE
from studio.ui import theme
from studio.ui.dialogs.form import FormDialog
from studio.ui.dialogs.ticks import TickList
from studio.ui.fields import choice_box, count_box
from studio.ui.text import plain_label

MOST_ADDED = 256

Support = tuple[frozenset[str], frozenset[str]]
"""A device's `supported` and `unsupported`."""


class AddDevicesDialog(FormDialog[tuple[Device, int]]):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent, "Add devices", ok="Add")
        self.preset, self.count = choice_box({name: name for name in preset_names()}), count_box(MOST_ADDED)
        self.efficiency = QSpinBox(minimum=1, maximum=100, suffix="% of the peak rates")
        self._figures = plain_label(color=theme.now().muted)
        self.form.addRow("Preset", self.preset)
        self.form.addRow("", self._figures)
        self.form.addRow("Efficiency", self.efficiency)
        self.form.addRow("How many", self.count)
        self.preset.currentIndexChanged.connect(self._describe)
        self._describe()

    def answer(self) -> tuple[Device, int]:
        device = preset_device(self.preset.currentData())
        return replace(
            device, speed=replace(device.speed, efficiency=self.efficiency.value() / 100)
        ), self.count.value()

    def _describe(self) -> None:
        device = preset_device(self.preset.currentData())
        rates = ", ".join(f"{COMPUTE.format(rate)} {dtype}" for dtype, rate in device.speed.compute)
        memory = f"{SIZE.format(device.memory)} at {BANDWIDTH.format(device.speed.dram_bandwidth)}"
        self._figures.setText(f"{device.backend}, {memory}\n{rates}")
        self.efficiency.setValue(round(device.speed.efficiency * 100))


class HeirDialog(FormDialog[int]):
    """Answers with the ID of the device that takes the partitions over."""

    def __init__(
        self, parent: QWidget, going: Sequence[Device], stranded: Sequence[str], staying: Sequence[Device]
    ) -> None:
        intro = f"Removing {listing(device.name for device in going)} leaves {listing(stranded)} with no device."
        super().__init__(parent, "Remove devices", intro, "Move and Remove")
        self.heir = choice_box({device.id: f"{device.name} ({device.backend})" for device in staying})
        self.form.addRow("Move to", self.heir)

    def answer(self) -> int:
        return int(self.heir.currentData())


class SupportDialog(FormDialog[Support]):
    def __init__(self, parent: QWidget, graph: Graph, devices: Sequence[Device]) -> None:
        super().__init__(
            parent, "Supported ops", f"Tick the kinds of op that {listing(each.name for each in devices)} can run."
        )
        device, counts = devices[0], Counter(graph.kinds.codes[~graph.constant].tolist())
        present = {graph.kinds.names[code]: count for code, count in counts.items()}
        self._kinds = sorted({*present, *device.supported, *device.unsupported})
        titles = {
            kind: f"{kind}  ({counted(present[kind], 'op') if kind in present else 'not in this graph'})"
            for kind in self._kinds
        }
        self.kinds = TickList(titles, set(filter(device.supports, self._kinds)))
        self.kinds.setMinimumHeight(260)
        self.others = QCheckBox("And every kind that is not listed")
        self.others.setChecked(not device.supported)
        row = QHBoxLayout()
        row.addWidget(self.others, stretch=1)
        for title, wanted in (("All", self._kinds), ("None", [])):
            button = QPushButton(title, autoDefault=False)
            button.clicked.connect(lambda _=False, wanted=wanted: self.kinds.tick(wanted))
            row.addWidget(button)
        self.form.addRow(self.kinds)
        self.form.addRow(row)

    def answer(self) -> Support:
        ticked = frozenset(self.kinds.ticked())
        if self.others.isChecked() or not ticked:  # An empty list of supported kinds would mean all of them.
            return frozenset(), frozenset(self._kinds) - ticked
        return ticked, frozenset()
