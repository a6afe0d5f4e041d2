"""What only the screen needs: marks over the timeline, and a cached picture of it for hovering."""

from dataclasses import replace

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen, QPixmap

from studio.engine.edit.moves import OntoDevice, OntoPartition, Target
from studio.model.result import Result
from studio.model.units import TIME, rounded
from studio.ui.core.chart.chart import omission_text
from studio.ui.core.selection import Moment
from studio.ui.drag.reorder import Slot
from studio.ui.timeline.bars import visible_bars
from studio.ui.timeline.layout import RULER_HEIGHT, Track
from studio.ui.timeline.paint.painter import TimelinePainter
from studio.ui.widgets import theme
from studio.ui.widgets.text import draw_text, first_to_fit, width_of

_MOVE_ADVICE, _REORDER_ADVICE = "Drag a layer onto another device", "Drag a task along its row to reorder it"
_ADVICE = ("W/S zoom, A/D pan", "Drag along the ruler to measure")


def previous_end(lanes: TimelinePainter, makespan: float, words: str = "before the last edit") -> None:
    scale, top = lanes.scale, lanes.area.top() + RULER_HEIGHT
    if scale.start < makespan < scale.end and abs(makespan - lanes.chart.result.timeline.makespan) > scale.us_per_pixel:
        line = lanes.upright(makespan, top, lanes.area.bottom())
        lanes.painter.setPen(QPen(theme.now().muted, 1, Qt.PenStyle.DashLine))
        lanes.painter.drawLine(line)
        is_whole = not lanes.chart.result.omitted.time_us  # Or this is not the time of the step.
        _tag(lanes, words + f": {TIME.format(makespan)}" * is_whole, line.x1(), theme.now().muted)


def preview_notice(lanes: TimelinePainter, result: Result) -> None:
    """A frame around the lanes, and a badge in place of the ruler's caption."""
    painter, accent = lanes.painter, theme.now().accent
    painter.setPen(QPen(accent, 2))
    painter.setBrush(Qt.BrushStyle.NoBrush)
    painter.drawRect(lanes.area.adjusted(1, 1, -1, -1))
    badge = QRectF(lanes.area.left(), lanes.area.top(), lanes.layout.gutter - 4, RULER_HEIGHT - 1)
    painter.fillRect(badge, accent)
    figure = f"{rounded(result.served.tokens_per_s)} tokens/s" if result.served else TIME.format(result.makespan_us)
    draw_text(painter, badge, f"Preview: {figure}", theme.now().paper, 0.5, 12, True)


def hovered_bar(lanes: TimelinePainter, track: Track, bar: int) -> None:
    one = slice(bar, bar + 1)
    lanes.outline(
        track,
        visible_bars(track.row.start[one], track.row.end[one], lanes.scale, lanes.density),
        QPen(theme.now().accent, 1),
    )


def moment(lanes: TimelinePainter, chosen: Moment) -> None:
    lanes.painter.setPen(QPen(theme.now().accent, 1.5))
    for band in lanes.layout.of_devices([chosen.device]):
        if band.memory_height and lanes.scale.start <= chosen.time_us <= lanes.scale.end:
            box = lanes.band_box(band)
            lanes.painter.drawLine(lanes.upright(chosen.time_us, box.top(), box.bottom()))


def drop_target(lanes: TimelinePainter, target: Target | None) -> None:
    if isinstance(target, OntoDevice):
        for band in lanes.layout.of_devices([target.device]):
            _highlight(lanes.painter, lanes.band_box(band).adjusted(1, 1, -1, -1))
    elif isinstance(target, OntoPartition):
        _outline_partition(lanes.preview or lanes, lanes.chart.result.project.plan.partitions[target.partition].name)


def _outline_partition(lanes: TimelinePainter, name: str) -> None:
    """By name, since a preview may number the partitions otherwise."""
    result = lanes.chart.result
    position = next((at for at, each in enumerate(result.project.plan.partitions) if each.name == name), None)
    for band in lanes.layout.of_devices(() if position is None else result.placement.partitions[position].devices):
        track = band.tracks[0]  # The partitions, unless they are folded away or filtered out.
        bars = visible_bars(track.row.start, track.row.end, lanes.scale, lanes.density)
        partitions = result.placement.partition_of[result.timeline.tasks.op[track.row.first[bars.index]]]
        lanes.outline(track, bars.where(partitions == position), QPen(theme.now().accent, 3))


def launch_slot(lanes: TimelinePainter, track: Track, slot: Slot) -> None:
    """What the task cannot reach is veiled, and a caret shows where it would go."""
    scale, painter = lanes.scale, lanes.painter
    for start, end in ((scale.start, slot.earliest_us), (slot.latest_us, scale.end)):
        painter.fillRect(lanes.track_box(track, start, end), theme.translucent(theme.now().paper, 0.75))
    if (allowed := lanes.track_box(track, slot.earliest_us, slot.latest_us)).width():
        _highlight(painter, allowed)
    if slot.at_us is not None and scale.start <= slot.at_us <= scale.end:
        place = lanes.track_box(track, slot.at_us, slot.at_us)
        painter.fillRect(place.adjusted(-1.5, -4, 1.5, 4), theme.now().ink)
        for y in (place.top() - 6, place.bottom() + 4):
            painter.fillRect(QRectF(place.left() - 5, y, 10, 2), theme.now().ink)


def empty_space(lanes: TimelinePainter, box: QRectF, is_target: bool) -> None:
    """During a drag it takes the legend's place, so that it is always within reach."""
    if is_target:
        _highlight(lanes.painter, box.adjusted(1, 1, -1, -1))
    draw_text(lanes.painter, box, "Drop here for a new partition", theme.now().accent, 0.5)


def advice(lanes: TimelinePainter, box: QRectF) -> None:
    """Writes as many tips as fit."""
    chart = lanes.chart
    tips = _ADVICE if chart.trace else (_REORDER_ADVICE if len(chart.devices) == 1 else _MOVE_ADVICE, *_ADVICE)
    if text := first_to_fit(("  ·  ".join(tips[:count]) for count in range(len(tips), 0, -1)), box.width() - 24, 10):
        draw_text(lanes.painter, box.adjusted(0, 0, -8, 0), text, theme.now().muted, 1, 10)


def _tag(lanes: TimelinePainter, text: str, x: float, color: QColor) -> None:
    """Left of `x` if there is room. It goes on the ruler, in place of the labels there, unless that has a note."""
    painter, scale, width, paper = lanes.painter, lanes.scale, width_of(text, 10) + 6, theme.now().paper
    left = x - 2 - width
    box = QRectF(left if left >= scale.left else x + 2, lanes.area.top() + RULER_HEIGHT + 2, width, 13)
    if not omission_text(lanes.chart.result):
        box.translate(0, -19)
        for time_us, label in scale.ticks():
            mark = QRectF(int(scale.x(time_us)), lanes.area.top(), width_of(label) + 6, RULER_HEIGHT - 1)
            if mark.intersects(box):
                painter.fillRect(mark, paper)
    painter.fillRect(box, paper)
    draw_text(painter, box, text, color, 0.5, 10)


def _highlight(painter: QPainter, box: QRectF) -> None:
    if box.height() <= 0:
        return
    painter.setPen(QPen(theme.now().accent, 1.5))
    painter.setBrush(theme.translucent(theme.now().accent, 0.1))
    painter.drawRect(box)


class Backdrop:
    """A picture is kept only when it is wanted a second time: a pan or an edit would pay for the copy in vain."""

    def __init__(self) -> None:
        self._pixmap, self._is_kept = QPixmap(), False
        self._shown: TimelinePainter | None = None
        self._theme = theme.now()

    def draw(self, lanes: TimelinePainter) -> None:
        is_new = self._shown is None or self._theme is not theme.now() or not _same_picture(self._shown, lanes)
        if is_new:
            self._shown, self._theme, self._is_kept = lanes, theme.now(), False
        if is_new and lanes.density.is_integer():  # At other densities, the copy could lie a pixel off.
            lanes.painter.save()
            _paint(lanes)
            lanes.painter.restore()
            return
        if not self._is_kept:
            self._keep(lanes)
        lanes.painter.drawPixmap(QPointF(), self._pixmap)

    def _keep(self, lanes: TimelinePainter) -> None:
        size = (lanes.area.size() * lanes.density).toSize()
        if size != self._pixmap.size():
            self._pixmap = QPixmap(size)
        self._pixmap.setDevicePixelRatio(lanes.density)
        with QPainter(self._pixmap) as painter:
            _paint(replace(lanes, painter=painter))
        self._is_kept = True


def _paint(lanes: TimelinePainter) -> None:
    lanes.painter.fillRect(lanes.area.adjusted(0, 0, 1, 1), theme.now().paper)
    lanes.paint()


def _same_picture(one: TimelinePainter, other: TimelinePainter) -> bool:
    """Charts, layouts and marks are replaced, never changed, so identity tells."""
    is_same = (getattr(one, name) is getattr(other, name) for name in ("chart", "layout", "marks", "matches", "only"))
    is_equal = (getattr(one, name) == getattr(other, name) for name in ("scale", "area", "scroll", "density", "task"))
    return all(is_same) and all(is_equal)
