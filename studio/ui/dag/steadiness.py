"""Moving the camera so that the user keeps their bearings."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF

from studio.engine.layout.diagram import Diagram, Place
from studio.engine.layout.folds import Key
from studio.model.arrays import NONE, Ints
from studio.ui.dag.camera import Camera


def hold_still(camera: Camera, before: Diagram, after: Diagram, anchor: Key) -> bool:
    """Keep a box's corner where it is on screen: `anchor`, or else the one in the middle. False if no box lasts."""
    middle = camera.seen.center()

    def distance(place: Place) -> float:
        return (QRectF(*place.rect).center() - middle).manhattanLength()

    place = before.nearest(anchor) or before.at(middle.x(), middle.y())
    for old in (*reversed(place.lineage if place else ()), *sorted(before.top, key=distance)[:8]):
        if (new := after.nearest(old.key)) and new.key == old.key:
            camera.look(camera.corner + QPointF(*new.rect[:2]) - QPointF(*old.rect[:2]))
            return True
    return False


def show_ops(camera: Camera, diagram: Diagram, ops: Ints) -> None:
    """Scroll to the box that holds the first of them, unless one that holds any is in sight. Nothing unfolds."""
    place = diagram.holding(ops)
    if place and not camera.seen.contains(QRectF(*place.head)) and not _is_in_sight(camera.seen, diagram, None, ops):
        camera.show(QRectF(*place.rect))


def _is_in_sight(seen: QRectF, diagram: Diagram, parent: Place | None, ops: Ints) -> bool:
    box = diagram.inside(parent)[0]
    assert box is not None
    owners = box.level.owners(ops)
    for child in np.unique(owners[owners != NONE]).tolist():
        place = diagram.child(parent, child)
        part, own = QRectF(*place.rect).intersected(seen), ops[owners == child]
        shows = part.width() >= min(place.rect[2], seen.width() / 2) - 1 and part.height() >= min(place.rect[3], 40) - 1
        if shows and (not place.inner or len(own) == len(place.ops) or _is_in_sight(seen, diagram, place, own)):
            return True
    return False
