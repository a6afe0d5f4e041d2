"""What is written on bars. Each gets its choices of text, from the fullest to the shortest."""

import re

import numpy as np

from studio.engine.dataflow import once_per_step
from studio.engine.outline import layer_labels, layers
from studio.model import kinds
from studio.model.arrays import Ints
from studio.model.graph import Phase
from studio.model.result import Result
from studio.model.timeline import Activity
from studio.ui.text import tails
from studio.ui.timeline.rows import RowKind

_PASS_LETTERS = "FBW"
_VAGUE_KINDS = (kinds.KERNEL, kinds.HOST)
_RANK_PREFIX = re.compile(r"^rank\d+/")

Choices = tuple[str, ...]


def shows_passes(result: Result) -> bool:
    return result.is_training and result.project.settings.microbatches > 1


def passes(result: Result, lane: Ints) -> Ints:
    """As phases. Weight gradients are a pass of their own only where the schedule puts them off."""
    ops = result.timeline.tasks.op[lane]
    last = Phase.WEIGHT_GRAD if result.pipeline == "zero-bubble" else Phase.BACKWARD
    return np.where(once_per_step(result.graph)[ops], Phase.UPDATE, np.minimum(result.graph.phases[ops], last))


def labels_of(result: Result, kind: RowKind, tasks: Ints, is_trace: bool) -> list[Choices]:
    """For bars of one kind of row that begin with these tasks."""
    ops = result.timeline.tasks.op[tasks]
    if kind is RowKind.PARTITIONS:
        return _of_partitions(result, tasks, ops)
    if kind is RowKind.LAYERS:
        names = layer_labels(result.project.graph)
        return [tails(names[code]) for code in layers(result.project.graph).codes[result.origin[ops]].tolist()]
    graph, columns = result.graph, result.timeline.tasks
    found: list[Choices] = []
    rows = (column.tolist() for column in (ops, graph.kinds.codes[ops], columns.tensor[tasks], columns.activity[tasks]))
    for op, code, tensor, activity in zip(*rows, strict=True):
        name, sort = (
            (graph.tensors.names[tensor], "Transfer") if tensor >= 0 else (graph.names[op], graph.kinds.names[code])
        )
        if is_trace:
            name = _RANK_PREFIX.sub("", name)  # The lane tells the rank.
        if is_trace and activity == Activity.WAITING:
            found.append(("waiting for peers", "waiting"))
        elif is_trace and sort in _VAGUE_KINDS:
            found.append((name,))
        elif "#" in name and "chunk_of" in graph.attributes.get(op, {}):
            number = name[name.rindex("#") :]
            found.append((name, f"{sort} {number}", number))
        else:
            found.append((name, sort))
    return found


def _of_partitions(result: Result, tasks: Ints, ops: Ints) -> list[Choices]:
    partitions = result.project.plan.partitions
    names = [partitions[at].name for at in result.placement.partition_of[ops].tolist()]
    turns = result.timeline.tasks.microbatch[tasks].tolist()
    if shows_passes(result):
        return [
            (f"{name} {_PASS_LETTERS[which]}{turn}", f"{_PASS_LETTERS[which]}{turn}", str(turn))
            if which < len(_PASS_LETTERS)
            else (f"{name} update", "update", "U")
            for name, turn, which in zip(names, turns, passes(result, tasks).tolist(), strict=True)
        ]
    if result.project.settings.microbatches > 1:
        return [(f"{name} #{turn}", f"#{turn}") for name, turn in zip(names, turns, strict=True)]
    return [(name,) for name in names]
