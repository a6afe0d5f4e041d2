"""Text of one size at any zoom: names from afar, shapes from near, and where one is once titles are out of sight."""

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QPainter

from studio.engine.layout.diagram import Diagram
from studio.ui import theme
from studio.ui.dag.camera import Camera
from studio.ui.text import draw_text, tails, width_of

MOST, HEIGHT = 400, 13

Caption = tuple[QRectF, str, bool]
"""The room for it in the scene, its text, and whether that is a name."""


def paint_captions(painter: QPainter, captions: list[Caption], zoom: float) -> None:
    """None covers an earlier one."""
    colors = theme.now()
    painter.scale(1 / zoom, 1 / zoom)
    taken: list[QRectF] = []
    for room, whole, is_name in captions[:MOST]:
        choices = tails(whole) if is_name else (whole,)
        text = next((each for each in choices if width_of(each, 10, is_name) + 4 <= room.width() * zoom), "")
        box = QRectF(room.left() * zoom, room.top() * zoom, width_of(text, 10, is_name) + 4, HEIGHT)
        if text and not any(map(box.intersects, taken)):
            taken.append(box)
            if is_name:
                painter.fillRect(box, theme.translucent(colors.paper, 0.85))
            draw_text(painter, box, text, colors.ink if is_name else colors.muted, 0.5, 10, is_name)
    painter.scale(zoom, zoom)


def trail(diagram: Diagram, camera: Camera) -> str:
    """The open boxes round the middle of the view, unless the outermost one's title tells as much."""
    seen = camera.seen
    place = diagram.at(seen.center().x(), seen.center().y())
    around = [each for each in place.lineage if each.inner] if place else []
    if all(seen.contains(QPointF(each.rect[0] + 20, each.rect[1] + 8)) for each in around):
        return ""
    return " › ".join(each.label for each in around)


def paint_trail(painter: QPainter, text: str, room: float) -> None:
    box = QRectF(0, 0, min(width_of(text, 10) + 12, room), 16)
    painter.fillRect(box, theme.translucent(theme.now().panel, 0.92))
    draw_text(painter, box.adjusted(5, 0, -5, 0), text, theme.now().ink, pixels=10)
