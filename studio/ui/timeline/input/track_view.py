"""The scrolling area of the timeline. A mouse event goes to the first of its gestures that claims it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from PySide6.QtCore import QEvent, QObject, QPointF, Qt, Signal
from PySide6.QtGui import (
    QKeyEvent,
    QMouseEvent,
    QWheelEvent,
)
from PySide6.QtWidgets import QAbstractScrollArea, QToolTip

from studio.model.arrays import NONE
from studio.ui.core.chart.chart import Chart
from studio.ui.core.chart.scale import Lanes, Span, TimelineState, TimeScale
from studio.ui.core.document import Document
from studio.ui.core.selection import Moment, Selection
from studio.ui.timeline.area import Area
from studio.ui.timeline.layout import LEVEL_HEIGHT, RULER_HEIGHT, Band, Layout, Track, lay_out
from studio.ui.timeline.paint import legend
from studio.ui.timeline.paint.painter import TimelinePainter

ZOOM_STEP = 1.3
PAN_STEP = 0.12
REACH_PIXELS = 3
WHEEL_NOTCH = 120


@dataclass(frozen=True)
class Hit:
    """What lies under a point. It is the snapshot's, even while a preview is drawn."""

    band: Band | None = None
    track: Track | None = None
    bar: int = NONE
    in_gutter: bool = False
    moment: Moment | None = None
    """In a memory track."""
    frame: int = NONE
    """In a host stack."""


@dataclass(frozen=True)
class Hover:
    cursor: Qt.CursorShape = Qt.CursorShape.ArrowCursor
    tip: str = ""
    """The tooltip, as HTML."""


class Gesture:
    """Override what is needed. Points are in the viewport's coordinates."""

    def hover(self, point: QPointF, hit: Hit) -> Hover | None:
        """With no button down. An answer claims the hover."""
        return None

    def leave(self) -> None:
        """The hover that this had claimed is over."""

    def press(self, event: QMouseEvent, hit: Hit) -> bool:
        """Called for any button. True claims the moves that follow, and then either a release or a cancel."""
        return False

    def move(self, event: QMouseEvent) -> None:
        pass

    def release(self, event: QMouseEvent) -> None:
        pass

    def cancel(self) -> None:
        """Esc was pressed, or the release went elsewhere."""

    def double_click(self, event: QMouseEvent, hit: Hit) -> bool:
        return False


class Pointer(QObject):
    def __init__(self, view: "TrackView") -> None:
        super().__init__(view)
        self.at: QPointF | None = None
        """While it is over the viewport."""
        self.holder: Gesture | None = None
        """The gesture that has the press."""
        self.is_busy = False
        """A gesture is handling a press or a release."""
        self._view = view
        self._hovered: Gesture | None = None
        self._shown = Hover()
        view.viewport().setMouseTracking(True)
        view.installEventFilter(self)
        view.document.opened.connect(self.cancel)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """During a press, Esc is the gesture's and not the menu's."""
        if not (isinstance(event, QKeyEvent) and self.holder and event.key() == Qt.Key.Key_Escape):
            return False
        event.accept()
        if event.type() == QEvent.Type.KeyPress:
            self.cancel()
        return True

    def press(self, event: QMouseEvent) -> None:
        self.cancel()
        self.at, hit = event.position(), self._view.hit(event.position())
        with self._busy():
            self.holder = next((gesture for gesture in self._view.gestures if gesture.press(event, hit)), None)

    def move(self, event: QMouseEvent) -> None:
        self.at = event.position()
        self._view.viewport().update()  # The ruler shows the pointer's time.
        if self.holder and event.buttons():
            self.holder.move(event)
        elif not event.buttons():
            self.cancel()
            self._hover(event)

    def release(self, event: QMouseEvent) -> None:
        holder, self.holder = self.holder, None
        if holder:
            with self._busy():
                holder.release(event)

    def double_click(self, event: QMouseEvent) -> None:
        hit = self._view.hit(event.position())
        if not any(gesture.double_click(event, hit) for gesture in self._view.gestures):
            self.press(event)

    def cancel(self) -> None:
        holder, self.holder = self.holder, None
        if holder:
            holder.cancel()

    def leave(self) -> None:
        self.at = None
        self._view.viewport().update()
        self.end_hover()

    def end_hover(self) -> None:
        """What is under the pointer has changed."""
        self._hand_hover_to(None)
        if self._shown.tip:
            QToolTip.hideText()
        self._shown = Hover(self._shown.cursor)

    @contextmanager
    def _busy(self) -> Iterator[None]:
        self.is_busy = True
        try:
            yield
        finally:
            self.is_busy = False

    def _hover(self, event: QMouseEvent) -> None:
        point, hit = event.position(), self._view.hit(event.position())
        claims = ((gesture, claim) for gesture in self._view.gestures if (claim := gesture.hover(point, hit)))
        gesture, claim = next(claims, (None, Hover()))
        self._hand_hover_to(gesture)
        if claim != self._shown:
            self._shown = claim
            self._view.viewport().setCursor(claim.cursor)
            QToolTip.showText(event.globalPosition().toPoint(), claim.tip, self._view)

    def _hand_hover_to(self, gesture: Gesture | None) -> None:
        before, self._hovered = self._hovered, gesture
        if before and before is not gesture:
            before.leave()


class TrackView(QAbstractScrollArea):
    """The time range and the lanes in sight, and what lies under a point. Gestures and the toolbar work on this."""

    hosts_changed = Signal(bool)
    span_changed = Signal()
    laid_out = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document, self.state = document, TimelineState()
        self.rows: Layout | None = None
        self.clicked: tuple[Selection, Area] | None = None
        """The last bar that was picked. Its ops may run many times, and this is the run that is meant."""
        self.gestures: list[Gesture] = []
        """Asked in this order. The last takes any left press, so put another in front."""
        self.layers: list[Callable[[TimelinePainter], None]] = []
        """Painted over the lanes in this order. They get the snapshot's chart, even while a preview is shown."""
        self.pointer = Pointer(self)

    @property
    def chart(self) -> Chart | None:
        return self.document.snapshot.chart if self.document.snapshot else None

    @property
    def span(self) -> Span:
        return self.state.span

    @property
    def memory(self) -> bool | None:
        """Whether the user has switched the memory tracks on or off."""
        return self.state.memory

    @property
    def hosts(self) -> bool:
        return self.state.hosts

    @property
    def shows_memory(self) -> bool:
        return bool(self.chart and (self.chart.memory_matters if self.memory is None else self.memory))

    @property
    def scale(self) -> TimeScale:
        gutter = self.rows.gutter if self.rows else 0
        return TimeScale(self.span.start, self.span.end, gutter, max(self.viewport().width() - gutter - 6, 1))

    @property
    def lanes_bottom(self) -> int:
        return self.viewport().height() - legend.LINE_HEIGHT

    def y_of(self, layout_y: float) -> float:
        return RULER_HEIGHT + (self.rows.scrolled(layout_y, self.verticalScrollBar().value()) if self.rows else 0)

    def layout_y(self, y: float) -> float:
        is_fixed = self.rows and y - RULER_HEIGHT < self.rows.fixed_height
        return y - RULER_HEIGHT + (0 if is_fixed else self.verticalScrollBar().value())

    def show_span(self, span: Span) -> None:
        self.state = replace(self.state, span=span)
        self.pointer.end_hover()
        self.viewport().update()
        self.span_changed.emit()

    def show_lanes(self, lanes: Lanes) -> None:
        if lanes != self.state.lanes:
            self.state = replace(self.state, lanes=lanes)
            self._lay_out()

    def show_hosts(self, shown: bool) -> None:
        if shown != self.hosts:
            self.state = replace(self.state, hosts=shown)
            self._lay_out()
            self.hosts_changed.emit(shown)

    def toggle_memory(self) -> None:
        self.state = replace(self.state, memory=not self.shows_memory)
        self._lay_out()

    def fit(self) -> None:
        self.show_span(Span.whole(self.chart.end_us if self.chart else 0.0))

    def pan(self, steps: float) -> None:
        self.show_span(self.span.panned(steps * PAN_STEP * self.span.length))

    def zoom(self, factor: float) -> None:
        """Around the pointer if it is over the lanes, else around the middle."""
        scale, at = self.scale, self.pointer.at
        around = scale.time(at.x()) if at and at.x() >= scale.left else self.span.start + self.span.length / 2
        self.show_span(self.span.zoomed(factor, around))

    def zoom_by_wheel(self, turn: int) -> None:
        self.zoom(ZOOM_STEP ** (turn / WHEEL_NOTCH))

    def hit(self, point: QPointF) -> Hit:
        if self.rows is None or not RULER_HEIGHT <= point.y() < self.lanes_bottom:
            return Hit()
        y, scale = self.layout_y(point.y()), self.scale
        band, track = self.rows.at(y)
        if point.x() < scale.left:
            return Hit(band, in_gutter=True)
        if band and 0 <= y - band.memory_top < band.memory_height:
            return Hit(band, moment=self.moment_at(band.device, point.x()))
        if band and 0 <= (level := int((y - band.stack_top) // LEVEL_HEIGHT)) < len(band.levels):
            return Hit(
                band, frame=band.levels[level].frame_at(scale.time(point.x()), REACH_PIXELS * scale.us_per_pixel)
            )
        bar = track.row.bar_at(scale.time(point.x()), REACH_PIXELS * scale.us_per_pixel) if track else NONE
        return Hit(band, track, bar)

    def moment_at(self, device: int, x: float) -> Moment | None:
        track = self.chart.memory.get(device) if self.chart else None
        return Moment(device, track.moment_at(x, self.scale)) if track else None

    def selection_of(self, hit: Hit) -> Selection | None:
        if self.chart and hit.band and hit.in_gutter:
            return Selection.of_device(self.chart.result, hit.band.device)
        if self.chart and hit.frame != NONE:
            return Selection.of_frame(self.chart.result, hit.frame)
        return self.chart.selection_at(hit.track.row, hit.bar) if self.chart and hit.track and hit.bar != NONE else None

    def pick(self, hit: Hit) -> Selection | None:
        """As `selection_of`, for a bar that is about to be selected."""
        selection = self.selection_of(hit)
        if selection and hit.band and hit.track:
            row = hit.track.row
            times, streams = (float(row.start[hit.bar]), float(row.end[hit.bar])), {(hit.band.device, row.stream)}
            self.clicked = selection, Area(*times, frozenset(streams), row.is_reference)
        return selection

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self.pointer.press(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        self.pointer.move(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.pointer.release(event)

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.pointer.double_click(event)

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self.pointer.leave()
        return super().viewportEvent(event)

    def wheelEvent(self, event: QWheelEvent) -> None:
        """With nothing to scroll to, the plain wheel zooms too."""
        turn, keys = event.angleDelta(), event.modifiers()
        self.pointer.at = event.position()
        if keys & Qt.KeyboardModifier.ShiftModifier or abs(turn.x()) > abs(turn.y()):
            self.pan(-(turn.x() or turn.y()) / WHEEL_NOTCH)
        elif keys & Qt.KeyboardModifier.ControlModifier or not self.verticalScrollBar().maximum():
            self.zoom_by_wheel(turn.y())
        else:
            super().wheelEvent(event)

    def _lay_out(self) -> None:
        if self.chart:
            room, bar = self.lanes_bottom - RULER_HEIGHT, self.verticalScrollBar()
            self.rows = lay_out(self.chart, room, self.memory, self.hosts, self.state.lanes)
            bar.setRange(0, max(self.rows.height - room, 0))
            bar.setPageStep(room - self.rows.fixed_height)
            bar.setSingleStep(16)
            self.pointer.end_hover()
            self.laid_out.emit()
