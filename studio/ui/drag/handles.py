"""The grips on the timeline by which the boundary between two stages is dragged."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QLineF, QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPen

from studio.engine.edit.boundaries import Boundary, Cut
from studio.model.arrays import Floats, Ints
from studio.model.graph import Phase
from studio.model.result import Result
from studio.ui import theme
from studio.ui.drag.dragging import Dragging
from studio.ui.selection import Selection
from studio.ui.text import tooltip
from studio.ui.timeline.gesture import Gesture, Hit, Hover
from studio.ui.timeline.layout import Strip
from studio.ui.timeline.painter import TimelinePainter
from studio.ui.timeline.rows import RowKind
from studio.ui.timeline.scale import TimeScale

if TYPE_CHECKING:
    from studio.ui.timeline.view import TimelineView

REACH_PIXELS = 4
NARROWEST_PIXELS = 20
"""A narrower pass has no grips, so that it can still be picked up whole."""
START_PIXELS = 2
MOST_TICKS = 200


@dataclass(frozen=True)
class Handle:
    earlier: int
    later: int
    stage: int
    """The one of the two whose pass it is on."""
    time_us: float


@dataclass(frozen=True, eq=False)
class _Passes:
    """The forward passes in a row of partition bars: one for each stage and microbatch."""

    stage: Ints
    start: Floats
    end: Floats

    @classmethod
    def of(cls, result: Result, strip: Strip) -> "_Passes":
        row, tasks = strip.row, result.timeline.tasks
        bars = np.flatnonzero(result.graph.phases[tasks.op[row.first]] == Phase.FORWARD)
        stage = result.placement.partition_of[tasks.op[row.first[bars]]]
        visit = tasks.microbatch[row.first[bars]] * len(result.placement.partitions) + stage
        if (visit[1:] > visit[:-1]).all():  # As usual, each pass is one bar.
            return cls(stage, row.start[bars], row.end[bars])
        first = np.unique(visit, return_index=True)[1]
        last = len(visit) - 1 - np.unique(visit[::-1], return_index=True)[1]
        return cls(stage[first], row.start[bars[first]], row.end[bars[last]])


class BoundaryHandles(Gesture):
    def __init__(self, view: "TimelineView", dragging: Dragging) -> None:
        self._view, self._dragging = view, dragging
        self._passes: dict[object, _Passes] = {}
        self._hovered: Handle | None = None
        self._pressed: tuple[Handle, Strip, float] | None = None
        self._stops: tuple[Strip, Floats] | None = None
        view.gestures.insert(0, self)
        view.layers.append(self.paint)
        view.document.changed.connect(self._passes.clear)

    def handles(self, strip: Strip) -> list[Handle]:
        """Those in sight, from the left."""
        snapshot, scale = self._view.document.snapshot, self._view.scale
        if snapshot is None or strip.row.kind is not RowKind.PARTITIONS or not snapshot.neighbours:
            return []
        if strip.row not in self._passes:
            self._passes[strip.row] = _Passes.of(snapshot.result, strip)
        passes = self._passes[strip.row]
        is_wide = passes.end - passes.start >= NARROWEST_PIXELS * scale.us_per_pixel
        shown = np.flatnonzero(is_wide & (passes.end >= scale.start) & (passes.start <= scale.end))
        before, after = {later: earlier for earlier, later in snapshot.neighbours}, dict(snapshot.neighbours)
        found = []
        for stage, start, end in zip(*(each[shown].tolist() for each in vars(passes).values()), strict=True):
            if stage in before and start >= scale.start:
                found.append(Handle(before[stage], stage, stage, start))
            if stage in after and end <= scale.end:
                found.append(Handle(stage, after[stage], stage, end))
        return sorted(found, key=lambda handle: handle.time_us)

    def hover(self, point: QPointF, hit: Hit) -> Hover | None:
        handle, result = self._at(point, hit), self._view.document.result
        if handle != self._hovered:
            self._hovered = handle
            self._view.viewport().update()
        if handle is None or result is None:
            return None
        earlier, later = (result.project.plan.partitions[at].name for at in (handle.earlier, handle.later))
        tip = f"Drag to move layers between {earlier} and {later}; with Shift, single ops."
        return Hover(Qt.CursorShape.SplitHCursor, tooltip(tip))

    def leave(self) -> None:
        self._hovered = None
        self._view.viewport().update()

    def press(self, event: QMouseEvent, hit: Hit) -> bool:
        handle, document = self._at(event.position(), hit), self._view.document
        if not (handle and hit.strip and document.result and event.button() == Qt.MouseButton.LeftButton):
            return False
        self._pressed = handle, hit.strip, event.position().x()
        document.select(Selection.of_partition(document.result, handle.stage))
        return True

    def move(self, event: QMouseEvent) -> None:
        view, result = self._view, self._view.document.result
        if not (self._pressed and result) or abs(event.position().x() - self._pressed[2]) < START_PIXELS:
            return
        (handle, strip, pressed_x), self._pressed = self._pressed, None
        if not any(handle in self.handles(each) for each in self._strips()):
            return  # A search has changed the plan since the press.
        boundary = Boundary.of(result.project, handle.earlier, handle.later)
        offsets = _offsets_us(result, boundary)
        stops = {by_op: boundary.stops(by_op) for by_op in (False, True)}

        def aim(pointer: QPoint, by_op: bool) -> Cut:
            moved_us = (view.viewport().mapFromGlobal(pointer).x() - pressed_x) * view.scale.us_per_pixel
            counts = stops[by_op]
            self._stops = strip, handle.time_us + offsets[counts]
            nearest = np.lexsort((abs(counts - boundary.count), abs(offsets[counts] - moved_us)))[0]
            return boundary.at(int(counts[nearest]))

        view.pointer.end_hover()
        self._dragging.begin(event, aim, above=view.viewport())

    def release(self, event: QMouseEvent) -> None:
        self._pressed = None

    def cancel(self) -> None:
        self._pressed = None

    def paint(self, lanes: TimelinePainter) -> None:
        """Every pass has grips, but only each stage's first in sight shows them unasked."""
        if isinstance(self._dragging.proposal, Cut) and self._stops:
            _draw_stops(lanes, *self._stops)
        elif not self._dragging.active:
            lanes.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for strip in self._strips():
                box = lanes.strip_box(strip, lanes.scale.start, lanes.scale.end)
                if not box.intersects(lanes.area):
                    continue
                handles = self.handles(strip)
                firsts = {(each.earlier, each.stage): each for each in reversed(handles)}
                for handle in {*firsts.values(), *(each for each in handles if each == self._hovered)}:
                    _draw_grip(lanes.painter, _grip_x(lanes.scale, handle), box, handle == self._hovered)

    def _strips(self) -> list[Strip]:
        bands = self._view.rows.bands if self._view.rows else ()
        return [strip for band in bands for strip in band.strips if strip.row.kind is RowKind.PARTITIONS]

    def _at(self, point: QPointF, hit: Hit) -> Handle | None:
        gaps = {
            handle: abs(_grip_x(self._view.scale, handle) - point.x())
            for handle in (self.handles(hit.strip) if hit.strip else ())
        }
        return min((handle for handle, gap in gaps.items() if gap <= REACH_PIXELS), key=gaps.__getitem__, default=None)


def _offsets_us(result: Result, boundary: Boundary) -> Floats:
    """For each count, how far the boundary would move in the forward pass."""
    forward_us = result.op_time_us * (result.graph.phases == Phase.FORWARD)
    times = np.bincount(result.origin, forward_us, len(result.project.graph))[boundary.ops]
    before: Floats = np.concatenate(([0.0], np.cumsum(times)))
    return before - float(before[boundary.count])


def _grip_x(scale: TimeScale, handle: Handle) -> float:
    """Just inside its bar, so that the end of one pass and the start of the next are told apart."""
    return float(scale.x(handle.time_us)) + (-3 if handle.stage == handle.earlier else 3)


def _draw_grip(painter: QPainter, x: float, row: QRectF, is_hovered: bool) -> None:
    colors, inset = theme.now(), 0 if is_hovered else row.height() * 0.2
    painter.setPen(QPen(colors.accent if is_hovered else colors.muted, 1))
    painter.setBrush(colors.accent if is_hovered else colors.paper)
    painter.drawRoundedRect(QRectF(round(x) - 2.5, row.top() + inset, 4, row.height() - 2 * inset), 2, 2)


def _draw_stops(lanes: TimelinePainter, strip: Strip, times_us: Floats) -> None:
    scale = lanes.scale
    row = lanes.strip_box(strip, scale.start, scale.end)
    places = np.unique(scale.x(times_us[(scale.start <= times_us) & (times_us <= scale.end)]).astype(int)) + 0.5
    if len(places) <= MOST_TICKS:
        lanes.painter.setPen(QPen(theme.now().ink, 1))
        lanes.painter.drawLines([QLineF(x, row.top() - 2, x, row.top() + 4) for x in places.tolist()])
