"""The timeline widget: navigation, hover, selection and dropping."""

from dataclasses import dataclass

import numpy as np
from PySide6.QtCore import QPoint, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QContextMenuEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QAbstractScrollArea, QApplication, QFrame, QToolTip

from studio.engine.edit.moves import OntoDevice, OntoNothing, OntoPartition, Target
from studio.model.arrays import NONE
from studio.model.recipe import HandMove
from studio.model.timeline import Activity
from studio.ui import facts, theme
from studio.ui.document import Document
from studio.ui.drag import ADDING_KEYS, Dragging, Grip, edge_push
from studio.ui.reordering import movable_task, move_to_time
from studio.ui.selection import Moment, Selection
from studio.ui.text import draw_text, facts_html
from studio.ui.timeline import legend, overlays
from studio.ui.timeline.backdrop import Backdrop
from studio.ui.timeline.chart import Chart, RowKind
from studio.ui.timeline.layout import RULER_HEIGHT, Band, Layout, Strip, lay_out
from studio.ui.timeline.painter import TimelinePainter
from studio.ui.timeline.scale import TimeScale
from studio.ui.timeline.span import Span

ZOOM_STEP = 1.3
PAN_STEP = 0.12
REACH_PIXELS = 3
STRAY_PIXELS = 6
"""How far a drag along a stream may leave its row."""
SCROLL_STEPS = 1_000_000


@dataclass(frozen=True)
class Hit:
    band: Band | None = None
    strip: Strip | None = None
    bar: int = NONE
    in_gutter: bool = False
    moment: Moment | None = None
    """In a memory track."""


class TimelineView(QAbstractScrollArea):
    hosts_changed = Signal(bool)

    def __init__(self, document: Document, dragging: Dragging) -> None:
        super().__init__()
        self.span = Span()
        self.rows: Layout | None = None
        self._document, self._grip = document, Grip(document, dragging)
        self._backdrop, self._drag = Backdrop(), dragging
        self._hover = Hit()
        self._pointer_x: float | None = None
        self._pan_from: QPointF | None = None
        self._sweep: tuple[QPointF, QPointF] | None = None
        self._target: Target | None = None
        self._dragging = False
        self.memory: bool | None = None
        """Whether the user has switched the memory tracks on or off."""
        self.hosts = False
        """Whether a trace's host lanes are unfolded."""
        self._scrubbed: int = NONE
        self._step: int | None = None
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumHeight(140)
        self.setAccessibleName("Timeline")
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.viewport().setMouseTracking(True)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.horizontalScrollBar().actionTriggered.connect(self._scrolled_sideways)
        dragging.sites.append(self)
        dragging.slot_changed.connect(self.viewport().update)
        document.opened.connect(self._start_afresh)
        document.selection_changed.connect(self._reveal_selection)
        document.changed.connect(self._changed)
        document.marks_changed.connect(self.viewport().update)

    @property
    def chart(self) -> Chart | None:
        return self._document.snapshot.chart if self._document.snapshot else None

    @property
    def scale(self) -> TimeScale:
        gutter = self.rows.gutter if self.rows else 0
        return TimeScale(self.span.start, self.span.end, gutter, max(self.viewport().width() - gutter - 6, 1))

    def y_of(self, layout_y: float) -> float:
        return RULER_HEIGHT + layout_y - self.verticalScrollBar().value()

    def fit(self) -> None:
        self.show_span(Span.whole(self.chart.end_us if self.chart else 0.0))

    @property
    def shows_memory(self) -> bool:
        return self.rows is not None and self.rows.shows_memory

    def toggle_memory(self) -> None:
        self.memory = not self.shows_memory
        self._lay_out()
        self.viewport().update()

    def show_hosts(self, shown: bool) -> None:
        if shown != self.hosts:
            self.hosts = shown
            self._lay_out()
            self.viewport().update()
            self.hosts_changed.emit(shown)

    def zoom(self, factor: float) -> None:
        """Around the pointer if it is over the lanes, else around the middle."""
        scale, x = self.scale, self._pointer_x
        around = scale.time(x) if x is not None and x >= scale.left else self.span.start + self.span.length / 2
        self.show_span(self.span.zoomed(factor, around))

    def focus_selection(self) -> None:
        """The selected task, or the selected ops in the first request."""
        if self.chart is None or not len(self._document.selection.ops):
            return
        timeline, task = self.chart.result.timeline, self._document.selection.task
        tasks = timeline.tasks
        own = self._document.marks[self.chart.result.origin[tasks.op]] & (tasks.activity != Activity.TRANSFER)
        chosen = [task] if task != NONE else np.flatnonzero(own & (tasks.microbatch == 0) & (tasks.duration > 0))
        if len(chosen):
            start, end = float(timeline.start[chosen].min()), float(timeline.end[chosen].max())
            self.show_span(self.span.showing(start - (end - start) * 0.25, (end - start) * 1.5))

    def show_span(self, span: Span) -> None:
        self.span, self._hover = span, Hit()
        bar, per_step = self.horizontalScrollBar(), span.limit / SCROLL_STEPS
        page = max(round(span.length / per_step), 1)
        bar.setRange(0, SCROLL_STEPS - page)
        bar.setPageStep(page)
        bar.setSingleStep(max(page // 10, 1))
        bar.setValue(round(span.start / per_step))
        self.viewport().update()

    def hit(self, point: QPointF) -> Hit:
        if self.rows is None or not RULER_HEIGHT <= point.y() < self._lanes_bottom():
            return Hit()
        band, strip = self.rows.at(point.y() - self.y_of(0))
        scale = self.scale
        if point.x() < scale.left:
            return Hit(band, in_gutter=True)
        if band and 0 <= point.y() - self.y_of(band.memory_top) < band.memory_height:
            return Hit(band, moment=self._moment_at(band.device, point.x()))
        bar = strip.row.bar_at(scale.time(point.x()), REACH_PIXELS * scale.us_per_pixel) if strip else NONE
        return Hit(band, strip, bar)

    def target_at(self, point: QPoint) -> Target | HandMove | None:
        hit = self.hit(QPointF(point))
        if self.chart is None or point.y() < RULER_HEIGHT:
            return None
        if (
            (own := self._strip_of_task())
            and not hit.in_gutter
            and -STRAY_PIXELS <= point.y() - self.y_of(own.top) < own.height + STRAY_PIXELS
        ):
            return move_to_time(self.chart.result, self._document.selection.task, self.scale.time(point.x()))
        if hit.strip and hit.strip.row.kind is RowKind.PARTITIONS and hit.bar != NONE:
            return OntoPartition(self.chart.partition_at(hit.strip.row, hit.bar))
        return OntoDevice(hit.band.device) if hit.band else OntoNothing()

    def show_target(self, target: Target | None, dragging: bool) -> None:
        if (target, dragging) != (self._target, self._dragging):
            self._target, self._dragging, self._hover = target, dragging, Hit()
            QToolTip.hideText()
            self.viewport().update()

    def scroll_towards(self, point: QPoint) -> None:
        bar, lanes = self.verticalScrollBar(), QRect(0, 0, self.viewport().width(), self._lanes_bottom())
        bar.setValue(bar.value() + edge_push(point, lanes).y() * bar.singleStep())
        if self._drag.slot and (push := edge_push(point, lanes.adjusted(int(self.scale.left), 0, 0, 0)).x()):
            self.show_span(self.span.panned(push * PAN_STEP / 4 * self.span.length))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            whole = QRectF(self.viewport().rect())
            if self.chart is None or self.rows is None:
                painter.fillRect(whole, theme.now().paper)
                draw_text(painter, whole, "The timeline appears here once a model is open.", theme.now().muted, 0.5, 13)
                return
            document, area = self._document, QRectF(0, 0, whole.width(), self._lanes_bottom())
            scroll, density = self.verticalScrollBar().value(), self.devicePixelRatioF()
            marks = document.marks if len(document.selection.ops) else None
            lanes = TimelinePainter(
                painter, self.chart, self.rows, self.scale, area, scroll, density, marks, document.selection.task
            )
            self._backdrop.draw(lanes)
            painter.setClipRect(area.adjusted(0, RULER_HEIGHT, 0, 0))
            if document.previous and not self.chart.trace:
                overlays.previous_end(lanes, document.previous.timeline.makespan)
            if self._hover.strip and self._hover.bar != NONE:
                overlays.hovered_bar(lanes, self._hover.strip, self._hover.bar)
            if document.selection.moment:
                overlays.moment(lanes, document.selection.moment)
            if self._sweep:
                overlays.sweep(lanes, QRectF(*self._sweep).normalized())
            overlays.drop_target(lanes, self._target)
            if self._drag.slot and (own := self._strip_of_task()):
                overlays.launch_slot(lanes, own, self._drag.slot)
            painter.setClipping(False)
            footer = QRectF(0, area.bottom(), whole.width(), legend.LINE_HEIGHT)
            overlays.footer(lanes, footer, self._dragging, isinstance(self._target, OntoNothing))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._lay_out()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        point, button = event.position(), event.button()
        pans = event.modifiers() & Qt.KeyboardModifier.ShiftModifier or point.y() < RULER_HEIGHT
        if button == Qt.MouseButton.MiddleButton or (button == Qt.MouseButton.LeftButton and pans):
            self._pan_from = point
        elif button == Qt.MouseButton.LeftButton:
            hit = self.hit(point)
            if hit.moment:
                self._scrubbed = hit.moment.device
                self._scrub(point.x())
            elif self._document.is_trace and not hit.in_gutter:
                self._sweep = (point, point)  # Nothing can be moved, so a drag from a bar selects too.
            elif selection := self._selection_of(hit):
                self._grip.press(event, selection)
            else:
                self._sweep = (point, point)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        point = event.position()
        self._pointer_x = point.x()
        if self._pan_from is not None:
            moved, self._pan_from = point - self._pan_from, point
            self.verticalScrollBar().setValue(self.verticalScrollBar().value() - round(moved.y()))
            self.show_span(self.span.panned(-moved.x() * self.scale.us_per_pixel))
        elif self._scrubbed != NONE:
            self._scrub(point.x())
        elif self._sweep:
            self._sweep = (self._sweep[0], point)
            self.viewport().update()
        elif not self._grip.move(event):
            self._hover_over(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._grip.release()
        self._scrubbed = NONE
        sweep, self._sweep, self._pan_from = self._sweep, None, None
        if sweep and self._document.is_trace and abs(sweep[1].x() - sweep[0].x()) < QApplication.startDragDistance():
            clicked, held = self._selection_of(self.hit(sweep[0])) or Selection(), self._document.selection
            self._document.select(held.toggled(clicked) if event.modifiers() & ADDING_KEYS else clicked)
        elif sweep:
            swept = self._swept(QRectF(*sweep).normalized())
            kept = self._document.selection.ops if event.modifiers() & ADDING_KEYS else swept.ops
            self._document.select(Selection(np.union1d(kept, swept.ops)))

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        hit = self.hit(event.position())
        if hit.strip and hit.bar != NONE:
            start, end = float(hit.strip.row.start[hit.bar]), float(hit.strip.row.end[hit.bar])
            self.show_span(self.span.showing(start - (end - start) * 0.1, (end - start) * 1.2))
        else:
            self.fit()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            self._grip.point_at(self._selection_of(self.hit(QPointF(event.pos()))))
        event.ignore()  # The window has the menu.

    def leaveEvent(self, event: object) -> None:
        self._hover, self._pointer_x = Hit(), None
        self.viewport().update()

    def wheelEvent(self, event: QWheelEvent) -> None:
        """With nothing to scroll to, the plain wheel zooms too."""
        turn, keys = event.angleDelta(), event.modifiers()
        self._pointer_x = event.position().x()
        if keys & Qt.KeyboardModifier.ShiftModifier or abs(turn.x()) > abs(turn.y()):
            self.show_span(self.span.panned(-(turn.x() or turn.y()) / 120 * PAN_STEP * self.span.length))
        elif keys & Qt.KeyboardModifier.ControlModifier or not self.verticalScrollBar().maximum():
            self.zoom(ZOOM_STEP ** (turn.y() / 120))
        else:
            super().wheelEvent(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        key = event.key() if event.modifiers() == Qt.KeyboardModifier.NoModifier else None
        if key in (Qt.Key.Key_W, Qt.Key.Key_S):
            self.zoom(ZOOM_STEP if key == Qt.Key.Key_W else 1 / ZOOM_STEP)
        elif key in (Qt.Key.Key_A, Qt.Key.Key_D):
            self.show_span(self.span.panned((1 if key == Qt.Key.Key_D else -1) * PAN_STEP * self.span.length))
        else:
            super().keyPressEvent(event)

    def _lanes_bottom(self) -> int:
        return self.viewport().height() - legend.LINE_HEIGHT

    def _moment_at(self, device: int, x: float) -> Moment | None:
        track = self.chart.memory.get(device) if self.chart else None
        return Moment(device, track.moment_at(x, self.scale)) if track else None

    def _scrub(self, x: float) -> None:
        if self.chart and (moment := self._moment_at(self._scrubbed, max(x, self.scale.left))):
            self._document.select(Selection.of_moment(self.chart.result, moment))

    def _strip_of_task(self) -> Strip | None:
        """The row along which the selected task can be dragged."""
        task = movable_task(self._document)
        if self.chart is None or self.rows is None or task == NONE:
            return None
        tasks = self.chart.result.timeline.tasks
        caption = tasks.slots[tasks.stream[task] % len(tasks.slots)]
        strips = (strip for band in self.rows.of_devices([tasks.device[task]]) for strip in band.strips[::-1])
        return next((strip for strip in strips if strip.row.caption == caption), None)

    def _start_afresh(self) -> None:
        self.memory = None
        self.show_hosts(False)
        self.verticalScrollBar().setValue(0)
        self.fit()

    def _reveal_selection(self) -> None:
        """Scroll to a device that holds selected ops, unless one is in sight or the user is clicking here."""
        selection, bar = self._document.selection, self.verticalScrollBar()
        if self.chart is None or self.rows is None or not bar.maximum() or self._grip.pressing or selection.moment:
            return
        result = self.chart.result
        held = np.unique(result.source_partition[selection.ops[~result.project.graph.constant[selection.ops]]])
        devices = {device for partition in held for device in result.placement.partitions[partition].devices}
        bands = self.rows.of_devices(devices if selection.device == NONE else [selection.device])
        now = bar.value()
        stops = [min(max(now, band.top + band.height - bar.pageStep()), band.top) for band in bands]
        bar.setValue(min(stops, key=lambda stop: abs(stop - now), default=now))

    def _changed(self) -> None:
        self._lay_out()
        if self.chart:
            step, self._step = self._step, self.chart.result.project.settings.step
            self.show_span(self.span.after_edit(self.chart.end_us)) if step == self._step else self.fit()

    def _lay_out(self) -> None:
        if self.chart:
            room = self._lanes_bottom() - RULER_HEIGHT
            self.rows, self._hover = lay_out(self.chart, room, self.memory, self.hosts), Hit()
            self.verticalScrollBar().setRange(0, max(self.rows.height - room, 0))
            self.verticalScrollBar().setPageStep(room)
            self.verticalScrollBar().setSingleStep(16)

    def _scrolled_sideways(self) -> None:
        start = self.horizontalScrollBar().sliderPosition() * self.span.limit / SCROLL_STEPS
        self.span = self.span.showing(start, self.span.length)
        self.viewport().update()

    def _selection_of(self, hit: Hit) -> Selection | None:
        if self.chart and hit.band and hit.in_gutter:
            return Selection.of_device(self.chart.result, hit.band.device)
        return self.chart.selection_at(hit.strip.row, hit.bar) if self.chart and hit.strip and hit.bar != NONE else None

    def _swept(self, box: QRectF) -> Selection:
        if self.chart is None or self.rows is None or box.width() < QApplication.startDragDistance():
            return Selection()
        bands = self.rows.bands
        devices = [
            b.device for b in bands if self.y_of(b.top) < box.bottom() and self.y_of(b.top + b.height) > box.top()
        ]
        if self.chart.trace:
            strips = (strip for band in bands for strip in band.strips)
            rows = [
                s.row for s in strips if self.y_of(s.top) <= box.bottom() and self.y_of(s.top + s.height) > box.top()
            ]
            return self.chart.selection_in_rows(rows, self.scale.time(box.left()), self.scale.time(box.right()))
        return self.chart.selection_within(devices, self.scale.time(box.left()), self.scale.time(box.right()))

    def _hover_over(self, event: QMouseEvent) -> None:
        hit = self.hit(event.position())
        if hit == self._hover:
            return
        self._hover, selection = hit, self._selection_of(hit)
        grabs = selection and not self._document.is_trace
        self.viewport().setCursor(Qt.CursorShape.OpenHandCursor if grabs else Qt.CursorShape.ArrowCursor)
        self.viewport().update()
        tip = facts_html(*facts.in_brief(self.chart.result, selection)) if selection and self.chart else ""
        if self.chart and hit.strip and hit.strip.row.is_reference and hit.bar != NONE:
            tip = facts_html(*facts.of_task(self.chart.result_of(hit.strip.row), int(hit.strip.row.first[hit.bar])))
        if hit.moment and self.chart:
            self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
            parts = self.chart.memory[hit.moment.device].parts_at(hit.moment.time_us)
            tip = facts_html(*facts.of_memory(self.chart.result, hit.moment, parts))
        QToolTip.showText(event.globalPosition().toPoint(), tip, self)
