"""Turns command records into Qt menus, and keeps them enabled as the document allows."""

from collections.abc import Callable

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu

from studio.ui.commands.records import Command, Entry, Submenu
from studio.ui.document import Document

Guarded = list[tuple[QAction, Callable[[Document], bool]]]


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


def show_ticks(menu: QMenu, document: Document) -> None:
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
