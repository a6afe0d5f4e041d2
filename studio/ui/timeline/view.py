"""The timeline widget: it puts the gestures, the toolbar and the painters together."""

from math import isclose

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QAction, QContextMenuEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QFrame, QToolButton

from studio.engine.edit.moves import OntoNothing
from studio.ui.core.chart.chart import Chart
from studio.ui.core.chart.scale import Span, TimelineState, TimeScale
from studio.ui.core.document import Document
from studio.ui.drag import Dragging, Grip
from studio.ui.timeline import toolbar
from studio.ui.timeline.input.folding import Folding, Revealer
from studio.ui.timeline.input.gestures import LegendTip, Pan, Pick, Scrub, TimelineDropSite
from studio.ui.timeline.input.keys import Keys
from studio.ui.timeline.input.ranges import AreaEdge, MarkerTag, Ranges, RangeSelect
from studio.ui.timeline.input.track_view import TrackView
from studio.ui.timeline.layout import RULER_HEIGHT, Layout, lay_out
from studio.ui.timeline.paint import legend, overlays
from studio.ui.timeline.paint.painter import TimelinePainter
from studio.ui.widgets import theme
from studio.ui.widgets.text import draw_text
from studio.ui.widgets.toolbar import TOOLBAR_HEIGHT


class TimelineView(TrackView):
    def __init__(self, document: Document, dragging: Dragging) -> None:
        super().__init__(document)
        self._step: int | None = None
        self._grip, self._backdrop = Grip(document, dragging), overlays.Backdrop()
        self._preview_rows: Layout | None = None
        self._legend: tuple[object, list[list[legend.Entry]]] = None, []
        document.opened.connect(self._start_afresh)
        document.changed.connect(self.follow_document)
        self.ranges = ranges = Ranges(self)
        self.folding = Folding(self, ranges)
        self.revealer, self.drops = Revealer(self, ranges, self.folding), TimelineDropSite(self, dragging)
        self.toolbar = toolbar.Toolbar(self, ranges, self.folding, self.revealer)
        self.keys = Keys(self, dragging, ranges, self.folding, self.toolbar.search)
        pick = Pick(self, self._grip)
        self.gestures += [Pan(self), self.folding, AreaEdge(self, ranges), MarkerTag(self, ranges)]
        self.gestures += [LegendTip(self), Scrub(self), pick, RangeSelect(self, ranges)]
        self.layers += [self.folding.paint, pick.paint, ranges.paint, self.drops.paint]
        self.laid_out.connect(self._lay_out_preview)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumHeight(140)
        self.setAccessibleName("Timeline")
        self.setViewportMargins(0, TOOLBAR_HEIGHT, 0, 0)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)  # The overview stands in for it.
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        document.selection_changed.connect(self.revealer.follow_selection)
        document.marks_changed.connect(self.viewport().update)
        document.preview_changed.connect(self._lay_out_preview)

    def add_action(self, action: QAction) -> QToolButton:
        return self.toolbar.add_action(action)

    def start_search(self) -> None:
        self.toolbar.search.start()

    def reveal_task(self, task: int) -> None:
        """Scrolls and pans only if it is out of sight."""
        self.revealer.task(task)

    def focus_selection(self) -> None:
        """Centers it; if that changes nothing, fits it to the view."""
        if area := self.ranges.selected_area():
            centered = self.span.centered(area.start_us + area.length_us / 2)
            is_there = isclose(centered.start, self.span.start, abs_tol=self.scale.us_per_pixel)
            self.show_span(self.span.fitting(area.start_us, area.end_us) if is_there else centered)
            self.revealer.lanes_of_selection()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self.viewport()) as painter:
            self._paint(painter)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.toolbar.setGeometry(0, 0, self.viewport().width(), TOOLBAR_HEIGHT)
        self._lay_out()

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            self._grip.point_at(self.pick(self.hit(QPointF(event.pos()))))
        event.ignore()  # The window has the menu.

    def _start_afresh(self) -> None:
        self.show_hosts(False)
        self.state = TimelineState()
        trace = self.document.trace
        self.show_hosts(bool(trace and trace.bound == "host"))
        self.ranges.remove_markers()
        self.verticalScrollBar().setValue(0)
        self.fit()

    def follow_document(self) -> None:
        self._lay_out()
        if self.chart:
            step, self._step = self._step, self.chart.result.project.settings.step
            if step == self._step:
                self.show_span(self.span.after_edit(self.chart.end_us))
            else:  # Another step of a trace has times of its own.
                self.ranges.remove_markers()
                self.fit()

    def _lay_out_preview(self) -> None:
        preview = self.document.preview
        if preview and not self.document.previews_a_drop:
            self._preview_rows = lay_out(preview.chart, self.lanes_bottom - RULER_HEIGHT, self.memory)
        else:
            self._preview_rows = self.rows.refilled(preview.chart) if preview and self.rows else None
        self.viewport().update()

    def _paint(self, painter: QPainter) -> None:
        document, whole = self.document, QRectF(self.viewport().rect())
        if self.chart is None or self.rows is None:
            painter.fillRect(whole, theme.now().paper)
            draw_text(painter, whole, "The timeline appears here once a model is open.", theme.now().muted, 0.5, 13)
            return
        area, preview = QRectF(0, 0, whole.width(), self.lanes_bottom), None
        if document.preview and self._preview_rows and not document.previews_a_drop:
            self._paint_other_layout(painter, document.preview.chart, self._preview_rows, area)
            return
        # An area shows what is selected by itself; outlines on every other run of its ops would only clutter it.
        is_outlined = self.drops.is_dragging or not self.ranges.is_whole_area_selected
        marks = document.marks if len(document.selection.ops) and is_outlined else None
        frame = self.scale, area, self.verticalScrollBar().value(), self.devicePixelRatioF(), marks
        if document.preview and self._preview_rows:
            preview = TimelinePainter(painter, document.preview.chart, self._preview_rows, *frame)
        matches = self.toolbar.search.matches
        lanes = TimelinePainter(painter, self.chart, self.rows, *frame, document.selection.task, preview, matches)
        lanes.only = document.selection.simulated
        self._backdrop.draw(preview or lanes)
        if not self.rows.bands:
            draw_text(
                painter, area, "No lane matches the filter. Esc in its field clears it.", theme.now().muted, 0.5, 13
            )
        if preview:
            overlays.previous_end(preview, self.chart.result.timeline.makespan, "present plan")
        elif document.previous and not self.chart.trace:
            overlays.previous_end(lanes, document.previous.timeline.makespan)
        painter.setClipRect(area.adjusted(0, RULER_HEIGHT, 0, 0))
        if document.selection.moment:
            overlays.moment(lanes, document.selection.moment)
        for layer in self.layers:
            painter.save()
            layer(lanes)
            painter.restore()
        painter.setClipping(False)
        if preview:
            overlays.preview_notice(lanes, preview.chart.result)
        self._footer(lanes, QRectF(0, area.bottom(), whole.width(), legend.LINE_HEIGHT))

    def _paint_other_layout(self, painter: QPainter, chart: Chart, rows: Layout, area: QRectF) -> None:
        """It has lanes of its own, so it is shown whole, with nothing of the present plan over it."""
        span = Span.whole(chart.end_us)
        scale = TimeScale(span.start, span.end, rows.gutter, max(area.width() - rows.gutter - 6, 1))
        lanes = TimelinePainter(painter, chart, rows, scale, area, 0, self.devicePixelRatioF())
        self._backdrop.draw(lanes)
        overlays.preview_notice(lanes, chart.result)
        self._footer(lanes, QRectF(0, area.bottom(), area.width(), legend.LINE_HEIGHT))

    def _footer(self, lanes: TimelinePainter, box: QRectF) -> None:
        drops = self.drops
        lanes.painter.fillRect(box, theme.now().paper)
        if self.verticalScrollBar().maximum():
            lanes.painter.fillRect(QRectF(box.left(), box.top(), box.width(), 1), theme.now().border)
        if drops.is_dragging:
            overlays.empty_space(lanes, box, isinstance(drops.target, OntoNothing))
            return
        if (shown := (lanes.chart, lanes.layout, box.width(), theme.now())) != self._legend[0]:
            self._legend = shown, legend.wrapped(legend.entries(lanes.chart, lanes.layout), box.width() - 16, 1)
        box.setLeft(legend.paint_legend(lanes.painter, self._legend[1], 8, box.top()))
        overlays.advice(lanes, box)
