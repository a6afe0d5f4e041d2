"""Dragging ops within and between views, with a preview of what the drop would do.

This follows the pointer itself rather than through QDrag, which blocks, and does nothing offscreen.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from typing import Protocol

import numpy as np
from PySide6.QtCore import QEvent, QObject, QPoint, QRect, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QLabel, QWidget

from studio.engine.edit.launch_order import Leeway, with_move
from studio.engine.edit.moves import OntoDevice, OntoPartition, Target, move
from studio.engine.evaluate import evaluate
from studio.engine.outline import describe
from studio.model.arrays import NONE, Flags, Ints
from studio.model.errors import counted
from studio.model.recipe import HandMove
from studio.model.result import Result
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.figures import figures_of
from studio.ui.reordering import Slot, launch
from studio.ui.selection import Selection
from studio.ui.worker import Worker

EXACT_KEYS = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.AltModifier
ADDING_KEYS = Qt.KeyboardModifier.ControlModifier
HINT_WIDTH = 380
EDGE_PIXELS = 16
SCROLL_AFTER_MS, SCROLL_EVERY_MS = 250, 40


class DropSite(Protocol):
    def viewport(self) -> QWidget: ...

    def target_at(self, point: QPoint) -> Target | HandMove | None: ...

    def show_target(self, target: Target | None, dragging: bool) -> None: ...

    def scroll_towards(self, point: QPoint) -> None:
        """One step, if the point is near an edge."""


def edge_push(point: QPoint, area: QRect) -> QPoint:
    """-1, 0 or 1 each way: the edges of the area that the point is just inside of."""
    if not area.contains(point):
        return QPoint()
    x, y = point.x(), point.y()
    return QPoint(
        (x > area.right() - EDGE_PIXELS) - (x < area.left() + EDGE_PIXELS),
        (y > area.bottom() - EDGE_PIXELS) - (y < area.top() + EDGE_PIXELS),
    )


def target_name(result: Result, target: Target) -> str:
    if isinstance(target, OntoDevice):
        return f"to {result.project.cluster.devices[target.device].name}"
    if isinstance(target, OntoPartition):
        return f"into {result.project.plan.partitions[target.partition].name}"
    return "to a new partition"


def move_selection(document: Document, target: Target) -> None:
    result, ops = document.result, document.selection.ops
    if result and len(ops):
        label = f"Move {describe(result.project.graph, ops)} {target_name(result, target)}"
        document.edit_as_shown(label, lambda project: move(project, ops, target).project)


@dataclass(frozen=True, eq=False)
class _Preview:
    moved: Flags
    lines: list[str]
    """As HTML."""
    slot: Slot | None = None


def _preview(before: Result, ops: Ints, target: Target) -> _Preview:
    graph = before.project.graph
    made = move(before.project, ops, target)
    if made.project is before.project:
        return _Preview(Selection(ops).mask(len(graph)), ["Nothing would move."])
    after = evaluate(made.project)
    others = (made.moved & ~Selection(ops).mask(len(graph))).nonzero()[0]
    lines = []
    if len(others):
        brought = escape(f"{counted(len(others), 'more op')} ({describe(graph, others)})")
        lines.append(f"Brings {brought}, to avoid a cycle. Hold Shift to move only the selection.")
    if (pieces := len(after.placement.partitions)) != len(before.placement.partitions):
        lines.append(f"Partitions: {len(before.placement.partitions)} → {pieces}")
    lines += _changes(before, after)
    lines += (
        f'<span style="color:{theme.now().bad.name()}">{escape(problem.message)}</span>'
        for problem in after.problems[:1]
    )
    return _Preview(made.moved, lines)


def _preview_launch(before: Result, task: int, wanted: HandMove) -> _Preview:
    leeway = Leeway.of(before.project, wanted.op)
    allowed = leeway.towards(wanted)
    if allowed:
        lines = [escape(f"{'After' if allowed.after else 'Before'} {allowed.anchor}")]
        lines += _changes(before, evaluate(with_move(before.project, allowed)))
    elif len(leeway.earlier) or len(leeway.later):
        lines = [f"It stays. It may pass {len(leeway.earlier)} earlier and {counted(len(leeway.later), 'later op')}."]
    else:
        lines = ["Its dependencies hold it in place."]
    return _Preview(np.zeros(len(before.project.graph), bool), lines, Slot.of(before, task, leeway, allowed))


def _changes(before: Result, after: Result) -> Iterator[str]:
    for figure in figures_of(after)[:2]:
        change, color = figure.change(before, after)
        yield f'{figure.title}: {figure.text(after)} <span style="color:{color.name()}">{change}</span>'


class Dragging(QObject):
    """Between `begin` and the drop, this takes the application's mouse and key events."""

    slot_changed = Signal()

    def __init__(self, document: Document, window: QWidget) -> None:
        super().__init__(window)
        self.sites: list[DropSite] = []
        self.active = False
        self._document, self._window = document, window
        self._worker = Worker(self)
        self.slot: Slot | None = None
        """While a task is dragged along its stream."""
        self._target: Target | HandMove | None = None
        self._pointer, self._keys = QPoint(), Qt.KeyboardModifier.NoModifier
        self._rest = QTimer(self, singleShot=True)
        self._rest.timeout.connect(self._scroll)
        self.hint = QLabel(window, textFormat=Qt.TextFormat.RichText, wordWrap=True)
        self.hint.hide()
        self.hint.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.hint.setStyleSheet("background: palette(base); border: 1px solid palette(link); padding: 6px")
        document.changed.connect(self.cancel)
        document.state_changed.connect(self._clear_if_idle)

    @property
    def previewing(self) -> bool:
        return self._worker.busy

    def begin(self, event: QMouseEvent) -> None:
        if self.active or not len(self._document.selection.ops):
            return
        self.active, self._target = True, None
        QApplication.setOverrideCursor(Qt.CursorShape.ClosedHandCursor)
        _application().installEventFilter(self)
        self._say([])
        self._follow(event.globalPosition().toPoint(), event.modifiers())

    def cancel(self) -> None:
        self._let_go()
        self._clear()

    def close(self) -> bool:
        self.cancel()
        return self._worker.stop()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if not watched.isWidgetType():
            return False
        if isinstance(event, QMouseEvent) and kind == QEvent.Type.MouseMove:
            self._follow(event.globalPosition().toPoint(), event.modifiers())
        elif isinstance(event, QMouseEvent) and kind == QEvent.Type.MouseButtonRelease:
            self._follow(event.globalPosition().toPoint(), event.modifiers())
            self._drop()
        elif isinstance(event, QKeyEvent):
            self._key(event)
        elif kind == QEvent.Type.MouseButtonPress:
            self.cancel()
        else:
            if kind == QEvent.Type.WindowDeactivate and watched is self._window:
                self.cancel()
            return False
        return True

    def _drop(self) -> None:
        """The preview stays until the result is in. Painting the old plan once more would only hold the worker up."""
        self._let_go()
        if isinstance(self._target, HandMove):
            launch(self._document, self._target)
        elif self._target:
            move_selection(self._document, self._target)
        self._clear_if_idle()

    def _let_go(self) -> None:
        if self.active:
            self.active = False
            _application().removeEventFilter(self)
            QApplication.restoreOverrideCursor()
            self._rest.stop()
            self._worker.drop_pending()

    def _clear_if_idle(self) -> None:
        if not self.active and self._document.running is None:
            self._clear()

    def _clear(self) -> None:
        if not self.hint.isHidden():
            self.hint.hide()
            self._show_slot(None)
            for site in self.sites:
                site.show_target(None, dragging=False)
            self._document.mark(None)

    def _key(self, event: QKeyEvent) -> None:
        event.accept()  # For a ShortcutOverride, this keeps the menus' shortcuts out.
        pressed = event.type() == QEvent.Type.KeyPress
        if event.key() == Qt.Key.Key_Escape and pressed:
            self.cancel()
        elif event.key() in (Qt.Key.Key_Shift, Qt.Key.Key_Alt) and event.type() != QEvent.Type.ShortcutOverride:
            self._follow(self._pointer, EXACT_KEYS if pressed else Qt.KeyboardModifier.NoModifier)

    def _scroll(self) -> None:
        """A pointer that rests at the edge of a view scrolls it; one that passes on its way to another does not."""
        for site in self.sites:
            if site.viewport().isVisible():
                site.scroll_towards(site.viewport().mapFromGlobal(self._pointer))
        self._follow(self._pointer, self._keys)
        self._rest.start(SCROLL_EVERY_MS)

    def _follow(self, pointer: QPoint, keys: Qt.KeyboardModifier) -> None:
        if (pointer - self._pointer).manhattanLength() > 2 or not self._rest.isActive():
            self._rest.start(SCROLL_AFTER_MS)
        self._pointer, self._keys, target = pointer, keys, None
        for site in self.sites:
            area = site.viewport()
            if area.isVisible() and area.rect().contains(point := area.mapFromGlobal(pointer)):
                target = site.target_at(point)
        if isinstance(target, OntoPartition):
            target = replace(target, exactly=bool(keys & EXACT_KEYS))
        for site in self.sites:
            site.show_target(*((None, False) if isinstance(target, HandMove) else (target, True)))
        if target != self._target:
            self._target = target
            self._request_preview()
        self._place_hint()

    def _request_preview(self) -> None:
        result, ops, target = self._document.result, self._document.selection.ops, self._target
        self._worker.drop_pending()
        self._say([])
        if not isinstance(target, HandMove):
            self._document.mark(None)
            self._show_slot(None)
        if result and target:
            if isinstance(target, HandMove):
                work = partial(_preview_launch, result, self._document.selection.task, target)
            else:
                work = partial(_preview, result, ops, target)
            self._worker.submit(work, self._show, lambda why: self._say([escape(why)]))

    def _show_slot(self, slot: Slot | None) -> None:
        if slot != self.slot:
            self.slot = slot
            self.slot_changed.emit()

    def _show(self, preview: _Preview) -> None:
        self._document.mark(preview.moved | self._document.selection.mask(len(preview.moved)))
        self._show_slot(preview.slot)
        self._say(preview.lines)

    def _say(self, lines: list[str]) -> None:
        result = self._document.result
        if result is None:
            return
        if isinstance(self._target, HandMove):
            title = f"Reorder {self._target.op}"
        else:
            where = target_name(result, self._target) if self._target else ""
            title = f"Move {describe(result.project.graph, self._document.selection.ops)} {where}"
        advice = [] if self._target else ["Drop on a device, a partition or empty space. Esc cancels."]
        self.hint.setText("<br>".join([f"<b>{escape(title)}</b>", *lines, *advice]))
        self.hint.setWordWrap(False)
        width = min(self.hint.sizeHint().width(), HINT_WIDTH)
        self.hint.setWordWrap(True)
        self.hint.resize(width, self.hint.heightForWidth(width))
        self._place_hint()

    def _place_hint(self) -> None:
        pointer, size, room = self._window.mapFromGlobal(self._pointer), self.hint.size(), self._window.size()
        x, y = pointer.x() + 18, pointer.y() + 18
        self.hint.move(
            x if x + size.width() <= room.width() else pointer.x() - 12 - size.width(),
            y if y + size.height() <= room.height() else pointer.y() - 12 - size.height(),
        )
        if self.hint.isHidden():
            self.hint.show()
            self.hint.raise_()


def _application() -> QObject:
    application = QApplication.instance()
    assert application is not None
    return application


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
        elif held.covers(hit) and len(held.ops) > len(hit.ops) and held.partition == held.device == held.task == NONE:
            self._on_click = lambda: document.select(hit)
        else:
            document.select(hit)

    def point_at(self, hit: Selection | None) -> None:
        """A context menu acts on what is under it, or on the selection if that is part of it."""
        selection = self._document.selection
        if hit and (
            not selection.covers(hit)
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
