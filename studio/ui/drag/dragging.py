"""The drag, and how a view starts one. It follows the pointer itself, since QDrag blocks and does nothing offscreen."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PySide6.QtCore import QEvent, QObject, QPoint, QRect, Qt, QTimer, Signal
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QApplication, QWidget

from studio.engine.edit.boundaries import Cut
from studio.engine.edit.moves import OntoPartition, Target
from studio.model.arrays import NONE
from studio.model.recipe import HandMove
from studio.ui.core.document import Document
from studio.ui.core.selection import Selection, all_marked
from studio.ui.drag.badges import BadgeLayer, Hint, badge_for
from studio.ui.drag.forecast import Forecast, Forecaster
from studio.ui.drag.proposals import DropSite, Proposal, carry_out, label_of
from studio.ui.drag.reorder import Slot
from studio.ui.widgets.when_shown import in_sight

EXACT_KEYS = Qt.KeyboardModifier.ShiftModifier | Qt.KeyboardModifier.AltModifier
SCROLL_AFTER_MS, SCROLL_EVERY_MS = 250, 40
Aim = Callable[[QPoint, bool], Cut]
"""Where a boundary goes for a pointer on the screen, and whether it may stop at any op."""
ADDING_KEYS = Qt.KeyboardModifier.ControlModifier


class Dragging(QObject):
    """Between `begin` and the drop, this takes the application's mouse and key events."""

    slot_changed = Signal()

    def __init__(self, document: Document, window: QWidget) -> None:
        super().__init__(window)
        self.sites: list[DropSite] = []
        self.active = False
        self.proposal: Proposal | None = None
        self.slot: Slot | None = None
        """While a task is dragged along its stream."""
        self.hint = Hint(window)
        self.layers: dict[DropSite, BadgeLayer] = {}
        self._document, self._window = document, window
        self._forecaster = Forecaster(self)
        self._aim: Aim | None = None
        self._targets: dict[DropSite, list[tuple[Target, QRect]]] = {}
        self._above: QWidget | None = None
        self._shown: Forecast | None = None
        self._pointer, self._exactly = QPoint(), False
        self._rest = QTimer(self, singleShot=True)
        self._rest.timeout.connect(self._scroll)
        self._forecaster.answered.connect(self._show)
        document.opened.connect(self.cancel)
        document.changed.connect(self._forget_target)
        document.changed.connect(self._start_over, Qt.ConnectionType.QueuedConnection)  # Once the views have.
        document.state_changed.connect(self._clear_if_idle)

    @property
    def previewing(self) -> bool:
        return self._forecaster.worker.busy

    def begin(self, event: QMouseEvent, aim: Aim | None = None, above: QWidget | None = None) -> None:
        """Drag the selection, or with an `aim` a boundary. The hint keeps `above` a view, if one is given."""
        document = self._document
        if self.active or not (aim or len(document.selection.ops)):
            return
        self.active, self.proposal, self._aim, document.holds_still = True, None, aim, True
        self._above = above
        self._forecaster.start(document.snapshot, document.selection)
        QApplication.setOverrideCursor(Qt.CursorShape.SplitHCursor if aim else Qt.CursorShape.ClosedHandCursor)
        _application().installEventFilter(self)
        self._follow(event.globalPosition().toPoint(), bool(event.modifiers() & EXACT_KEYS))

    def cancel(self) -> None:
        self._let_go()
        self._clear()

    def close(self) -> bool:
        self.cancel()
        return self._forecaster.worker.stop()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        kind = event.type()
        if not watched.isWidgetType():
            return False
        if isinstance(event, QMouseEvent) and kind == QEvent.Type.MouseMove:
            self._follow(event.globalPosition().toPoint(), bool(event.modifiers() & EXACT_KEYS))
        elif isinstance(event, QMouseEvent) and kind == QEvent.Type.MouseButtonRelease:
            self._pointer, self._exactly = event.globalPosition().toPoint(), bool(event.modifiers() & EXACT_KEYS)
            self._drop(self._proposal_here())
        elif isinstance(event, QKeyEvent):
            self._key(event)
        elif kind == QEvent.Type.MouseButtonPress:
            self.cancel()
        else:
            if kind == QEvent.Type.WindowDeactivate and watched is self._window:
                self.cancel()
            return False
        return True

    def _drop(self, proposal: Proposal | None) -> None:
        """The preview stays until the result is in. Painting the old plan once more would only hold the worker up."""
        before = self._forecaster.before
        found = self._forecaster.forecasts.get(proposal) if proposal else None
        self._let_go()
        is_done = before and found and found.after and self._document.adopt(before, found.after)
        stays = found and not found.after and not found.verdict.fault
        if proposal and not is_done and not stays:
            carry_out(self._document, proposal)
        self._clear_if_idle()

    def _let_go(self) -> None:
        if self.active:
            self.active = self._document.holds_still = False
            _application().removeEventFilter(self)
            QApplication.restoreOverrideCursor()
            self._rest.stop()
            self._forecaster.stop()

    def _clear_if_idle(self) -> None:
        if not self.active and self._document.running is None:
            self._clear()

    def _clear(self) -> None:
        if not self.hint.isHidden():
            self.hint.hide()
            self.proposal = self._aim = None
            self._preview(None)
            for site in self.sites:
                site.show_target(None, dragging=False)
            for layer in self.layers.values():
                layer.clear()

    def _forget_target(self) -> None:
        """It is a position in the old plan, and a frame may come before the drag has started over."""
        if not self.hint.isHidden():
            for site in self.sites:
                site.show_target(None, dragging=self.active)

    def _start_over(self) -> None:
        """A job has ended under the drag, which goes on from the new plan. A boundary is gone with the old one."""
        document, before = self._document, self._forecaster.before
        if not self.active or before is None or document.snapshot is None or document.snapshot is before:
            return
        if document.snapshot.project.plan is not before.project.plan if self._aim else not len(document.selection.ops):
            self.cancel()
            document.noted.emit("The plan changed during the drag, which was canceled.")
        else:
            self._forecaster.start(document.snapshot, document.selection)
            self._follow(self._pointer, self._exactly)

    def _key(self, event: QKeyEvent) -> None:
        event.accept()  # For a ShortcutOverride, this keeps the menus' shortcuts out.
        pressed = event.type() == QEvent.Type.KeyPress
        if event.key() == Qt.Key.Key_Escape and pressed:
            self.cancel()
        elif event.key() in (Qt.Key.Key_Shift, Qt.Key.Key_Alt) and event.type() != QEvent.Type.ShortcutOverride:
            self._follow(self._pointer, pressed)

    def _scroll(self) -> None:
        """A pointer that rests at the edge of a view scrolls it; one that passes on its way to another does not."""
        for site in self._open_sites():
            site.scroll_towards(site.viewport().mapFromGlobal(self._pointer))
        self._follow(self._pointer, self._exactly, unless_same=True)
        self._rest.start(SCROLL_EVERY_MS)

    def _open_sites(self) -> list[DropSite]:
        return [] if self._aim else [site for site in self.sites if in_sight(site.viewport())]

    def _proposal_here(self) -> Proposal | None:
        if self._aim:
            return self._aim(self._pointer, self._exactly)
        for site in self._open_sites():
            if site.viewport().rect().contains(point := site.viewport().mapFromGlobal(self._pointer)):
                target = site.target_at(point)
                return replace(target, exactly=self._exactly) if isinstance(target, OntoPartition) else target
        return None

    def _targets_of(self, site: DropSite) -> list[tuple[Target, QRect]]:
        """None while a task is dragged along its stream, which is about order and not about place."""
        whole = site.viewport().rect()
        return [
            (replace(target, exactly=self._exactly) if isinstance(target, OntoPartition) else target, area & whole)
            for target, area in (() if isinstance(self.proposal, HandMove) else site.drop_targets())
            if area.intersects(whole)
        ]

    def _follow(self, pointer: QPoint, exactly: bool, unless_same: bool = False) -> None:
        if (pointer - self._pointer).manhattanLength() > 2 or not self._rest.isActive():
            self._rest.start(SCROLL_AFTER_MS)
        was = self._pointer, self.proposal, self._targets
        self._pointer, self._exactly = pointer, exactly
        self.proposal = proposal = self._proposal_here()
        self._targets = {site: self._targets_of(site) for site in self._open_sites()}
        if unless_same and was == (pointer, proposal, self._targets):
            return
        for site in self.sites:
            site.show_target(*((None, False) if isinstance(proposal, HandMove | Cut) else (proposal, True)))
        distances = [
            ((site.viewport().mapToGlobal(area.center()) - pointer).manhattanLength(), target)
            for site, targets in self._targets.items()
            for target, area in targets
        ]
        self._forecaster.want(proposal, (target for _, target in sorted(distances, key=lambda pair: pair[0])))
        self._show()

    def _show(self) -> None:
        """Until the forecast for a new target is in, the last preview stays, so that the views do not flash."""
        document, proposal, before = self._document, self.proposal, self._forecaster.before
        if before is None:
            return
        found = self._forecaster.forecasts.get(proposal) if proposal else None
        if found or proposal is None:
            self._preview(found)
        advice = [] if proposal else ["Drop on a device, a partition or empty space. Esc cancels."]
        if document.stoppable:
            advice.append(f"{document.stoppable} is running. Dropping stops it; Esc lets it go on.")
        self.hint.describe(label_of(before.result, document.selection.ops, proposal), before.result, found, advice)
        self.hint.follow(self._pointer, self._above)
        verdicts, best, now_us = self._forecaster.verdicts, self._forecaster.best(), before.result.makespan_us
        for site, targets in self._targets.items():
            badges = (badge_for(it, area, verdicts[it], now_us, it in best) for it, area in targets if it in verdicts)
            if site not in self.layers:
                self.layers[site] = BadgeLayer(site.viewport())
            self.layers[site].present([badge for badge in badges if badge])

    def _preview(self, found: Forecast | None) -> None:
        if found is self._shown:
            return
        self._shown, document = found, self._document
        slot = found.slot if found else None
        # A task that is dragged along its stream aims at the gaps between its neighbors, which must stay put.
        document.show_preview(found.after if found and not slot else None)
        marks = Selection(found.moved).mask(len(document.marks)) if found else None
        document.mark(marks if marks is None or self._aim else marks | document.selection.mask(len(marks)))
        if slot != self.slot:
            self.slot = slot
            self.slot_changed.emit()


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
        elif held.partition == held.device == held.task == NONE and self._is_part_of_more(hit):
            pressed_on = document.result  # An edit or a file may arrive before the release.
            self._on_click = lambda: document.select(hit) if document.result is pressed_on else None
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
