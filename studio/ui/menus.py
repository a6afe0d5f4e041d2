"""Turns command records into Qt menus, and keeps them enabled as the document allows."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMainWindow, QMenu

from studio.ui.commands.records import Command, Entry, Submenu
from studio.ui.document import Document
from studio.ui.text import menu_text

Guarded = list[tuple[QAction, Callable[[Document], bool]]]


class MenuBar(QObject):
    def __init__(self, window: QMainWindow, menus: dict[str, list[Entry]], document: Document) -> None:
        super().__init__(window)
        self.entries, self._document = menus, document
        self.by_title: dict[str, QMenu] = {}
        guarded: Guarded = []
        for title, entries in menus.items():
            menu = self.by_title[title.replace("&", "")] = window.menuBar().addMenu(title)
            guarded += fill(menu, entries, document)
            menu.aboutToShow.connect(partial(_show_ticks, menu, document))
            menu.aboutToShow.connect(self.enable)
        self.actions_by_title = {action.text().replace("&", ""): action for action, _ in guarded}
        self._by_test: dict[Callable[[Document], bool], list[QAction]] = {}
        for action, applies in guarded:
            self._by_test.setdefault(applies, []).append(action)
        document.state_changed.connect(self._name_steps)
        for signal in (document.state_changed, document.selection_changed):
            signal.connect(self.enable)

    def enable(self) -> None:
        """It runs several times an edit, so each test is made once, and Qt hears only of changes."""
        for applies, actions in self._by_test.items():
            if (is_enabled := applies(self._document)) != actions[0].isEnabled():
                for action in actions:
                    action.setEnabled(is_enabled)

    def _name_steps(self) -> None:
        history = self._document.snapshot.history if self._document.snapshot else None
        for title, label in (("Undo", history and history.undo_label), ("Redo", history and history.redo_label)):
            self.actions_by_title[title].setText(f"&{title} {menu_text(label or '')}".strip())


def fill(menu: QMenu, entries: list[Entry], document: Document) -> Guarded:
    """Returns each action with the test of whether it applies."""
    guarded: Guarded = []
    for entry in entries:
        if entry is None:
            menu.addSeparator()
            continue
        action = _action(menu, entry, document) if isinstance(entry, Command) else _submenu(menu, entry, document)
        action.setEnabled(entry.enabled(document))
        guarded.append((action, entry.enabled))
    return guarded


def _show_ticks(menu: QMenu, document: Document) -> None:
    for action in menu.actions():
        if isinstance(command := action.data(), Command) and command.checked:
            action.setChecked(command.checked(document))


def _action(menu: QMenu, command: Command, document: Document) -> QAction:
    action = menu.addAction(command.title)
    action.setShortcuts([QKeySequence(keys) for keys in command.keys.split("|") if keys])
    action.triggered.connect(lambda: command.run())
    if checked := command.checked:
        action.setCheckable(True)
        action.setChecked(checked(document))
        action.setData(command)
    return action


def _submenu(parent: QMenu, entry: Submenu, document: Document) -> QAction:
    menu = QMenu(entry.title, parent)

    def refill() -> None:
        menu.clear()
        fill(menu, entry.entries(), document)

    menu.aboutToShow.connect(refill)
    return parent.addMenu(menu)
