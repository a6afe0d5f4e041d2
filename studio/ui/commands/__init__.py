"""Every command is a record. One table makes the menus, the context menus, the shortcuts and their sheet."""

from typing import TYPE_CHECKING

from studio.ui.commands import devices, editing, files, partitioning, scheduling, tracing, viewing
from studio.ui.commands.records import Command, Entry, always, unless_trace
from studio.ui.dialogs.about import show_about, show_shortcuts

if TYPE_CHECKING:
    from studio.ui.window import MainWindow

_ALSO_FOR_TRACES = ("Select Previous Task", "Select Next Task", "Add Curve Files…")


def menus(window: "MainWindow") -> dict[str, list[Entry]]:
    return {
        "&File": files.entries(window),
        "&Edit": editing.entries(window),
        "&Partition": unless_trace([*partitioning.entries(window), None, window.sweeps.command()]),
        "&Schedule": unless_trace(scheduling.entries(window), but=_ALSO_FOR_TRACES),
        "&Trace": tracing.entries(window),
        "&Devices": unless_trace(devices.entries(window)),
        "&View": viewing.entries(window),
        "&Help": [
            Command("&Keys and Gestures", lambda: show_shortcuts(window, _shortcuts(window)), "F1|?", always),
            Command("&About", lambda: show_about(window), enabled=always),
        ],
    }


def for_selection(window: "MainWindow") -> list[Entry]:
    """The context menu."""
    if window.document.is_trace:
        return tracing.for_selection(window)
    if window.document.selection.device >= 0:
        return [*devices.for_chosen(window, " Device"), None, *editing.moves(window)]
    along = [None, *scheduling.for_task(window.document)] if window.document.selection.task >= 0 else []
    return [*editing.moves(window), *along, None, *partitioning.for_selection(window)]


def _shortcuts(window: "MainWindow") -> list[tuple[str, str]]:
    commands = [entry for entries in menus(window).values() for entry in entries if isinstance(entry, Command)]
    return [(each.keys.replace("|", " or "), each.title.replace("&", "").rstrip("…")) for each in commands if each.keys]
