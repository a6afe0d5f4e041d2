"""Plan › Partition: edits to whole partitions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from studio.engine.edit import partitions as edit
from studio.engine.edit.boundaries import step_boundary
from studio.engine.edit.moves import settled
from studio.engine.optimize.torch_cuts import snap_to_modules
from studio.model.arrays import NONE
from studio.model.errors import InputError
from studio.model.project import Project
from studio.model.result import Result
from studio.ui.core.document import Document
from studio.ui.core.selection import Selection
from studio.ui.dialogs.partition import PartitionDialog
from studio.ui.images.encoding import IMAGE_KINDS
from studio.ui.images.export import export_partition_image
from studio.ui.shell.menus import Command, Entry, has_ops
from studio.ui.shell.workbench import Workbench
from studio.workflow.export.files import export_partition_dot

_TIES_JOINED = (
    "modules that share a weight were also brought to one device, as a device_map needs. "
    "To keep them apart, undo and snap from Export › Export to PyTorch."
)


def entries(window: Workbench) -> list[Entry]:
    document = window.document
    return [
        Command("&New Partition", partial(_create, document), "Ctrl+Shift+N"),
        *for_selection(window),
        None,
        *(
            Command(f"Boundary {way} by {unit}", partial(_step, document, way == "Later", by_op), keys, _has_stage)
            for unit, by_op, held in (("a Layer", False, "Alt"), ("an Op", True, "Ctrl+Alt"))
            for way, keys in (("Earlier", f"{held}+["), ("Later", f"{held}+]"))
        ),
        None,
        Command("Snap &Cuts to Modules", partial(snap, document)),
    ]


def for_selection(window: Workbench) -> list[Entry]:
    document = window.document
    return [
        Command("&Split Partition Here", partial(_split, document), "Ctrl+K", has_ops),
        Command("&Merge Partitions", partial(_merge, document), "Ctrl+J", lambda it: len(_touched(it)) > 1),
        Command("&Rename and Properties…", partial(_properties, window), "F2", _has_one),
        Command(
            "De&lete Empty Partition", partial(_delete, document), "Del", lambda it: _has_one(it) and not has_ops(it)
        ),
        Command("E&xport Partition's Ops…", partial(_export, window), enabled=lambda it: _has_one(it) and has_ops(it)),
    ]


def snap(document: Document, join_tied: bool = True) -> None:
    def change(project: Project, notes: list[str]) -> Project:
        snapped = snap_to_modules(project, join_tied)
        if join_tied and snapped is not project and _homes(snapped) != _homes(snap_to_modules(project, False)):
            notes.append(_TIES_JOINED)
        return snapped

    document.edit_with_notes("Snap cuts to modules", change)


def _homes(project: Project) -> list[tuple[int, ...]]:
    """The devices of each op that is placed."""
    plan = settled(project)
    return [plan.partitions[at].devices for at in plan.assignment[~project.graph.constant].tolist()]


def _touched(document: Document) -> list[int]:
    """The partitions that the selection lies in."""
    result, selection = document.result, document.selection
    if result is None or selection.partition != NONE:
        return [selection.partition] if result else []
    touched: list[int] = np.flatnonzero(np.bincount(result.source_partition[selection.ops])).tolist()
    return touched


def _has_one(document: Document) -> bool:
    return len(_touched(document)) == 1


def _has_stage(document: Document) -> bool:
    return has_ops(document) and bool(document.snapshot and document.snapshot.neighbors)


def _step(document: Document, forwards: bool, by_op: bool) -> None:
    """The stage goes by its name and ends up selected, so that the key can be held down."""
    if document.result is None:
        return
    name = document.result.project.plan.partitions[_touched(document)[0]].name

    def position(project: Project) -> int:
        return next((at for at, each in enumerate(project.plan.partitions) if each.name == name), NONE)

    def change(project: Project) -> Project:
        if position(project) == NONE:
            raise InputError(f"{name} is no longer in the plan.")
        return step_boundary(project, position(project), forwards, by_op).project

    def select(_: None) -> None:
        if document.result and (stage := position(document.result.project)) != NONE:
            document.select(Selection.of_partition(document.result, stage))

    select(None)  # Or a key that comes right after the edit would find the selected layer in the next stage.
    label = f"Move the boundary of {name}"
    (document.edit_as_shown if document.stoppable else document.edit)(label, change)
    document.run(label, lambda _: None, select)


def _create(document: Document) -> None:
    device = document.selection.device
    document.edit_as_shown(
        "New partition", lambda project: edit.create_partition(project, None if device == NONE else device)
    )


def _split(document: Document) -> None:
    if result := document.result:
        ops = document.selection.ops
        first = int(ops[np.argmin(result.project.graph.constant[ops])])
        document.edit(
            f"Split at {result.project.graph.names[first]}", lambda project: edit.split_partition(project, first)
        )


def _merge(document: Document) -> None:
    document.edit_as_shown("Merge partitions", partial(edit.merge_partitions, positions=_touched(document)))


def _delete(document: Document) -> None:
    document.edit_as_shown("Delete partition", partial(edit.delete_empty_partition, position=_touched(document)[0]))


def _properties(window: Workbench) -> None:
    document = window.document
    if (result := document.result) and _has_one(document):
        position = _touched(document)[0]
        PartitionDialog(window, result, position).ask(
            lambda changed: document.edit_as_shown(
                f"Change {changed.name}",
                lambda project: edit.change_partition(project, position, changed),
                result.project,
            )
        )


def _export(window: Workbench) -> None:
    position = _touched(window.document)[0]

    def write(result: Result, path: Path, notes: list[str]) -> None:
        export: Callable[[Result, int, Path], None]
        export = export_partition_image if path.suffix.lower() in IMAGE_KINDS else export_partition_dot
        export(result, position, path)

    window.files.export(
        "Export the partition's ops", {".svg": IMAGE_KINDS[".svg"], **IMAGE_KINDS, ".dot": "Graphviz"}, write
    )
