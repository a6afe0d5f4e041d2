"""Which part of a diagram a widget shows, and how large."""

from dataclasses import dataclass, field
from math import floor

from PySide6.QtCore import QPointF, QRectF, QSizeF

from studio.engine.layout.nesting import LEGIBLE_ZOOM

LEAST_FITTED_ZOOM, MOST_FITTED_ZOOM, MOST_ZOOM = 0.75, 1.25, 4.0
ZOOM_STEPS = 32
KEPT_IN_SIGHT = 60
"""Pixels of the diagram that no pan can take out of the view."""
SPARE = 12


@dataclass
class Camera:
    size: QSizeF = field(default_factory=lambda: QSizeF(1, 1))
    bounds: QRectF = field(default_factory=lambda: QRectF(0, 0, 1, 1))
    corner: QPointF = field(default_factory=QPointF)
    zoom: float = 1.0

    @property
    def seen(self) -> QRectF:
        return QRectF(self.corner, self.size / self.zoom)

    @property
    def whole_zoom(self) -> float:
        return min(self.size.width() / self.bounds.width(), self.size.height() / self.bounds.height())

    @property
    def sees_all(self) -> bool:
        """Margins may be cut."""
        return self.seen.contains(self.bounds.adjusted(8, 8, -8, -8))

    def place(self, point: QPointF) -> QPointF:
        return self.corner + point / self.zoom

    def point(self, place: QPointF) -> QPointF:
        return (place - self.corner) * self.zoom

    def on_screen(self, rect: QRectF) -> QRectF:
        return QRectF(self.point(rect.topLeft()), rect.size() * self.zoom)

    def look(self, corner: QPointF) -> None:
        bounds, seen, kept = self.bounds, self.seen, KEPT_IN_SIGHT / self.zoom
        self.corner = QPointF(
            min(max(corner.x(), bounds.left() + kept - seen.width()), bounds.right() - kept),
            min(max(corner.y(), bounds.top() + kept - seen.height()), bounds.bottom() - kept),
        )

    def scroll(self, pixels: QPointF) -> None:
        """Unlike a pan, this stops at the diagram's edges."""
        bounds, seen, to = self.bounds, self.seen, self.corner + pixels / self.zoom
        self.corner = QPointF(
            min(max(to.x(), min(bounds.left(), seen.left())), max(bounds.right() - seen.width(), seen.left())),
            min(max(to.y(), min(bounds.top(), seen.top())), max(bounds.bottom() - seen.height(), seen.top())),
        )

    def zoom_by(self, factor: float, around: QPointF) -> None:
        place = self.place(around)
        self.zoom = min(max(self.zoom * factor, min(self.whole_zoom / 2, 0.3, self.zoom)), MOST_ZOOM)
        self.look(place - around / self.zoom)

    def fit(self, legibly: bool) -> None:
        """What does not fit legibly keeps the part that was in sight."""
        self.zoom = min(self.whole_zoom, MOST_FITTED_ZOOM)
        if legibly and self.zoom < LEAST_FITTED_ZOOM:
            self.zoom = min(max(self.size.height() / self.bounds.height(), LEGIBLE_ZOOM), 0.9)
        if self.zoom >= LEAST_FITTED_ZOOM:  # Few sizes: most edits then change none, and Qt has the glyphs ready.
            self.zoom = floor(self.zoom * ZOOM_STEPS + 1e-6) / ZOOM_STEPS
        bounds, seen = self.bounds, self.seen
        across, down = seen.width() - bounds.width(), seen.height() - bounds.height()
        self.corner = QPointF(
            bounds.left() - across / 2 if across >= 0 else min(max(seen.left(), bounds.left()), bounds.left() - across),
            bounds.top() - down / 3 if down >= 0 else min(max(seen.top(), bounds.top()), bounds.top() - down),
        )

    def show(self, rect: QRectF) -> None:
        """By the shortest way. Of something too large, its start."""
        seen, spare = self.seen, SPARE / self.zoom
        self.corner = QPointF(
            min(max(seen.left(), rect.right() + spare - seen.width()), rect.left() - spare),
            min(max(seen.top(), rect.bottom() + spare - seen.height()), rect.top() - spare),
        )

    def centre(self, rect: QRectF) -> None:
        """Legibly, and with no more empty space in sight than need be."""
        self.zoom = max(self.zoom, LEGIBLE_ZOOM)
        bounds, seen = self.bounds, self.seen
        across, down = bounds.width() - seen.width(), bounds.height() - seen.height()
        to = rect.center() - QPointF(seen.width(), seen.height()) / 2
        self.corner = QPointF(
            min(max(to.x(), bounds.left()), bounds.left() + across) if across > 0 else bounds.left() + across / 2,
            min(max(to.y(), bounds.top()), bounds.top() + down) if down > 0 else bounds.top() + down / 3,
        )
        if not self.seen.contains(rect):
            self.show(rect)
