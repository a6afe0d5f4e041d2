"""The badges that tell, on each target of a view, what dropping there would give."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import QRect, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent, QPen, QRegion
from PySide6.QtWidgets import QWidget

from studio.engine.edit.moves import OntoPartition, Target
from studio.model.units import SIZE, TIME
from studio.ui import theme
from studio.ui.drag.forecast import Verdict
from studio.ui.figures import change_between
from studio.ui.text import draw_text, width_of

PIXELS, HEIGHT, PADDING, GAP, MARGIN = 10, 16, 5, 5, 2
Words = tuple[tuple[str, QColor], ...]


@dataclass(frozen=True)
class Badge:
    target: Target
    box: QRect
    words: Words
    edge: QColor
    fill: QColor

    @property
    def text(self) -> str:
        return " ".join(text for text, _ in self.words)


def badge_for(target: Target, area: QRect, verdict: Verdict, now_us: float, is_best: bool) -> Badge | None:
    """At the right of the area, in the fullest wording that fits."""
    colors = theme.now()
    fitting = (each for each in _wordings(verdict, now_us, is_best) if _width(each) <= area.width() - MARGIN)
    words = next(fitting, None)
    if words is None or area.height() < HEIGHT // 2:
        return None
    box = QRect(area.right() - MARGIN - _width(words) + 1, _top(target, area), _width(words), HEIGHT)
    accent = colors.bad if verdict.fault else colors.good if is_best else None
    fill = theme.mixed(colors.paper, accent, 0.12) if accent else colors.paper
    return Badge(target, box, words, accent or colors.border, fill)


def _top(target: Target, area: QRect) -> int:
    """In the middle of a row, on top of a card if there is room, and else at the foot, where it hides least."""
    if area.height() < 2 * HEIGHT:
        return area.top() + (area.height() - HEIGHT) // 2
    if isinstance(target, OntoPartition) and area.top() > HEIGHT:
        return area.top() - HEIGHT - 1
    return area.bottom() - HEIGHT - MARGIN


def _wordings(verdict: Verdict, now_us: float, is_best: bool) -> list[Words]:
    colors = theme.now()
    fault: Words = ((f"✕ {verdict.fault}", colors.bad),)
    cross: Words = (("✕", colors.bad),)
    if verdict.step_us is None:
        return [fault, cross] if verdict.fault else [(("no move", colors.muted),)]
    step = (TIME.format(verdict.step_us), colors.ink)
    text, color = change_between(now_us, verdict.step_us)
    change = (text.replace("no change", "±0").replace(" ", ""), color)
    is_over = verdict.memory_bytes > verdict.capacity_bytes
    memory = ("⚠ " * is_over + SIZE.format(verdict.memory_bytes), colors.warning if is_over else colors.muted)
    if verdict.fault:
        return [(*fault, step, change, memory), (*fault, step), fault, cross]
    best: Words = (("★ best", colors.good),) if is_best else ()
    star: Words = (("★", colors.good),) if is_best else ()
    return [
        (*best, step, change, memory),
        (*star, step, change, memory),
        (*star, step, memory) if is_over else (*star, step, change),
        (*star, change),
    ]


def _width(words: Words) -> int:
    return round(sum(width_of(text, PIXELS) for text, _ in words)) + GAP * (len(words) - 1) + 2 * PADDING


class BadgeLayer(QWidget):
    """It lies over a view's viewport, as its sibling, so that scrolling does not carry it off."""

    def __init__(self, viewport: QWidget, find: Callable[[], list[Badge]]) -> None:
        super().__init__(viewport.parentWidget())
        self.badges: list[Badge] = []
        self._viewport, self._find = viewport, find
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hide()

    def refresh(self) -> None:
        """Only what differs is painted again, since the view below has to paint that too."""
        before, self.badges = self.badges, self._find()
        self.setGeometry(self._viewport.geometry())
        if self.isHidden():
            self.show()
            self.raise_()
        region = QRegion()
        for these, those in ((before, self.badges), (self.badges, before)):
            for badge in these:
                if badge not in those:
                    region += badge.box
        self.update(region)

    def clear(self) -> None:
        self.badges = []
        self.hide()

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for badge in self.badges:
                if event.region().intersects(badge.box):
                    _draw(painter, badge)


def _draw(painter: QPainter, badge: Badge) -> None:
    box = QRectF(badge.box)
    painter.setPen(QPen(badge.edge, 1))
    painter.setBrush(badge.fill)
    painter.drawRoundedRect(box.adjusted(0.5, 0.5, -0.5, -0.5), 4, 4)
    box.setLeft(box.left() + PADDING)
    for text, color in badge.words:
        draw_text(painter, box, text, color, pixels=PIXELS)
        box.setLeft(box.left() + width_of(text, PIXELS) + GAP)
