"""The partition graph widget: pan, zoom, folding, selection and dropping."""

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, QRectF, QSizeF, Qt
from PySide6.QtGui import QContextMenuEvent, QHelpEvent, QMouseEvent, QPainter, QResizeEvent, QWheelEvent
from PySide6.QtWidgets import QApplication, QFrame, QGraphicsView, QStyleOptionGraphicsItem, QToolTip, QWidget

from studio.engine.edit.moves import OntoDevice, OntoNothing, OntoPartition, Target
from studio.ui import facts, theme
from studio.ui.dag.cards import HEAD_HEIGHT, MARGIN, TITLE_HEIGHT, Card, Diagram, Key, Line, lay_out
from studio.ui.dag.painter import DiagramPainter
from studio.ui.dag.scrolling import ScrollBars
from studio.ui.dag.state import GraphState
from studio.ui.document import Document
from studio.ui.drag import Dragging, Grip, edge_push
from studio.ui.selection import Selection
from studio.ui.text import draw_text, facts_html

LEAST_ZOOM, LEAST_LEGIBLE_ZOOM, MOST_FITTED_ZOOM, MOST_ZOOM = 0.05, 0.82, 1.25, 4.0
CHEVRON_WIDTH = 16
KEPT_IN_SIGHT = 60
"""Pixels of the diagram that no pan can take out of the view."""


class _DiagramItem(pg.GraphicsObject):  # type: ignore[misc]
    """One item paints all the cards."""

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.diagram: Diagram | None = None
        self.target: Target | None = None
        self._document = document

    def show_diagram(self, diagram: Diagram) -> None:
        self.prepareGeometryChange()
        self.diagram = diagram
        self.update()

    def boundingRect(self) -> QRectF:
        return self.diagram.bounds if self.diagram else QRectF()

    def paint(self, painter: QPainter, option: QStyleOptionGraphicsItem, widget: QWidget | None = None) -> None:
        if self.diagram:
            DiagramPainter(painter, self.diagram, self._document.marks, self.target).paint(self.getViewBox().viewRect())


class DagView(pg.GraphicsView):  # type: ignore[misc]
    """It takes the mouse itself: a drag may end in another widget, and pyqtgraph's wheel and menu are not ours."""

    def __init__(self, document: Document, dragging: Dragging) -> None:
        self._item = _DiagramItem(document)
        self._box = pg.ViewBox(enableMenu=False, enableMouse=False, invertY=True, defaultPadding=0)
        self._zoom, self._corner, self._follows = 1.0, QPointF(), True
        self._ready = False  # pyqtgraph's constructor already sends a resize.
        super().__init__(background=theme.now().paper)
        self.scroll_bars = ScrollBars(self)
        self.scroll_bars.moved.connect(self._scroll_to)
        self._document, self._grip = document, Grip(document, dragging)
        self._opened: dict[Key, bool] = {}
        self._pan_from: QPointF | None = None
        self._pressed_at = QPointF()
        self._box.disableAutoRange()
        self._box.addItem(self._item, ignoreBounds=True)
        self.setCentralItem(self._box)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setMinimumSize(320, 130)
        self.setAccessibleName("Partition graph")
        dragging.sites.append(self)
        document.opened.connect(self._start_afresh)
        document.changed.connect(self._lay_out)
        document.marks_changed.connect(self._repaint)
        document.selection_changed.connect(self._reveal_selection)
        self._ready = True

    @property
    def diagram(self) -> Diagram | None:
        return self._item.diagram

    @property
    def state(self) -> GraphState:
        return GraphState(tuple(self._opened.items()))

    def drop_targets(self) -> list[tuple[Target, QRect]]:
        """The targets in sight, in viewport pixels."""
        cards = [card for card in self.diagram.cards if card.box.intersects(self._seen())] if self.diagram else []
        return [
            (
                OntoPartition(card.partition),
                QRect(self.point_of(card.box.topLeft()), self.point_of(card.box.bottomRight())),
            )
            for card in cards
        ]

    def point_of(self, place: QPointF) -> QPoint:
        return ((place - self._corner) * self._zoom).toPoint()

    def fit(self, least: float = LEAST_ZOOM) -> None:
        """From now on the view follows the diagram, until the user pans or zooms."""
        self._follows = True
        if self.diagram:
            bounds, size = self.diagram.bounds, self.viewport().size()
            across, down = size.width() / bounds.width(), size.height() / bounds.height()
            zoom = max(min(across, max(down, 0.9 if least > LEAST_ZOOM else 0), MOST_FITTED_ZOOM), least)
            spare = QPointF(
                max(size.width() / zoom - bounds.width(), 0) / 2, max(size.height() / zoom - bounds.height(), 0) / 3
            )
            # Where it is larger than the view, the part that was in sight stays there.
            left = min(max(self._corner.x(), bounds.left()), bounds.right() - size.width() / zoom)
            self._look(QPointF(max(left, bounds.left()), bounds.top()) - spare, zoom)

    def zoom(self, factor: float, around: QPointF | None = None) -> None:
        around = QPointF(self.viewport().rect().center()) if around is None else around
        zoom, self._follows = min(max(self._zoom * factor, LEAST_ZOOM), MOST_ZOOM), False
        self._look(self._place(around) - around / zoom, zoom)

    def target_at(self, point: QPoint) -> Target | None:
        card, _ = self._at(QPointF(point))
        if self.diagram is None or card is None:
            return OntoNothing() if self.diagram else None
        devices = self.diagram.result.placement.partitions[card.partition].devices
        on_chip = len(devices) == 1 and card.device_box.contains(self._place(QPointF(point)))
        return OntoDevice(devices[0]) if on_chip else OntoPartition(card.partition)

    def show_target(self, target: Target | None, dragging: bool) -> None:
        if target != self._item.target:
            self._item.target = target
            self._repaint()

    def scroll_towards(self, point: QPoint) -> None:
        push, bars = edge_push(point, self.viewport().rect()), self.scroll_bars
        for bar, steps in ((bars.across, push.x()), (bars.down, push.y())):
            if steps and bar.isVisible():
                bar.triggerAction(
                    bar.SliderAction.SliderSingleStepAdd if steps > 0 else bar.SliderAction.SliderSingleStepSub
                )

    def drawForeground(self, painter: QPainter, area: QRectF) -> None:
        if self.diagram is None:
            text = (
                f"{self._document.running}…" if self._document.running else "Drop a model here, or choose File › Open."
            )
            draw_text(painter, QRectF(self.viewport().rect()), text, theme.now().muted, 0.5, 14)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        if self._ready:
            self._lay_out()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._pressed_at = point = event.position()
        card, line = self._at(point)
        if event.button() == Qt.MouseButton.MiddleButton or (event.button() == Qt.MouseButton.LeftButton and not card):
            self._pan_from = point
        elif event.button() == Qt.MouseButton.LeftButton and card:
            if self._on_chevron(self._place(point), card, line):
                self._toggle(line or card)
            elif selection := self._selection_at(point):
                self._grip.press(event, selection)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._pan_from is not None:
            moved, self._pan_from = event.position() - self._pan_from, event.position()
            self._pan(moved)
        elif not self._grip.move(event):
            over_card = self._at(event.position())[0] is not None
            self.viewport().setCursor(Qt.CursorShape.OpenHandCursor if over_card else Qt.CursorShape.ArrowCursor)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._grip.release()
        clicked = (event.position() - self._pressed_at).manhattanLength() < QApplication.startDragDistance()
        if self._pan_from is not None and clicked:
            self._document.select(Selection())
        self._pan_from = None

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        card, line = self._at(event.position())
        self._toggle(line or card) if card else self.fit()

    def wheelEvent(self, event: QWheelEvent) -> None:
        turn = QPointF(event.angleDelta())
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self.zoom(1.2 ** (turn.y() / 120), event.position())
            return
        bars = self.scroll_bars
        if event.modifiers() & Qt.KeyboardModifier.ShiftModifier or (not turn.x() and not bars.down.isVisible()):
            turn = QPointF(turn.y(), turn.x())
        wanted = self._corner - turn / 2 / self._zoom
        x, y = (
            min(max(to, bar.minimum()), bar.maximum()) if bar.isVisible() else now
            for bar, to, now in ((bars.across, wanted.x(), self._corner.x()), (bars.down, wanted.y(), self._corner.y()))
        )
        self._scroll_to(QPointF(x, y))

    def contextMenuEvent(self, event: QContextMenuEvent) -> None:
        if event.reason() == QContextMenuEvent.Reason.Mouse:
            self._grip.point_at(self._selection_at(QPointF(event.pos())))
        event.ignore()  # The window has the menu.

    def viewportEvent(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and self.diagram:
            selection = self._selection_at(QPointF(event.pos()))
            QToolTip.showText(
                event.globalPos(),
                facts_html(*facts.in_brief(self.diagram.result, selection)) if selection else "",
                self,
            )
            return True
        return QGraphicsView.viewportEvent(self, event)

    def _repaint(self) -> None:
        self.viewport().update()

    def _start_afresh(self) -> None:
        self._opened, self._follows, self._corner = {}, True, QPointF(-MARGIN, 0)

    def _lay_out(self) -> None:
        if result := self._document.planned:
            self._item.show_diagram(lay_out(result, self._opened, self.viewport().width()))
        self.fit(LEAST_LEGIBLE_ZOOM) if self._follows else self._look(self._corner, self._zoom)

    def _reveal_selection(self) -> None:
        """Unless some of it shows already, bring the first card that holds selected ops to the middle."""
        ops = self._document.selection.ops
        if self.diagram is None or self._document.is_trace or not len(ops) or self._grip.pressing:
            return
        result, seen = self.diagram.result, self._seen()
        placed = ops[~result.project.graph.constant[ops]]
        boxes = [self.diagram.cards[partition].box for partition in np.unique(result.source_partition[placed])]
        beside = [box for box in boxes if seen.left() <= box.left() and box.right() <= seen.right()]
        if not boxes or any(box.intersects(seen) for box in beside):
            return
        box, bounds = (beside or boxes)[0], self.diagram.bounds
        left = max(min(box.center().x() - seen.width() / 2, bounds.right() - seen.width()), bounds.left())
        level = seen.top() < box.bottom() and box.top() + HEAD_HEIGHT <= seen.bottom()
        self._look(QPointF(seen.left() if beside else left, seen.top() if level else box.top() - MARGIN), self._zoom)

    def _toggle(self, folded: Card | Line) -> None:
        """The view holds still, so that the same spot folds it again."""
        if self._document.result and not (isinstance(folded, Line) and folded.branch.is_op):
            self._opened[folded.key] = not folded.is_open
            self._item.show_diagram(lay_out(self._document.result, self._opened, self.viewport().width()))
            self._look(self._corner, self._zoom)

    def _scroll_to(self, corner: QPointF) -> None:
        """Scrolling along the chain leaves the zoom to follow the diagram."""
        self._follows = self._follows and corner.y() == self._corner.y()
        self._look(corner, self._zoom)

    def _pan(self, by: QPointF) -> None:
        self._follows = self._follows and by.isNull()
        self._look(self._corner - by / self._zoom, self._zoom)

    def _look(self, corner: QPointF, zoom: float) -> None:
        self._corner, self._zoom = corner, zoom
        if self.diagram:
            bounds, seen, kept = self.diagram.bounds, self._seen(), KEPT_IN_SIGHT / zoom
            self._corner = QPointF(
                min(max(seen.left(), bounds.left() + kept - seen.width()), bounds.right() - kept),
                min(max(seen.top(), bounds.top() + kept - seen.height()), bounds.bottom() - kept),
            )
            self.scroll_bars.show_part(self._seen(), bounds)
        self._box.setRange(self._seen(), padding=0)
        self._box.updateMatrix()  # Left until painting, this would ask for a second paint.

    def _seen(self) -> QRectF:
        return QRectF(self._corner, QSizeF(self.viewport().size()) / self._zoom)

    def _place(self, point: QPointF) -> QPointF:
        return self._corner + point / self._zoom

    def _at(self, point: QPointF) -> tuple[Card | None, Line | None]:
        place = self._place(point)
        card = next((card for card in self.diagram.cards if card.box.contains(place)), None) if self.diagram else None
        return card, next((line for line in card.lines if line.box.contains(place)), None) if card else None

    def _selection_at(self, point: QPointF) -> Selection | None:
        card, line = self._at(point)
        if line:
            return Selection(line.branch.ops)
        return Selection.of_partition(self.diagram.result, card.partition) if card and self.diagram else None

    @staticmethod
    def _on_chevron(place: QPointF, card: Card, line: Line | None) -> bool:
        x = place.x() - card.box.left()
        if line:
            return not line.branch.is_op and x < line.indent + CHEVRON_WIDTH - 2
        return x < CHEVRON_WIDTH + 2 and place.y() < card.box.top() + TITLE_HEIGHT
