"""The lanes as last painted, so that a hover or a drag redraws only what lies over them."""

from dataclasses import replace

from PySide6.QtCore import QPointF
from PySide6.QtGui import QPainter, QPixmap

from studio.ui import theme
from studio.ui.timeline.painter import TimelinePainter


class Backdrop:
    """A picture is kept only when it is wanted a second time: a pan or an edit would pay for the copy in vain."""

    def __init__(self) -> None:
        self._pixmap, self._is_kept = QPixmap(), False
        self._shown: TimelinePainter | None = None
        self._theme = theme.now()

    def draw(self, lanes: TimelinePainter) -> None:
        is_new = self._shown is None or self._theme is not theme.now() or not _same_picture(self._shown, lanes)
        if is_new:
            self._shown, self._theme, self._is_kept = lanes, theme.now(), False
        if is_new and lanes.density.is_integer():  # At other densities, the copy could lie a pixel off.
            lanes.painter.save()
            _paint(lanes)
            lanes.painter.restore()
            return
        if not self._is_kept:
            self._keep(lanes)
        lanes.painter.drawPixmap(QPointF(), self._pixmap)

    def _keep(self, lanes: TimelinePainter) -> None:
        size = (lanes.area.size() * lanes.density).toSize()
        if size != self._pixmap.size():
            self._pixmap = QPixmap(size)
        self._pixmap.setDevicePixelRatio(lanes.density)
        with QPainter(self._pixmap) as painter:
            _paint(replace(lanes, painter=painter))
        self._is_kept = True


def _paint(lanes: TimelinePainter) -> None:
    lanes.painter.fillRect(lanes.area.adjusted(0, 0, 1, 1), theme.now().paper)
    lanes.paint()


def _same_picture(one: TimelinePainter, other: TimelinePainter) -> bool:
    """Charts, layouts and marks are replaced, never changed, so identity tells."""
    is_same = (getattr(one, name) is getattr(other, name) for name in ("chart", "layout", "marks", "matches", "only"))
    is_equal = (getattr(one, name) == getattr(other, name) for name in ("scale", "area", "scroll", "density", "task"))
    return all(is_same) and all(is_equal)
