"""The timeline as a picture."""

from dataclasses import replace

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from studio.model.errors import InputError
from studio.ui import theme
from studio.ui.compare.lanes import Side
from studio.ui.explain.marks import Marks
from studio.ui.images import framing
from studio.ui.images.framing import NARROW, Block
from studio.ui.images.lanes import lane_names, lanes_block, lanes_legend
from studio.ui.images.page import density_for, fitted
from studio.ui.images.picture import Picture
from studio.ui.timeline import layout, legend
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.painter import TimelinePainter
from studio.ui.timeline.scale import TimeScale
from studio.ui.timeline.span import Span
from studio.ui.timeline.state import TimelineState
from studio.ui.trace import wording
from studio.workflow.comparison.figures import figures_of
from studio.workflow.image_options import ImageOptions

_USUAL_ROOM = 420
_WITH_RECORDING = " below its recording"
"""A single lane has no room for it."""


def timeline_picture(chart: Chart, options: ImageOptions, state: TimelineState, marks: Marks) -> Picture:
    """The options come before the view's `state`.

    A narrow one has one lane for each device, unless rows are chosen or the path or the waits are marked.
    """
    result, title = chart.result, framing.model_title(chart.result)
    figures = [f"{figure.title} {figure.text(result)}" for figure in figures_of(result)]
    if chart.trace:
        title, figures = f"{title}: {wording.subject(chart.trace)}", wording.caption(chart.trace)
    memory, hosts, lanes = state.memory, state.hosts, replace(state.lanes, filter="") if options.lanes else state.lanes
    if options.rows:
        memory, hosts, lanes = "memory" in options.rows, "host" in options.rows, lanes.with_all_folded(False)
    shown = _narrowed(chart, options)
    admitted = layout.lay_out(shown, _USUAL_ROOM, memory, hosts, lanes)
    if not admitted.bands:
        raise InputError("the timeline's filter leaves no lane; clear it, or choose lanes here.")

    def make(width: int, height: float | None) -> Picture:
        is_compact = width < NARROW and not (options.rows or marks.path or marks.waits)
        sides = (Side("", replace(shown, devices={device: shown.devices[device] for device in admitted.band_of})),)
        above = [framing.title_block(title.removesuffix(_WITH_RECORDING * is_compact), width)] if options.title else []
        above += [framing.text_block(figures, " · ", width, theme.now().muted)] if options.figures else []
        above += framing.verdict_blocks(result, width)
        key = lanes_legend(sides) if is_compact else legend.entries(shown, admitted)
        key = [("critical path", theme.now().accent), *key] if marks.path else key
        below = [framing.legend_block(key, width)] if options.legend else []
        room = height and height - framing.height_of([*above, *below], width)
        if is_compact:
            return framing.stacked(title, width, [*above, lanes_block(sides, options, width, room), *below])
        usual = _USUAL_ROOM * min(width / 1400, 1.0)
        rows = layout.lay_out(shown, usual if room is None else room - layout.RULER_HEIGHT, memory, hosts, lanes)
        return framing.stacked(title, width, [*above, _rows_block(shown, rows, options, marks), *below])

    return fitted(make, options)


def _narrowed(chart: Chart, options: ImageOptions) -> Chart:
    """With the chosen lanes and rows alone."""
    names = lane_names(chart)
    options.check_lanes(list(names.values()))
    chosen = options.chosen_lanes(names)
    devices = {
        device: kept
        for device, rows in chart.devices.items()
        if device in chosen
        and (kept := tuple(row for row in rows if not options.rows or row.kind.value in options.rows))
    }
    if not devices:
        kinds = dict.fromkeys(row.kind.value for device in chosen for row in chart.devices[device])
        raise InputError(f"that leaves no row of bars; these lanes have {', '.join(kinds)}.")
    return replace(
        chart,
        devices=devices,
        memory={device: track for device, track in chart.memory.items() if device in devices},
        exposed={device: chart.exposed[device] for device in devices},
        colors=frozenset(color for rows in devices.values() for row in rows for color in row.colors),
    )


def _rows_block(chart: Chart, rows: layout.Layout, options: ImageOptions, marks: Marks) -> Block:
    start, end = options.span(Span.whole(chart.end_us).end)

    def paint(painter: QPainter, box: QRectF) -> None:
        scale = TimeScale(start, end, box.left() + rows.gutter, max(box.width() - rows.gutter, 1))
        density = density_for(painter, (strip.row for band in rows.bands for strip in band.strips), scale.width)
        lanes = TimelinePainter(painter, chart, rows, scale, box, density=density)
        lanes.paint()
        painter.save()
        marks.paint_path_and_waits(lanes)
        marks.paint_arrows(lanes)
        painter.restore()

    return Block(layout.RULER_HEIGHT + rows.height, paint)
