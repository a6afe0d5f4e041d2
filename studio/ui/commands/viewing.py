"""The View menu."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from studio.ui.commands.records import Command, Entry, has_ops, has_plan
from studio.ui.document import Document
from studio.ui.timeline.colors import Coloring

if TYPE_CHECKING:
    from studio.ui.window import MainWindow

ZOOM_STEP = 1.4


def entries(window: "MainWindow") -> list[Entry]:
    panels: dict[str, QWidget] = {
        "Partition &Graph": window.dag,
        "&Devices": window.devices,
        "&Timeline": window.timeline,
        "T&ree": window.tree,
        "S&ettings": window.settings,
        "I&nspector": window.inspector,
        "Partition &Log": window.log,
        "&Problems": window.headline.problems,
        "S&chedule": window.schedule,
        "Collecti&ves": window.curves,
    }
    return [
        Command("Zoom &In", lambda: window.focused_view().zoom(ZOOM_STEP), "Ctrl++|Ctrl+="),
        Command("Zoom &Out", lambda: window.focused_view().zoom(1 / ZOOM_STEP), "Ctrl+-"),
        Command("&Fit All", window.fit_views, "Ctrl+0"),
        Command("Zoom to &Selection", window.timeline.focus_selection, "F", has_ops),
        None,
        _coloring(window.document, "Colour by P&hase", "phase", "Ctrl+Shift+C"),
        _coloring(window.document, "Colour by Micro&batch", "microbatch", "Ctrl+Shift+B"),
        Command(
            "&Memory Tracks",
            window.timeline.toggle_memory,
            "Ctrl+Shift+M",
            has_plan,
            checked=lambda _: window.timeline.shows_memory,
        ),
        None,
        *(
            Command(
                title,
                partial(window.show_panel, panel),
                f"Ctrl+{number}" if number < 10 else "Ctrl+Shift+V",
                partial(_is_offered, window, panel),
            )
            for number, (title, panel) in enumerate(panels.items(), 1)
        ),
    ]


def _is_offered(window: "MainWindow", panel: QWidget, document: Document) -> bool:
    return not document.is_trace or panel not in window.plan_panels


def _coloring(document: Document, title: str, coloring: Coloring, keys: str) -> Command:
    """Switched off, it leaves the colours of the partitions."""

    def is_on(document: Document) -> bool:
        return bool(document.snapshot and document.snapshot.chart.coloring == coloring)

    return Command(
        title, lambda: document.color_by("partition" if is_on(document) else coloring), keys, has_plan, is_on
    )
