"""The lanes as last painted, so that a hover or a drag redraws only what lies over them."""

from dataclasses import replace

from PySide6.QtCore import QPointF
from PySide6.QtGui import QPainter, QPixmap

from studio.ui import theme
from studio.ui.timeline.painter import TimelinePainter


class Backdrop:
    def __init__(self) -> None:
        self._pixmap = QPixmap()
        self._shown: TimelinePainter | None = None
        self._theme = theme.now()

    def draw(self, lanes: TimelinePainter) -> None:
        if self._shown is None or self._theme is not theme.now() or not _same_picture(self._shown, lanes):
            self._theme = theme.now()
            size = (lanes.area.size() * lanes.density).toSize()
            if size != self._pixmap.size():
                self._pixmap = QPixmap(size)
            self._pixmap.setDevicePixelRatio(lanes.density)
            self._pixmap.fill(theme.now().paper)
            with QPainter(self._pixmap) as painter:
                self._shown = replace(lanes, painter=painter)
                self._shown.paint()
        lanes.painter.drawPixmap(QPointF(), self._pixmap)


def _same_picture(one: TimelinePainter, other: TimelinePainter) -> bool:
    """Charts, layouts and marks are replaced, never changed, so identity tells."""
    return all(getattr(one, name) is getattr(other, name) for name in ("chart", "layout", "marks", "matches")) and all(
        getattr(one, name) == getattr(other, name) for name in ("scale", "area", "scroll", "density", "task")
    )
