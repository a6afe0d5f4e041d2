"""The File menu's entries for images."""

from typing import TYPE_CHECKING

from studio.ui.commands.comparing import has_baseline
from studio.ui.commands.records import Command, Entry, has_plan
from studio.ui.images.exporter import Exporter

if TYPE_CHECKING:
    from studio.ui.window import MainWindow


def entries(window: "MainWindow") -> list[Entry]:
    return [
        Command("&Export Timeline Image…", lambda: Exporter.of(window).ask("timeline"), "Ctrl+E"),
        Command("Export &Graph Image…", lambda: Exporter.of(window).ask("graph"), "Ctrl+Shift+E", has_plan),
        Command("Export Comparison Image…", lambda: Exporter.of(window).ask("comparison"), enabled=has_baseline),
        Command("&Copy View as Image", lambda: Exporter.of(window).copy_view(), "Ctrl+Shift+I"),
    ]
