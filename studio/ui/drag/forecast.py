"""What one drop would give. This runs on a worker."""

from dataclasses import dataclass, field

import numpy as np

from studio.engine.edit.boundaries import Boundary, Cut, cut
from studio.engine.edit.launch_order import Leeway, with_move
from studio.engine.edit.moves import Target, move
from studio.engine.outline import describe
from studio.model.arrays import Ints, ints
from studio.model.errors import counted
from studio.model.recipe import HandMove
from studio.model.result import Result
from studio.ui.document import Snapshot
from studio.ui.drag.proposals import Proposal, label_of
from studio.ui.reordering import Slot
from studio.ui.selection import Selection
from studio.ui.text import sentence

_FAULTS = {
    "memory": "out of memory",
    "cycle": "cycle",
    "unsupported": "unsupported op",
    "devices": "too few devices",
    "colocation": "splits tied ops",
}


@dataclass(frozen=True)
class Verdict:
    """All that a badge says. It is small, so that every target's can be kept."""

    step_us: float | None = None
    """None if nothing would change, or if the edit is refused."""
    device: str = ""
    memory_bytes: int = 0
    capacity_bytes: int = 0
    """Of the device that receives the ops; of several, the fullest."""
    fault: str = ""
    """In a word or three, why the plan would be invalid."""

    @classmethod
    def of(cls, after: Result, moved: Ints) -> "Verdict":
        takers = np.unique(after.source_partition[moved]).tolist()
        held = {device for partition in takers for device in after.placement.partitions[partition].devices}
        devices = after.project.cluster.devices
        needs = [each.peak_bytes if after.is_training else each.memory_bytes for each in after.devices]
        at = max(sorted(held) or range(len(devices)), key=lambda at: needs[at] / max(devices[at].memory, 1))
        fault = _FAULTS[after.problems[0].code] if after.problems else ""
        return cls(after.timeline.makespan, devices[at].name, needs[at], devices[at].memory, fault)

    @property
    def is_sound(self) -> bool:
        return self.step_us is not None and not self.fault and self.memory_bytes <= self.capacity_bytes


@dataclass(frozen=True, eq=False)
class Forecast:
    remarks: tuple[str, ...]
    verdict: Verdict = Verdict()
    after: Snapshot | None = None
    moved: Ints = field(default_factory=ints)
    slot: Slot | None = None

    @classmethod
    def refused(cls, why: str) -> "Forecast":
        return cls((sentence(why),), Verdict(fault="not possible"))


def forecast(before: Snapshot, selection: Selection, proposal: Proposal) -> Forecast:
    label = label_of(before.result, selection.ops, proposal)
    if isinstance(proposal, HandMove):
        return _of_launch(before, label, selection.task, proposal)
    if isinstance(proposal, Cut):
        return _of_cut(before, label, proposal)
    return _of_move(before, label, selection.ops, proposal)


def _of_move(before: Snapshot, label: str, ops: Ints, target: Target) -> Forecast:
    made = move(before.project, ops, target)
    if made.project is before.project:
        return Forecast(("Nothing would move.",))
    after, moved, remarks = before.followed_by(label, made.project), np.flatnonzero(made.moved), []
    if len(others := np.setdiff1d(moved, ops, assume_unique=True)):
        brought = f"{counted(len(others), 'more op')} ({describe(before.project.graph, others)})"
        remarks.append(f"Brings {brought}, to avoid a cycle. Hold Shift to move only the selection.")
    if (pieces := len(made.project.plan.partitions)) != len(before.project.plan.partitions):
        remarks.append(f"Partitions: {len(before.project.plan.partitions)} → {pieces}")
    return Forecast(tuple(remarks), Verdict.of(after.result, moved), after, moved)


def _of_cut(before: Snapshot, label: str, wanted: Cut) -> Forecast:
    project = before.project
    boundary, made = Boundary.of(project, wanted.earlier, wanted.later), cut(project, wanted)
    stops = boundary.stops()
    limits = [
        f"No further {'right' if forwards else 'left'}: {boundary.limit(project, forwards)}"
        for forwards, is_last in ((False, wanted.count <= stops[0]), (True, wanted.count >= stops[-1]))
        if is_last
    ]
    if made.project is project:
        return Forecast(("Drag sideways to move layers across it; with Shift, single ops.", *limits))
    after, moved = before.followed_by(label, made.project), np.flatnonzero(made.moved)
    taker = project.plan.partitions[wanted.earlier if wanted.count > boundary.count else wanted.later].name
    what = describe(project.graph, moved)
    size = "" if len(moved) == 1 or what.endswith(" ops") else f" ({counted(len(moved), 'op')})"
    return Forecast((f"Moves {what}{size} into {taker}.", *limits), Verdict.of(after.result, moved), after, moved)


def _of_launch(before: Snapshot, label: str, task: int, wanted: HandMove) -> Forecast:
    leeway = Leeway.of(before.project, wanted.op)
    allowed = leeway.towards(wanted)
    slot = Slot.of(before.result, task, leeway, allowed)
    if allowed:
        after = before.followed_by(label, with_move(before.project, allowed))
        return Forecast((f"{'After' if allowed.after else 'Before'} {allowed.anchor}",), after=after, slot=slot)
    if len(leeway.earlier) or len(leeway.later):
        stays = f"It stays. It may pass {len(leeway.earlier)} earlier and {counted(len(leeway.later), 'later op')}."
        return Forecast((stays,), slot=slot)
    return Forecast(("Its dependencies hold it in place.",), slot=slot)
