"""One lane for each device, as a part of a picture: for a comparison, and for a timeline that has little room."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from studio.ui import theme
from studio.ui.compare.lanes import RULER_HEIGHT, Side, lay_out
from studio.ui.compare.painter import ComparisonPainter
from studio.ui.images.framing import NARROW, Block
from studio.ui.images.page import density_for
from studio.ui.timeline import layout, legend
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.scale import TimeScale
from studio.ui.timeline.span import Span
from studio.workflow.image_options import ImageOptions


def lane_names(chart: Chart) -> dict[int, str]:
    return {device: chart.name_of(device) for device in chart.devices}


def lanes_block(sides: tuple[Side, ...], options: ImageOptions, width: float, room: float | None) -> Block:
    names = [lane_names(side.chart) for side in sides]
    options.check_lanes([name for each in names for name in each.values()])
    chosen = [options.chosen_lanes(each) for each in names]
    count = sum(map(len, chosen))
    usual = count * (20 if width < NARROW else 28) + 20 * len(sides) * (1 if count > 2 else 2)
    lanes = lay_out(sides, usual if room is None else room - RULER_HEIGHT, options.by_device, chosen)
    start, end = options.span(Span.whole(lanes.end_us).end)

    def paint(painter: QPainter, box: QRectF) -> None:
        scale = TimeScale(start, end, box.left() + lanes.gutter, box.width() - lanes.gutter)
        rows = [row for lane in lanes.lanes for row in lane.side.chart.devices[lane.device]]
        ComparisonPainter(painter, lanes, scale, box, density=density_for(painter, rows, scale.width)).paint()

    return Block(RULER_HEIGHT + lanes.height, paint)


def lanes_legend(sides: tuple[Side, ...]) -> list[legend.Entry]:
    """Without headings, and without the marks that only the full timeline has."""
    marks, found = (theme.now().exposed, theme.now().pinned), {}
    for side in sides:
        for name, color in legend.entries(side.chart, layout.lay_out(side.chart, 0, memory=False)):
            if (color and color not in marks) or name.startswith("("):
                found[name, color.rgb() if color else 0] = (name, color)
    return list(found.values())
