"""Every command is a record. One table makes the menus, the context menus, the shortcuts and their sheet."""

from typing import TYPE_CHECKING

from studio.ui.commands import devices, editing, files, partitioning, scheduling, viewing
from studio.ui.commands.records import Command, Entry, always
from studio.ui.dialogs.about import show_about, show_shortcuts

if TYPE_CHECKING:
    from studio.ui.window import MainWindow


def menus(window: "MainWindow") -> dict[str, list[Entry]]:
    return {
        "&File": files.entries(window),
        "&Edit": editing.entries(window),
        "&Partition": [*partitioning.entries(window), None, window.sweeps.command()],
        "&Schedule": scheduling.entries(window),
        "&Devices": devices.entries(window),
        "&View": viewing.entries(window),
        "&Help": [
            Command("&Keys and Gestures", lambda: show_shortcuts(window, _shortcuts(window)), "F1|?", always),
            Command("&About", lambda: show_about(window), enabled=always),
        ],
    }


def for_selection(window: "MainWindow") -> list[Entry]:
    """The context menu."""
    if window.document.selection.device >= 0:
        return [*devices.for_chosen(window, " Device"), None, *editing.moves(window)]
    along = [None, *scheduling.for_task(window.document)] if window.document.selection.task >= 0 else []
    return [*editing.moves(window), *along, None, *partitioning.for_selection(window)]


def _shortcuts(window: "MainWindow") -> list[tuple[str, str]]:
    commands = [entry for entries in menus(window).values() for entry in entries if isinstance(entry, Command)]
    return [(each.keys.replace("|", " or "), each.title.replace("&", "").rstrip("…")) for each in commands if each.keys]
