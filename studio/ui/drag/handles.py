"""The grips on the timeline by which the boundary between two stages is dragged."""

from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import QLineF, QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QMouseEvent, QPainter, QPen

from studio.engine.edit.boundaries import Boundary, Cut
from studio.model.arrays import Floats
from studio.model.graph import Phase
from studio.model.result import Result
from studio.ui import theme
from studio.ui.drag.boundary_grips import BoundaryGrips, Handle
from studio.ui.drag.dragging import Dragging
from studio.ui.selection import Selection
from studio.ui.text import tooltip
from studio.ui.timeline.gesture import Gesture, Hit, Hover
from studio.ui.timeline.layout import Layout, Strip
from studio.ui.timeline.painter import TimelinePainter

if TYPE_CHECKING:
    from studio.ui.timeline.view import TimelineView

REACH_PIXELS = 6
START_PIXELS = 2
MOST_TICKS = 200


class BoundaryHandles(Gesture):
    def __init__(self, view: "TimelineView", dragging: Dragging) -> None:
        self._view, self._dragging = view, dragging
        self._known: tuple[Layout | None, BoundaryGrips | None] = None, None
        self._hovered: tuple[Strip, Handle] | None = None
        self._pressed: tuple[Handle, Strip, float] | None = None
        self._stops: tuple[Strip, Floats] | None = None
        view.gestures.insert(0, self)
        view.layers.append(self.paint)

    def hover(self, point: QPointF, hit: Hit) -> Hover | None:
        handle, result = self._at(point, hit), self._view.document.result
        if (hovered := (hit.strip, handle) if hit.strip and handle else None) != self._hovered:
            self._hovered = hovered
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
        grips = self._grips()
        if not (grips and any(handle in grips.on(each, view.scale) for each in grips.strips)):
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
        elif not self._dragging.active and (grips := self._grips()):
            lanes.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            _draw_grips(lanes, grips.firsts(lanes.scale), False)
            if self._hovered and self._hovered[0] in grips.strips:
                _draw_grips(lanes, [self._hovered], True)

    def _grips(self) -> BoundaryGrips | None:
        snapshot, layout = self._view.document.snapshot, self._view.rows
        if layout is not self._known[0]:  # Each snapshot is laid out anew.
            self._known = layout, BoundaryGrips.of(snapshot, layout) if snapshot and layout else None
        return self._known[1]

    def _at(self, point: QPointF, hit: Hit) -> Handle | None:
        grips, scale = self._grips(), self._view.scale
        handles = grips.on(hit.strip, scale) if grips and hit.strip else []
        gaps = {handle: abs(handle.x(scale) - point.x()) for handle in handles}
        return min((handle for handle, gap in gaps.items() if gap <= REACH_PIXELS), key=gaps.__getitem__, default=None)


def _offsets_us(result: Result, boundary: Boundary) -> Floats:
    """For each count, how far the boundary would move in the forward pass."""
    forward_us = result.op_time_us * (result.graph.phases == Phase.FORWARD)
    times = np.bincount(result.origin, forward_us, len(result.project.graph))[boundary.ops]
    before: Floats = np.concatenate(([0.0], np.cumsum(times)))
    return before - float(before[boundary.count])


def _draw_grips(lanes: TimelinePainter, grips: list[tuple[Strip, Handle]], is_hovered: bool) -> None:
    painter, colors = lanes.painter, theme.now()
    painter.setPen(QPen(colors.accent if is_hovered else colors.muted, 1))
    painter.setBrush(colors.accent if is_hovered else colors.paper)
    for strip, handle in grips:
        top, bottom = lanes.in_sight(strip.top, strip.height - 1)
        if bottom > top:
            inset = 0 if is_hovered else (bottom - top) * 0.2
            box = QRectF(round(handle.x(lanes.scale)) - 2.5, top + inset, 4, bottom - top - 2 * inset)
            painter.drawRoundedRect(box, 2, 2)


def _draw_stops(lanes: TimelinePainter, strip: Strip, times_us: Floats) -> None:
    scale = lanes.scale
    row = lanes.strip_box(strip, scale.start, scale.end)
    places = np.unique(scale.x(times_us[(scale.start <= times_us) & (times_us <= scale.end)]).astype(int)) + 0.5
    if len(places) <= MOST_TICKS:
        lanes.painter.setPen(QPen(theme.now().ink, 1))
        lanes.painter.drawLines([QLineF(x, row.top() - 2, x, row.top() + 8) for x in places.tolist()])
