"""The head of a partition's card: its name, its devices, its time and how full it makes them."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPen

from studio.engine.edit.moves import OntoDevice, Target
from studio.engine.layout.nesting import CARD_HEAD
from studio.model.result import Result
from studio.model.units import SIZE, TIME
from studio.ui import theme
from studio.ui.dag.shades import draw_chevron
from studio.ui.facts import capacity_text
from studio.ui.text import LaterWriter, first_to_fit, width_of

TITLE = 21
GAUGE = 3


def device_box(result: Result, partition: int, card: QRectF) -> QRectF:
    """It stays near the name on a wide card, where the far corner may be out of sight."""
    width = min(width_of(_devices(result, partition, card), 10) + 12, card.width() * 0.55)
    return QRectF(min(card.right() - 4, card.left() + 420) - width, card.top() + 3, width, TITLE - 6)


def fullest_device(result: Result, partition: int) -> tuple[int, int]:
    """What is used of it, and its capacity."""
    used, devices = result.placement.memory_bytes, result.project.cluster.devices
    fullest = max(result.placement.partitions[partition].devices, key=lambda each: used[each] / devices[each].memory)
    return used[fullest], devices[fullest].memory


def paint_head(
    painter: QPainter,
    words: LaterWriter,
    result: Result,
    position: int,
    card: QRectF,
    time_us: float,
    is_open: bool | None,
    target: Target | None,
) -> None:
    """`is_open` is None for a partition with nothing in it."""
    colors, partition = theme.now(), result.project.plan.partitions[position]
    figures = result.placement.partitions[position]
    left, top, width = card.left(), card.top(), card.width()
    painter.fillRect(QRectF(left, top, width, TITLE), band := theme.partition_color(partition.color, 0.3))
    ink = theme.readable_on(band)
    if is_open is not None:
        draw_chevron(painter, left + 9, top + TITLE / 2, is_open, ink)
    chip = device_box(result, position, card)
    aimed_at = isinstance(target, OntoDevice) and figures.devices == (target.device,)
    painter.setPen(QPen(colors.accent, 2) if aimed_at else QPen(Qt.PenStyle.NoPen))
    painter.setBrush(colors.paper)
    painter.drawRoundedRect(chip, 7, 7)
    inside = chip.left() + 3, chip.top(), chip.width() - 6, chip.height()
    words.note(inside, _devices(result, position, card), colors.ink, 0.5, 10)
    name = partition.name + (f" ×{partition.replication}" if partition.replication > 1 else "")
    words.note((left + 17, top, chip.left() - left - 19, TITLE), name, ink, pixels=12, bold=True)

    line = left + 6, top + TITLE, (line_width := chip.right() - left - 7), CARD_HEAD - TITLE - GAUGE
    time, own = TIME.format(time_us), SIZE.format(figures.memory_bytes)
    words.note(line, time, colors.ink, bold=True)
    used, capacity = fullest_device(result, position)
    room = line_width - width_of(time, 11, True) - 5
    memory = first_to_fit((*(f"{own}{of}{capacity_text(capacity)}" for of in (" of ", " / ")), own), room, 10)
    words.note(line, memory or "", colors.bad if used > capacity else colors.muted, 1, 10)
    # Its share of its fullest device, with the other partitions there in grey.
    fill = colors.bad if used > capacity else theme.partition_color(partition.color)
    for size, color in ((capacity, colors.grid), (used, colors.border), (figures.memory_bytes, fill)):
        length = max(width * min(size / capacity, 1.0), 1.0 if size else 0.0)
        painter.fillRect(QRectF(left, top + CARD_HEAD - GAUGE, length, GAUGE), color)


def _devices(result: Result, partition: int, card: QRectF) -> str:
    names, count = result.device_names(partition), len(result.placement.partitions[partition].devices)
    return f"{count} devices" if count > 1 and width_of(names, 10) > min(card.width(), 420) / 2 - 12 else names
