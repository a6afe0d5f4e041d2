"""The edits that a drag can end in, and their names."""

from studio.engine.edit.boundaries import Cut, cut
from studio.engine.edit.moves import OntoDevice, OntoPartition, Target, move
from studio.engine.outline import describe
from studio.model.arrays import Ints
from studio.model.recipe import HandMove
from studio.model.result import Result
from studio.ui.document import Document
from studio.ui.reordering import launch

Proposal = Target | HandMove | Cut


def target_name(result: Result, target: Target) -> str:
    if isinstance(target, OntoDevice):
        return f"to {result.project.cluster.devices[target.device].name}"
    if isinstance(target, OntoPartition):
        return f"into {result.project.plan.partitions[target.partition].name}"
    return "to a new partition"


def label_of(result: Result, ops: Ints, proposal: Proposal | None) -> str:
    if isinstance(proposal, HandMove):
        return f"Reorder {proposal.op}"
    if isinstance(proposal, Cut):
        earlier, later = (result.project.plan.partitions[at].name for at in (proposal.earlier, proposal.later))
        return f"Move the boundary between {earlier} and {later}"
    return f"Move {describe(result.project.graph, ops)} {target_name(result, proposal) if proposal else ''}".rstrip()


def move_selection(document: Document, target: Target) -> None:
    result, ops = document.result, document.selection.ops
    if result and len(ops):
        document.edit_as_shown(label_of(result, ops, target), lambda project: move(project, ops, target).project)


def carry_out(document: Document, proposal: Proposal) -> None:
    if isinstance(proposal, HandMove):
        launch(document, proposal)
    elif not isinstance(proposal, Cut):
        move_selection(document, proposal)
    elif document.result:
        label = label_of(document.result, document.selection.ops, proposal)
        document.edit_as_shown(label, lambda project: cut(project, proposal).project)
