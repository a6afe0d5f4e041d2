"""Arrows from what the selected task needs, and to what needs it."""

from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPainterPath, QPen, QPolygonF

from studio.engine.explain.reasons import Why
from studio.model.arrays import NONE
from studio.ui import theme
from studio.ui.explain.findings import Focus
from studio.ui.text import draw_text, width_of
from studio.ui.timeline.painter import TimelinePainter
from studio.workflow.explaining import task_title

MOST_ARROWS = 12
"""Each way. The Why panel lists the rest."""
_INSET, _ARC, _HEAD = 14, 13, 7
_SHORTEST = 6
"""A shorter arrow would be a blot on the bars that it joins."""
_LONGEST_TAG = 180


def arrows_of(focus: Focus) -> list[tuple[int, int]]:
    """Pairs of tasks. The arrow from the cause, if there is one, is the last."""
    task, cause = focus.task, focus.reason.cause
    pairs = [(each, task) for each in focus.prerequisites[:MOST_ARROWS].tolist() if each != cause]
    pairs += [(task, each) for each in focus.dependants[:MOST_ARROWS].tolist()]
    return pairs + [(cause, task)] * (cause != NONE)


def paint_arrows(lanes: TimelinePainter, focus: Focus) -> None:
    painter, scale, colors = lanes.painter, lanes.scale, theme.now()
    sight = QRectF(scale.left, lanes.area.top(), scale.width, lanes.area.height())
    painter.setClipRect(sight, Qt.ClipOperation.IntersectClip)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for source, target in arrows_of(focus):
        tail_box, head_box = lanes.task_box(source), lanes.task_box(target)
        left, right = min(tail_box.left(), head_box.left()), max(tail_box.right(), head_box.right())
        if right < sight.left() or left > sight.right() or not (tail_box.height() or head_box.height()):
            continue
        tail = _anchor(tail_box, min(tail_box.right(), head_box.left()) - min(tail_box.width() / 2, _INSET), sight)
        head = _anchor(head_box, head_box.left() + min(head_box.width() / 2, _INSET / 2), sight)
        if (head - tail).manhattanLength() < _SHORTEST:
            continue
        binds = (source, target) == (focus.reason.cause, focus.task)
        style = Qt.PenStyle.DashLine if binds and focus.reason.why is Why.STREAM else Qt.PenStyle.SolidLine
        color = colors.accent if binds else theme.mixed(colors.ink, colors.muted, 0.7)
        _arrow(painter, tail, head, QPen(color, 2.2 if binds else 1.0, style), _is_in(tail_box, sight))
        if binds and not _is_in(tail_box, sight):
            _tag(painter, task_title(lanes.chart.result, source), tail, head, color)


def _is_in(box: QRectF, sight: QRectF) -> bool:
    return box.height() > 0 and box.right() >= sight.left() and box.left() <= sight.right()


def _anchor(box: QRectF, x: float, sight: QRectF) -> QPointF:
    """An end that is out of sight stops at the edge behind which it lies."""
    return QPointF(min(max(x, box.left(), sight.left() + 1), sight.right() - 1), box.center().y())


def _arrow(painter: QPainter, tail: QPointF, head: QPointF, pen: QPen, has_dot: bool) -> None:
    across, down = head.x() - tail.x(), head.y() - tail.y()
    if abs(down) < 2:  # Along one row, an arc keeps clear of the bars in between.
        first, second = tail + QPointF(min(across, 0) - 2, -_ARC), head + QPointF(-min(across / 4, 20), -_ARC)
        first += QPointF(min(across / 4, 20), 0)
    else:
        first, second = tail + QPointF(across / 3, down / 8), head - QPointF(across / 3 + 6, down / 3)
    curve = QPainterPath(tail)
    curve.cubicTo(first, second, head)
    wings = [QLineF.fromPolar(_HEAD + pen.widthF(), QLineF(head, second).angle() + turn).p2() for turn in (-24, 24)]
    tip = QPolygonF([head, head + wings[0], head + wings[1]])
    halo = QPen(theme.translucent(theme.now().paper, 0.85), pen.widthF() + 2)
    for each in (halo, pen):
        painter.strokePath(curve, each)
        painter.setPen(each if each is halo else Qt.PenStyle.NoPen)
        painter.setBrush(each.color())
        painter.drawPolygon(tip)
        if has_dot:
            painter.drawEllipse(tail, pen.widthF() + 1.2, pen.widthF() + 1.2)


def _tag(painter: QPainter, name: str, tail: QPointF, head: QPointF, color: QColor) -> None:
    """Names the cause that is out of sight, on the side of its end that is in sight."""
    width = min(width_of(name, 10), _LONGEST_TAG) + 8
    left = min(tail.x() + 3, painter.clipBoundingRect().right() - width)
    box = QRectF(left, tail.y() + 3 if tail.y() <= head.y() else tail.y() - 17, width, 14)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(color)
    painter.drawRoundedRect(box, 3, 3)
    draw_text(painter, box.adjusted(3, 0, -3, 0), name, theme.now().paper, 0.5, 10)
