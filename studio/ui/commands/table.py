"""One table makes the menus, the context menus, the shortcuts and their sheet."""

from typing import TYPE_CHECKING

from studio.ui.commands import (
    comparing,
    devices,
    editing,
    explaining,
    files,
    graph,
    helping,
    partitioning,
    scheduling,
    timeline,
    tracing,
    viewing,
)
from studio.ui.commands.records import Entry, unless_trace

if TYPE_CHECKING:
    from studio.ui.window import MainWindow

_ALSO_FOR_TRACES = ("Select Previous Task", "Select Next Task", "Add Curve Files…")


def menus(window: "MainWindow") -> dict[str, list[Entry]]:
    return {
        "&File": files.entries(window),
        "&Edit": editing.entries(window),
        "&View": viewing.entries(window),
        "&Devices": unless_trace(devices.entries(window)),
        "&Partition": unless_trace([*partitioning.entries(window), None, window.sweeps.command()]),
        "&Schedule": unless_trace(scheduling.entries(window), but=_ALSO_FOR_TRACES),
        "&Trace": tracing.entries(window),
        "&Graph": unless_trace(graph.entries(window)),
        "T&imeline": timeline.entries(window),
        "E&xplain": explaining.entries(window),
        "&Compare": comparing.entries(window),
        "&Help": helping.entries(window),
    }


def for_selection(window: "MainWindow") -> list[Entry]:
    """The context menu."""
    if window.document.is_trace:
        return [*tracing.for_selection(window), None, explaining.why(window)]
    if window.document.selection.device >= 0:
        return [*timeline.for_lanes(window), None, *devices.for_chosen(window, " Device"), None, *editing.moves(window)]
    along = [None, *scheduling.for_task(window.document)] if window.document.selection.task >= 0 else []
    return [*editing.moves(window), *along, None, *partitioning.for_selection(window), None, explaining.why(window)]
