"""How a view begins a drag."""

from collections.abc import Callable

import numpy as np
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QApplication

from studio.model.arrays import NONE
from studio.ui.document import Document
from studio.ui.drag.dragging import Dragging
from studio.ui.selection import Selection, all_marked

ADDING_KEYS = Qt.KeyboardModifier.ControlModifier


class Grip:
    """The press, move and release by which a view selects things and starts to drag them."""

    def __init__(self, document: Document, dragging: Dragging) -> None:
        self._document, self._dragging = document, dragging
        self._pressed_at: QPoint | None = None
        self._on_click: Callable[[], None] | None = None

    @property
    def pressing(self) -> bool:
        return self._pressed_at is not None

    def press(self, event: QMouseEvent, hit: Selection) -> None:
        """A press inside a selection of ops leaves it be, so that it can be dragged whole; the release narrows it."""
        document, self._pressed_at, self._on_click = self._document, event.position().toPoint(), None
        held = document.selection
        if event.modifiers() & ADDING_KEYS:
            document.select(document.selection.toggled(hit))
        elif held.partition == held.device == held.task == NONE and self._is_part_of_more(hit):
            self._on_click = lambda: document.select(hit)
        else:
            document.select(hit)

    def point_at(self, hit: Selection | None) -> None:
        """A context menu acts on what is under it, or on the selection if that is part of it."""
        selection = self._document.selection
        if hit and (
            not self._is_selected(hit)
            or selection.task != NONE
            or NONE not in (hit.partition, selection.device)
            or hit.device != NONE
        ):
            self._document.select(hit)

    def move(self, event: QMouseEvent) -> bool:
        """Whether the event belongs to a press that this grip holds."""
        if self._pressed_at is None or not event.buttons() & Qt.MouseButton.LeftButton:
            return False
        if (event.position().toPoint() - self._pressed_at).manhattanLength() >= QApplication.startDragDistance():
            self._pressed_at = self._on_click = None
            if not self._document.is_trace:
                self._dragging.begin(event)
        return True

    def release(self) -> None:
        on_click, self._pressed_at, self._on_click = self._on_click, None, None
        if on_click:
            on_click()

    def _is_part_of_more(self, hit: Selection) -> bool:
        return self._is_selected(hit) and len(np.setdiff1d(self._document.selection.ops, hit.ops)) > 0

    def _is_selected(self, hit: Selection) -> bool:
        """Views differ in whether a layer includes its constant ops, so those do not count."""
        result = self._document.result
        return result is not None and all_marked(result.project.graph, hit.ops, self._document.marks)
