"""Every command as a record. This one table makes the menus, the context menu and the shortcuts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from studio.engine.edit.moves import OntoDevice, OntoNothing, OntoPartition
from studio.engine.partition.job import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES, partition
from studio.model.project import Project
from studio.ui.dialogs.about import show_about, show_shortcuts
from studio.ui.document import Document
from studio.ui.drag import move_selection
from studio.ui.images import export_image
from studio.ui.selection import Selection
from studio.ui.text import menu_text
from studio.workflow.examples import EXAMPLES
from studio.workflow.exports import FILE_EXPORTS
from studio.workflow.opening import Opened

if TYPE_CHECKING:
    from studio.ui.window import MainWindow


def always(document: Document) -> bool:
    return True


def has_model(document: Document) -> bool:
    return document.snapshot is not None


def has_ops(document: Document) -> bool:
    return len(document.selection.ops) > 0


@dataclass(frozen=True)
class Command:
    title: str
    run: Callable[[], object]
    keys: str = ""
    """Several are parted by `|`."""
    enabled: Callable[[Document], bool] = has_model


@dataclass(frozen=True)
class Submenu:
    title: str
    entries: Callable[[], list["Entry"]]
    """Called each time it opens, so it may list what is in the project."""
    enabled: Callable[[Document], bool] = has_model


Entry = Command | Submenu | None
"""None is a separator."""

_IMAGE_KINDS = {".png": "PNG image", ".svg": "SVG drawing", ".pdf": "PDF document"}


def menus(window: "MainWindow") -> dict[str, list[Entry]]:
    document, files = window.document, window.files
    return {
        "&File": [
            Command("&Open…", files.choose_and_open, "Ctrl+O", always),
            Submenu(
                "Open E&xample",
                lambda: [Command(name, partial(files.open_example, name), enabled=always) for name in EXAMPLES],
                always,
            ),
            None,
            Command("Attach &Profile…", partial(files.choose_and_open, "Attach a profile")),
            Command(
                "&Remove Profile",
                lambda: document.edit("Remove the profile", lambda project: replace(project, profile=None)),
                enabled=lambda document: bool(document.result and document.result.project.profile),
            ),
            None,
            Command("&Save", files.save, "Ctrl+S"),
            Command("Save &As…", files.save_as, "Ctrl+Shift+S"),
            None,
            Command("&Export Timeline…", partial(_export_timeline, window), "Ctrl+E"),
            Command("Export Partition &Graph…", partial(_export_dag, window), "Ctrl+Shift+E"),
            Submenu("Export &Data", lambda: list(_data_exports(window))),
            None,
            Command("&Quit", window.close, "Ctrl+Q", always),
        ],
        "&Edit": [
            Command(
                "&Undo",
                document.undo,
                "Ctrl+Z",
                lambda document: bool(document.snapshot and document.snapshot.history.undo_label),
            ),
            Command(
                "&Redo",
                document.redo,
                "Ctrl+Shift+Z|Ctrl+Y",
                lambda document: bool(document.snapshot and document.snapshot.history.redo_label),
            ),
            None,
            Command("Select &All", lambda: document.select(Selection(np.arange(len(document.marks)))), "Ctrl+A"),
            Command("Select &Nothing", lambda: document.select(Selection()), "Esc"),
            None,
            *selection_entries(window),
        ],
        "&Partition": [
            Command(strategy.title, partial(_partition, document, name)) for name, strategy in STRATEGIES.items()
        ],
        "&View": [
            Command("Zoom &In", lambda: window.focused_view().zoom(1.4), "Ctrl++|Ctrl+="),
            Command("Zoom &Out", lambda: window.focused_view().zoom(1 / 1.4), "Ctrl+-"),
            Command("&Fit All", window.fit_views, "Ctrl+0"),
            Command("Zoom to &Selection", window.timeline.focus_selection, "F", has_ops),
            None,
            Command("Partition &Graph", lambda: window.show_panel(window.dag), "Ctrl+1", always),
            Command("&Devices", lambda: window.show_panel(window.devices), "Ctrl+2", always),
            Command("&Timeline", lambda: window.show_panel(window.timeline), "Ctrl+3", always),
            Command("T&ree", lambda: window.show_panel(window.tree), "Ctrl+4", always),
            Command("S&ettings", lambda: window.show_panel(window.settings), "Ctrl+5", always),
            Command("I&nspector", lambda: window.show_panel(window.inspector), "Ctrl+6", always),
        ],
        "&Help": [
            Command("&Keys and Gestures", lambda: show_shortcuts(window, _shortcuts(window)), "F1|?", always),
            Command("&About", lambda: show_about(window), enabled=always),
        ],
    }


def selection_entries(window: "MainWindow") -> list[Entry]:
    """What can be done to the selection: part of the Edit menu, and all of the context menu."""
    document = window.document

    def to_devices() -> list[Entry]:
        devices = document.result.project.cluster.devices if document.result else ()
        return [
            Command(menu_text(device.name), partial(move_selection, document, OntoDevice(at)))
            for at, device in enumerate(devices)
        ]

    def to_partitions() -> list[Entry]:
        partitions = document.result.project.plan.partitions if document.result else ()
        return [
            Command(menu_text(part.name), partial(move_selection, document, OntoPartition(at)))
            for at, part in enumerate(partitions)
        ]

    return [
        Submenu("Move to &Device", to_devices, has_ops),
        Submenu("Move into &Partition", to_partitions, has_ops),
        Command("Move to Ne&w Partition", partial(move_selection, document, OntoNothing()), "Ctrl+G", has_ops),
    ]


def _shortcuts(window: "MainWindow") -> list[tuple[str, str]]:
    commands = [entry for entries in menus(window).values() for entry in entries if isinstance(entry, Command)]
    return [
        (command.keys.replace("|", " or "), command.title.replace("&", "").rstrip("…"))
        for command in commands
        if command.keys
    ]


def _partition(document: Document, strategy: str) -> None:
    def change(project: Project) -> Opened:
        outcome = partition(project, strategy, PartitionOptions())
        return Opened(outcome.project, failure=outcome.failure)

    document.edit(f"Partition: {STRATEGIES[strategy].title}", change)


def _export_timeline(window: "MainWindow") -> None:
    window.files.export("Export the timeline", _IMAGE_KINDS, lambda result, path, notes: export_image(result, path))


def _export_dag(window: "MainWindow") -> None:
    kinds, opened = {f".dag{suffix}": kind for suffix, kind in _IMAGE_KINDS.items()}, window.dag.opened
    window.files.export(
        "Export the partition graph", kinds, lambda result, path, notes: export_image(result, path, opened)
    )


def _data_exports(window: "MainWindow") -> Iterator[Command]:
    for export in FILE_EXPORTS:
        if export.suffix != ".studio":
            run = partial(window.files.export, f"Export: {export.title}", {export.suffix: export.title}, export.write)
            yield Command(f"{export.title} ({export.suffix})…", run)
