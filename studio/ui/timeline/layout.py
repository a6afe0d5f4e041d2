"""Where the rows of a chart lie."""

from collections.abc import Container
from dataclasses import dataclass, replace

from studio.ui.text import width_of
from studio.ui.timeline.chart import Chart, Row, RowKind

RULER_HEIGHT = 22
CAPTION_WIDTH = 66
DEVICE_PADDING = 3
_ROW_HEIGHTS = {
    RowKind.PARTITIONS: 15,
    RowKind.LAYERS: 15,
    RowKind.OPS: 14,
    RowKind.COMMUNICATION: 12,
    RowKind.HOST: 12,
}
_LEAST_RANK_HEIGHT = 34
"""Room for a rank's name, and a line below it."""
_RANK_NAME_WIDTH, _STREAM_NAME_WIDTH = 70, 84
_MEMORY_HEIGHT = 26
_MOST_STRETCH, _MOST_STRETCH_OF_ONE_RANK = 1.8, 3.6


@dataclass(frozen=True)
class Strip:
    row: Row
    top: int
    height: int


@dataclass(frozen=True)
class Band:
    """A device's rows. Heights count from the top of the first band."""

    device: int
    top: int
    height: int
    strips: tuple[Strip, ...]
    memory_height: int = 0
    """Of the memory track below the strips, or 0."""

    @property
    def memory_top(self) -> int:
        return self.strips[-1].top + self.strips[-1].height


@dataclass(frozen=True)
class Layout:
    bands: tuple[Band, ...]
    gutter: int
    caption_width: int = CAPTION_WIDTH

    @property
    def shows_memory(self) -> bool:
        return any(band.memory_height for band in self.bands)

    @property
    def height(self) -> int:
        return self.bands[-1].top + self.bands[-1].height

    def of_devices(self, devices: Container[int]) -> list[Band]:
        return [band for band in self.bands if band.device in devices]

    def strip_of(self, device: int, stream: str) -> Strip | None:
        strips = (strip for band in self.of_devices([device]) for strip in band.strips[::-1])
        return next((strip for strip in strips if strip.row.caption == stream), None)

    def place_of(self, device: int, stream: str) -> tuple[int, int]:
        """The top and height of a stream's row; of its device if it has none; else no height, where it would be."""
        shown = self.strip_of(device, stream) or next(iter(self.of_devices([device])), None)
        if shown:
            return shown.top, shown.height
        return next((band.top for band in self.bands if band.device > device), self.height), 0

    def refilled(self, chart: Chart) -> "Layout":
        """Another chart's rows in these bands, so that no device moves."""
        return replace(self, bands=tuple(_refilled(band, chart) for band in self.bands if band.device in chart.devices))

    def at(self, y: float) -> tuple[Band | None, Strip | None]:
        band = next((band for band in self.bands if band.top <= y < band.top + band.height), None)
        strips = band.strips if band else ()
        return band, next((strip for strip in strips if strip.top <= y < strip.top + strip.height), None)


def lay_out(chart: Chart, room: float, memory: bool | None = None, hosts: bool = False) -> Layout:
    """Rows grow to use the height there is, within reason. Unless told, only a training step shows its `memory`."""
    tracks = chart.memory if (chart.result.is_training if memory is None else memory) else {}
    shown = {device: rows if hosts else _without_hosts(rows) for device, rows in chart.devices.items()}
    padding = 2 * DEVICE_PADDING * len(chart.devices)
    natural = sum(_ROW_HEIGHTS[row.kind] for rows in shown.values() for row in rows)
    natural += _MEMORY_HEIGHT * len(tracks)
    most = _MOST_STRETCH_OF_ONE_RANK if chart.ranks or chart.trace else _MOST_STRETCH
    stretch = min(max((room - padding) / natural, 1.0), most)
    bands, y = [], 0
    for device, rows in shown.items():
        top, strips = y, []
        y += DEVICE_PADDING
        for row in rows:
            own = min(stretch, _MOST_STRETCH) if row.kind in (RowKind.PARTITIONS, RowKind.LAYERS) else stretch
            strips.append(Strip(row, y, int(_ROW_HEIGHTS[row.kind] * own)))
            y += strips[-1].height
        track = int(_MEMORY_HEIGHT * stretch) if device in tracks else 0
        y += track + DEVICE_PADDING
        if chart.trace:
            y = max(y, top + _LEAST_RANK_HEIGHT)
        bands.append(Band(device, top, y - top, tuple(strips), track))
    if chart.trace:
        return Layout(tuple(bands), _RANK_NAME_WIDTH + _STREAM_NAME_WIDTH + 18, _STREAM_NAME_WIDTH)
    names = max(width_of(device.name, 12, True) for device in chart.result.project.cluster.devices)
    return Layout(tuple(bands), int(min(max(names, 96 if chart.ranks else 76), 170)) + CAPTION_WIDTH + 18)


def _refilled(band: Band, chart: Chart) -> Band:
    rows, top = chart.devices[band.device], band.strips[0].top
    heights = [strip.height for strip in band.strips]
    if [row.caption for row in rows] != [strip.row.caption for strip in band.strips]:
        stretch = min(sum(heights) / sum(_ROW_HEIGHTS[row.kind] for row in rows), _MOST_STRETCH)
        heights = [int(_ROW_HEIGHTS[row.kind] * stretch) for row in rows]
    strips = tuple(Strip(row, top + sum(heights[:at]), heights[at]) for at, row in enumerate(rows))
    return replace(band, strips=strips, memory_height=band.memory_height * (band.device in chart.memory))


def _without_hosts(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    """Unless there is nothing else."""
    return tuple(row for row in rows if row.kind is not RowKind.HOST) or rows
