"""Where an arrow key leads."""

from studio.engine.layout.diagram import Diagram, Place


def neighbour(diagram: Diagram, place: Place, across: int, down: int) -> Place | None:
    """Down enters an open box, and up leaves it by its title. Else the nearest that way, climbing out if need be."""
    if down > 0 and place.inner:
        return _first(diagram.children(place))
    start, current = _middle(place), place
    while True:
        ahead = []
        for other in diagram.children(current.parent):
            x, y = (theirs - ours for theirs, ours in zip(_middle(other), start, strict=True))
            if other.child != current.child and _lies_beyond(other, current, across, down):
                ahead.append((abs(x * across + y * down) + 2 * abs(x * down + y * across), other.child, other))
        if down and (following := _along_chain(diagram, current, down)) and not ahead:
            return following
        if ahead:
            return min(ahead)[2]
        if current.parent is None or down < 0:
            return current.parent
        current = current.parent


def _along_chain(diagram: Diagram, place: Place, way: int) -> Place | None:
    """From the foot of a wrapped column to the head of the next, or back."""
    shape = place.box.arrangement.skeleton
    rank = shape.rank[place.child] + way
    row = shape.rows[rank] if 0 <= rank < len(shape.rows) and not place.box.arrangement.sideways else []
    return next((diagram.child(place.parent, node) for node in row if node < len(place.box.level)), None)


def _first(places: list[Place]) -> Place:
    return min(places, key=lambda place: (place.box.arrangement.skeleton.rank[place.child], place.rect[0]))


def _middle(place: Place) -> tuple[float, float]:
    left, top, width, height = place.head
    return left + width / 2, top + height / 2


def _lies_beyond(other: Place, place: Place, across: int, down: int) -> bool:
    """Up and down keep to the order of the flow, so they do not hop between the columns of a wrapped chain."""
    axis = 1 if down else 0
    first, second = (place, other) if across + down > 0 else (other, place)
    if down and not place.box.arrangement.sideways:
        rank = place.box.arrangement.skeleton.rank
        if rank[second.child] != rank[first.child] + 1:
            return False
    return first.rect[axis] + first.rect[axis + 2] <= second.rect[axis]
