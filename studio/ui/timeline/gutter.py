"""Draws the names and figures to the left of the lanes."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QColor

from studio.model.units import TIME
from studio.ui import theme
from studio.ui.text import LaterWriter
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.layout import DEVICE_PADDING, NAME_LEFT, PIN_WIDTH, Band

if TYPE_CHECKING:
    from studio.ui.timeline.painter import TimelinePainter

_NAME_HEIGHT, _LINE_HEIGHT = 16, 13


def name_line(band: Band) -> tuple[int, int]:
    """The top and the height of a device's name."""
    return (band.top, band.height - 1) if band.is_folded else (band.top + DEVICE_PADDING, _NAME_HEIGHT)


def paint_gutter(lanes: "TimelinePainter", bands: list[Band]) -> None:
    chart, colors, words = lanes.chart, theme.now(), LaterWriter()
    left, width = lanes.area.left() + NAME_LEFT, lanes.layout.caption_width
    captions = lanes.scale.left - width - 6
    for band in bands:
        (top, height), lines = name_line(band), _remarks(chart, band.device)
        top_y, room = lanes.y_of(top), captions - left
        name = chart.name_of(band.device)
        words.note((left, top_y, room - PIN_WIDTH, height), name, colors.ink, 0, 11 if band.is_folded else 12, True)
        if band.is_folded:
            if lines:
                words.note((captions, top_y, width, height), lines[0][0].removeprefix("load "), lines[-1][1], 1, 10)
            continue
        for number, (line, color) in enumerate(lines[: (band.height - DEVICE_PADDING - height + 1) // _LINE_HEIGHT]):
            words.note((left, top_y + height - 1 + _LINE_HEIGHT * number, room, _LINE_HEIGHT), line, color, 0, 10)
        for strip in band.strips:
            color = colors.ink if chart.trace and not strip.row.is_reference else colors.muted
            words.note((captions, lanes.y_of(strip.top), width, strip.height - 1), strip.row.caption, color, 1, 10)
    words.write(lanes.painter)


def _remarks(chart: Chart, device: int) -> list[tuple[str, QColor]]:
    """The lines below a device's name. Folded, it has the first, in the colour of the last."""
    result, colors = chart.result, theme.now()
    if chart.trace:
        return [("straggler", colors.warning)] if device == chart.trace.straggler else []
    load = result.devices[device].load_us
    lines = [(f"load {TIME.format(load)}" if load else "idle", colors.muted)]
    if chart.ranks:
        lines.append((f"one rank of {chart.ranks:,}", colors.muted))
    elif load and load == chart.bottleneck_us and len(result.devices) > 1:
        lines.append(("bottleneck", colors.warning))
    return lines
