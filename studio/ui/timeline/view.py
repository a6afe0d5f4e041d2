"""The timeline widget: it holds what is in sight, and paints it. Gestures and layers add all else."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt, Signal
from PySide6.QtGui import (
    QAction,
    QContextMenuEvent,
    QKeyEvent,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QResizeEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QFrame, QToolButton

from studio.engine.edit.moves import OntoNothing
from studio.model.arrays import NONE
from studio.model.timeline import Activity
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.drag import Dragging, Grip
from studio.ui.selection import Moment, Selection
from studio.ui.text import draw_text
from studio.ui.timeline import legend, overlays, toolbar
from studio.ui.timeline.backdrop import Backdrop
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.drop_site import TimelineDropSite
from studio.ui.timeline.gesture import Gesture, Hit
from studio.ui.timeline.handling import Pan, Pick, Scrub, Sweep
from studio.ui.timeline.layout import RULER_HEIGHT, Layout, lay_out
from studio.ui.timeline.painter import TimelinePainter
from studio.ui.timeline.pointer import Pointer
from studio.ui.timeline.scale import TimeScale
from studio.ui.timeline.span import Span

ZOOM_STEP = 1.3
PAN_STEP = 0.12
REACH_PIXELS = 3
SCROLL_STEPS = 1_000_000


class TimelineView(QAbstractScrollArea):
    hosts_changed = Signal(bool)

    def __init__(self, document: Document, dragging: Dragging) -> None:
        super().__init__()
        self.document, self.span = document, Span()
        self.rows: Layout | None = None
        self.memory: bool | None = None
        """Whether the user has switched the memory tracks on or off."""
        self.hosts = False
        """Whether a trace's host lanes are unfolded."""
        self._grip, self._backdrop = Grip(document, dragging), Backdrop()
        self._step: int | None = None
        self._preview: tuple[Chart, Layout] | None = None
        self.pointer, self.drops, self.toolbar = Pointer(self), TimelineDropSite(self, dragging), toolbar.Toolbar(self)
        pick, sweep = Pick(self, self._grip), Sweep(self)
        self.gestures: list[Gesture] = [Pan(self), Scrub(self), pick, sweep]
        """Asked in this order. The last takes any left press, so put another in front."""
        self.layers: list[Callable[[TimelinePainter], None]] = [pick.paint, sweep.paint, self.drops.paint]
        """Painted over the lanes in this order, clipped below the ruler. They get the snapshot's chart, even while
        the painter's `preview` is what shows."""
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumHeight(140)
        self.setAccessibleName("Timeline")
        self.setViewportMargins(0, toolbar.HEIGHT, 0, 0)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.horizontalScrollBar().actionTriggered.connect(self._scrolled_sideways)
        document.opened.connect(self._start_afresh)
        document.selection_changed.connect(self._reveal_selection)
        document.changed.connect(self._changed)
        document.marks_changed.connect(self.viewport().update)
        document.preview_changed.connect(self._lay_out_preview)

    def add_action(self, action: QAction) -> QToolButton:
        return self.toolbar.add_action(action)

    def reveal_task(self, task: int) -> None:
        """Scrolls and pans as little as brings it into sight."""
        if self.chart is None or self.rows is None:
            return
        timeline, bar = self.chart.result.timeline, self.verticalScrollBar()
        top, height = self.rows.place_of(*self.chart.lane_of(task))
        bar.setValue(min(max(bar.value(), top + height - bar.pageStep()), top))
        start, end = float(timeline.start[task]), float(timeline.end[task])
        if end < self.span.start or start > self.span.end:
            self.show_span(self.span.showing((start + end - self.span.length) / 2, self.span.length))

    @property
    def chart(self) -> Chart | None:
        return self.document.snapshot.chart if self.document.snapshot else None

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
        scale, x = self.scale, self.pointer.at.x() if self.pointer.at else None
        around = scale.time(x) if x is not None and x >= scale.left else self.span.start + self.span.length / 2
        self.show_span(self.span.zoomed(factor, around))

    def focus_selection(self) -> None:
        """The selected task, or the selected ops in the first request."""
        if self.chart is None or not len(self.document.selection.ops):
            return
        timeline, task = self.chart.result.timeline, self.document.selection.task
        tasks = timeline.tasks
        own = self.document.marks[self.chart.result.origin[tasks.op]] & (tasks.activity != Activity.TRANSFER)
        chosen = [task] if task != NONE else np.flatnonzero(own & (tasks.microbatch == 0) & (tasks.duration > 0))
        if len(chosen):
            start, end = float(timeline.start[chosen].min()), float(timeline.end[chosen].max())
            self.show_span(self.span.showing(start - (end - start) * 0.25, (end - start) * 1.5))

    def show_span(self, span: Span) -> None:
        self.span = span
        self.pointer.end_hover()
        bar, per_step = self.horizontalScrollBar(), span.limit / SCROLL_STEPS
        page = max(round(span.length / per_step), 1)
        bar.setRange(0, SCROLL_STEPS - page)
        bar.setPageStep(page)
        bar.setSingleStep(max(page // 10, 1))
        bar.setValue(round(span.start / per_step))
        self.viewport().update()

    def hit(self, point: QPointF) -> Hit:
        if self.rows is None or not RULER_HEIGHT <= point.y() < self.lanes_bottom:
            return Hit()
        band, strip = self.rows.at(point.y() - self.y_of(0))
        scale = self.scale
        if point.x() < scale.left:
            return Hit(band, in_gutter=True)
        if band and 0 <= point.y() - self.y_of(band.memory_top) < band.memory_height:
            return Hit(band, moment=self.moment_at(band.device, point.x()))
        bar = strip.row.bar_at(scale.time(point.x()), REACH_PIXELS * scale.us_per_pixel) if strip else NONE
        return Hit(band, strip, bar)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            whole = QRectF(self.viewport().rect())
            if self.chart is None or self.rows is None:
                painter.fillRect(whole, theme.now().paper)
                draw_text(painter, whole, "The timeline appears here once a model is open.", theme.now().muted, 0.5, 13)
                return
            document, area = self.document, QRectF(0, 0, whole.width(), self.lanes_bottom)
            marks = document.marks if len(document.selection.ops) else None
            frame = self.scale, area, self.verticalScrollBar().value(), self.devicePixelRatioF(), marks
            preview = TimelinePainter(painter, *self._preview, *frame) if self._preview else None
            lanes = TimelinePainter(painter, self.chart, self.rows, *frame, document.selection.task, preview)
            self._backdrop.draw(preview or lanes)
            painter.setClipRect(area.adjusted(0, RULER_HEIGHT, 0, 0))
            if preview:
                overlays.previous_end(preview, self.chart.result.timeline.makespan, "ends here now")
            elif document.previous and not self.chart.trace:
                overlays.previous_end(lanes, document.previous.timeline.makespan)
            if document.selection.moment:
                overlays.moment(lanes, document.selection.moment)
            for layer in self.layers:
                painter.save()
                layer(lanes)
                painter.restore()
            painter.setClipping(False)
            if preview:
                overlays.preview_notice(lanes, preview.chart.result.timeline.makespan)
            footer = QRectF(0, area.bottom(), whole.width(), legend.LINE_HEIGHT)
            overlays.footer(lanes, footer, self.drops.is_dragging, isinstance(self.drops.target, OntoNothing))

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.toolbar.setGeometry(0, 0, self.viewport().width(), toolbar.HEIGHT)
        self._lay_out()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.pointer.press(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.pointer.move(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.pointer.release(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.pointer.double_click(event)

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            self._grip.point_at(self.selection_of(self.hit(QPointF(event.pos()))))
        event.ignore()  # The window has the menu.

    def leaveEvent(self, event: object) -> None:
        self.pointer.leave()

    def wheelEvent(self, event: QWheelEvent) -> None:
        """With nothing to scroll to, the plain wheel zooms too."""
        turn, keys = event.angleDelta(), event.modifiers()
        self.pointer.at = event.position()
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

    @property
    def lanes_bottom(self) -> int:
        return self.viewport().height() - legend.LINE_HEIGHT

    def moment_at(self, device: int, x: float) -> Moment | None:
        track = self.chart.memory.get(device) if self.chart else None
        return Moment(device, track.moment_at(x, self.scale)) if track else None

    def _start_afresh(self) -> None:
        self.memory = None
        self.show_hosts(False)
        self.verticalScrollBar().setValue(0)
        self.fit()

    def _reveal_selection(self) -> None:
        """Scroll to a device that holds selected ops, unless one is in sight or the user is clicking here."""
        selection, bar = self.document.selection, self.verticalScrollBar()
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
            room = self.lanes_bottom - RULER_HEIGHT
            self.rows = lay_out(self.chart, room, self.memory, self.hosts)
            self.pointer.end_hover()
            self._lay_out_preview()
            self.verticalScrollBar().setRange(0, max(self.rows.height - room, 0))
            self.verticalScrollBar().setPageStep(room)
            self.verticalScrollBar().setSingleStep(16)

    def _lay_out_preview(self) -> None:
        preview = self.document.preview
        self._preview = (preview.chart, self.rows.refilled(preview.chart)) if preview and self.rows else None
        self.viewport().update()

    def _scrolled_sideways(self) -> None:
        start = self.horizontalScrollBar().sliderPosition() * self.span.limit / SCROLL_STEPS
        self.span = self.span.showing(start, self.span.length)
        self.viewport().update()

    def selection_of(self, hit: Hit) -> Selection | None:
        if self.chart and hit.band and hit.in_gutter:
            return Selection.of_device(self.chart.result, hit.band.device)
        return self.chart.selection_at(hit.strip.row, hit.bar) if self.chart and hit.strip and hit.bar != NONE else None
