"""Dragging ops and stage boundaries, with a forecast of what each drop would do."""

from studio.ui.drag.dragging import Dragging
from studio.ui.drag.grip import ADDING_KEYS, Grip
from studio.ui.drag.proposals import move_selection, target_name
from studio.ui.drag.sites import edge_push

__all__ = ["ADDING_KEYS", "Dragging", "Grip", "edge_push", "move_selection", "target_name"]
