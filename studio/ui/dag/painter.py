"""Draws a diagram, for the screen and for exports."""

from dataclasses import dataclass
from itertools import pairwise

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen

from studio.engine.edit.moves import OntoDevice, OntoPartition, Target
from studio.model.arrays import Flags
from studio.model.errors import counted
from studio.model.units import SIZE, TIME
from studio.ui import theme
from studio.ui.dag.cards import HEAD_HEIGHT, TITLE_HEIGHT, Card, Diagram, Line, Route
from studio.ui.facts import capacity_text
from studio.ui.selection import all_marked
from studio.ui.text import draw_text, first_to_fit, tails, width_of

ARROW = 6
LEAST_NAME_WIDTH = 70


@dataclass
class DiagramPainter:
    painter: QPainter
    diagram: Diagram
    marks: Flags | None = None
    target: Target | None = None

    def paint(self, visible: QRectF) -> None:
        self.painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        at_fault = {edge for problem in self.diagram.result.problems for edge in problem.edges}
        routes = [
            (
                route,
                theme.now().bad if (route.crossing.source, route.crossing.target) in at_fault else theme.now().muted,
            )
            for route in self.diagram.routes
        ]
        routes.sort(key=lambda pair: pair[1] is theme.now().bad)  # On a shared track, the fault goes on top.
        for route, color in routes:
            self._route(route, color)
        for route, color in routes:
            self._route_label(route, color)
        for card in self.diagram.cards:
            if card.box.intersects(visible):
                self._card(card, visible)

    def _route(self, route: Route, color: QColor) -> None:
        *_, before, tip = route.points
        back = -ARROW if tip.x() > before.x() else ARROW
        points = (*route.points[:-1], tip + QPointF(back, 0))
        path = QPainterPath(points[0])
        for start, end in pairwise(points):
            middle = (start.x() + end.x()) / 2
            path.cubicTo(QPointF(middle, start.y()), QPointF(middle, end.y()), end)
        style = Qt.PenStyle.DashLine if route.crossing in self.diagram.backward else Qt.PenStyle.SolidLine
        self.painter.strokePath(path, QPen(color, 2 if color is theme.now().bad else 1.2, style))
        self._triangle([tip, tip + QPointF(back, -3.5), tip + QPointF(back, 3.5)], color)

    def _route_label(self, route: Route, color: QColor) -> None:
        label = ("∇" if route.crossing in self.diagram.backward else "") + SIZE.format(route.crossing.bytes)
        width = width_of(label, 10) + 1
        box = QRectF(route.label_at.x() - width / 2, route.label_at.y() - 13, width, 12)
        self.painter.fillRect(box, theme.translucent(theme.now().paper, 0.85))
        draw_text(self.painter, box, label, color if color is theme.now().bad else theme.now().ink, 0.5, 10)

    def _card(self, card: Card, visible: QRectF) -> None:
        result, painter, box = self.diagram.result, self.painter, card.box
        partition, ops = result.project.plan.partitions[card.partition], result.members[card.partition]
        painter.fillRect(box, theme.now().paper)
        painter.fillRect(
            QRectF(box.left(), box.top(), box.width(), TITLE_HEIGHT), theme.partition_color(partition.color, 0.3)
        )
        if len(ops):
            self._chevron(QPointF(box.left() + 10, box.top() + TITLE_HEIGHT / 2), card.is_open, theme.now().ink)
        chip = self._device_chip(card)
        title = QRectF(box.left() + 18, box.top(), chip.left() - box.left() - 20, TITLE_HEIGHT)
        draw_text(painter, title, partition.name, theme.now().ink, pixels=12, bold=True)
        figures = QRectF(box.left() + 7, box.top() + TITLE_HEIGHT + 2, box.width() - 14, 17)
        time = TIME.format(result.source_time_us[ops].sum())
        draw_text(painter, figures, time, theme.now().ink, bold=True)
        figures.setLeft(figures.left() + width_of(time, 11, True) + 3)
        copies = f" ×{partition.replication}" if partition.replication > 1 else ""
        count = first_to_fit((counted(len(ops), "op") + copies, copies), figures.width(), 10)
        draw_text(painter, figures, count or "", theme.now().muted, 1, 10)
        overfull = self._gauge(card, QRectF(box.left() + 7, box.top() + 45, box.width() - 14, 6))
        if card.lines:
            painter.fillRect(QRectF(box.left(), box.top() + HEAD_HEIGHT - 1, box.width(), 1), theme.now().grid)
        for line in card.lines:
            if line.box.intersects(visible):
                self._line(line)
        if isinstance(self.target, OntoPartition) and self.target.partition == card.partition:
            pen = QPen(theme.now().accent, 3)
        elif self.marks is not None and all_marked(result.project.graph, ops, self.marks):
            pen = QPen(theme.now().ink, 2)
        else:
            pen = QPen(theme.now().bad, 2) if overfull else QPen(theme.partition_color(partition.color), 1.2)
        painter.setPen(pen)
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawRoundedRect(box, 2, 2)

    def _device_chip(self, card: Card) -> QRectF:
        result, chip = self.diagram.result, card.device_box
        devices = result.placement.partitions[card.partition].devices
        names = result.device_names(card.partition)
        if len(devices) > 1 and width_of(names, 10) > chip.width() - 6:
            names = f"{len(devices)} devices"
        chip.setLeft(max(chip.left(), chip.right() - width_of(names, 10) - 9))
        aimed_at = isinstance(self.target, OntoDevice) and devices == (self.target.device,)
        self.painter.setPen(QPen(theme.now().accent, 2) if aimed_at else QPen(Qt.PenStyle.NoPen))
        self.painter.setBrush(theme.now().paper)
        self.painter.drawRoundedRect(chip, 8, 8)
        draw_text(self.painter, chip.adjusted(3, 0, -3, 0), names, theme.now().ink, 0.5, 10)
        return chip

    def _gauge(self, card: Card, box: QRectF) -> bool:
        """Its share of its fullest device, with the other partitions there in grey. Returns whether that overflows."""
        result = self.diagram.result
        figures, devices = result.placement.partitions[card.partition], result.project.cluster.devices
        fullest = max(
            figures.devices, key=lambda device: result.placement.memory_bytes[device] / devices[device].memory
        )
        capacity, used = devices[fullest].memory, result.placement.memory_bytes[fullest]
        overfull = used > capacity
        own = (
            theme.now().bad if overfull else theme.partition_color(result.project.plan.partitions[card.partition].color)
        )
        for size, color in ((capacity, theme.now().grid), (used, theme.now().border), (figures.memory_bytes, own)):
            width = max(box.width() * min(size / capacity, 1.0), 1.0 if size else 0.0)
            self.painter.fillRect(QRectF(box.left(), box.top(), width, box.height()), color)
        own_size = SIZE.format(figures.memory_bytes)
        text = first_to_fit((f"{own_size}{of}{capacity_text(capacity)}" for of in (" of ", " / ")), box.width(), 10)
        draw_text(
            self.painter,
            QRectF(box.left(), box.bottom() + 1, box.width(), 15),
            text or own_size,
            theme.now().bad if overfull else theme.now().muted,
            pixels=10,
        )
        return overfull

    def _line(self, line: Line) -> None:
        result, box, ops = self.diagram.result, line.box, line.branch.ops
        if self.marks is not None and (marked := self.marks[ops][~result.project.graph.constant[ops]]).any():
            self.painter.fillRect(
                box, theme.mixed(theme.now().accent, theme.now().paper, 0.8 if marked.all() else 0.93)
            )
        if not line.branch.is_op:
            self._chevron(QPointF(box.left() + line.indent + 6, box.center().y()), line.is_open, theme.now().muted)
        time = TIME.format(result.source_time_us[ops].sum())
        whole = box.adjusted(line.indent + 13, 0, -5, 0)
        room = whole.adjusted(0, 0, -width_of(time, 10) - 3, 0)
        names = [tail for tail in tails(line.branch.label) if not tail.isdigit()] or [line.branch.label]
        if first_to_fit(names, room.width()) or room.width() >= LEAST_NAME_WIDTH:
            draw_text(self.painter, whole, time, theme.now().muted, 1, 10)
        else:
            room = whole  # The name matters more than the time.
        name = first_to_fit(names, room.width()) or names[-1]
        draw_text(self.painter, room, name, theme.now().ink, bold=bool(result.project.plan.pinned[ops].any()))

    def _chevron(self, centre: QPointF, is_open: bool, color: QColor) -> None:
        corners = ((-3.5, -2), (3.5, -2), (0, 2.5)) if is_open else ((-2, -3.5), (-2, 3.5), (2.5, 0))
        self._triangle([centre + QPointF(*corner) for corner in corners], color)

    def _triangle(self, corners: list[QPointF], color: QColor) -> None:
        self.painter.setPen(Qt.PenStyle.NoPen)
        self.painter.setBrush(color)
        self.painter.drawPolygon(corners)
