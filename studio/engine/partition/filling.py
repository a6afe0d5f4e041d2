"""Filling partitions op by op, with their memory counted as they grow."""

from typing import NamedTuple

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.kernel import kernel, mutating_kernel
from studio.model.arrays import NONE, Floats, Ints
from studio.model.graph import Graph, Role

ALLOWED_OVERSHOOT = 0.5
"""An op stays in a partition if no more than this share of its time lies beyond the partition's fair share."""


class Ledger(NamedTuple):
    """All that a kernel needs to know to count partition memory."""

    read_starts: Ints
    reads: Ints
    made_starts: Ints
    made: Ints
    maker: Ints
    charge: Ints
    """What each tensor costs a partition that it enters or leaves."""
    wanted_by: Ints
    """How many ops read each tensor, plus one if it is a graph output."""


def ledger(graph: Graph, contexts: int, count_boundary: bool = True) -> Ledger:
    """Without `count_boundary`, only weights and graph inputs cost memory, as in Glow's load balancing."""
    flow, tensors = dataflow(graph), graph.tensors
    charge = tensors.bytes * np.where(tensors.is_weight, 1, contexts) * (count_boundary or flow.maker == NONE)
    wanted_by = np.diff(flow.readers.starts) + (tensors.roles == Role.OUTPUT)
    columns = (flow.reads.starts, flow.reads.items, graph.outputs.starts, graph.outputs.items, flow.maker)
    return Ledger._make([*(column.copy() for column in columns), charge, wanted_by])


@mutating_kernel
def _growth(book: Ledger, op: int, part: int, part_of: Ints, holder: Ints, wanted_outside: Ints) -> int:
    """How much `part` grows by taking `op`. `holder[tensor]` is `part` if the tensor already enters it."""
    growth = 0
    for entry in range(book.read_starts[op], book.read_starts[op + 1]):
        tensor = book.reads[entry]
        if book.maker[tensor] != NONE and part_of[book.maker[tensor]] == part:
            growth -= book.charge[tensor] * (wanted_outside[tensor] == 1)
        elif holder[tensor] != part:
            growth += book.charge[tensor]
    for entry in range(book.made_starts[op], book.made_starts[op + 1]):
        growth += book.charge[book.made[entry]] * (wanted_outside[book.made[entry]] > 0)
    return growth


@mutating_kernel
def _take(book: Ledger, op: int, part: int, part_of: Ints, holder: Ints, wanted_outside: Ints) -> None:
    part_of[op] = part
    for entry in range(book.read_starts[op], book.read_starts[op + 1]):
        tensor = book.reads[entry]
        if book.maker[tensor] != NONE and part_of[book.maker[tensor]] == part:
            wanted_outside[tensor] -= 1
        else:
            holder[tensor] = part


@kernel
def fill_evenly(
    book: Ledger,
    order: Ints,
    predecessor_starts: Ints,
    predecessors: Ints,
    work: Floats,
    type_of: Ints,
    head_start: Floats,
    share: float,
    capacity: Ints,
) -> tuple[Ints, int]:
    """Put each op in the first stage, from its producers' last one on, that has time and memory left.

    Returns each op's stage, and the first op that fitted nowhere or `NONE`.
    """
    stages = len(capacity)
    part_of = np.full(len(book.read_starts) - 1, NONE)
    holders = np.full((stages, len(book.maker)), NONE)
    wanted_outside, room, time = book.wanted_by.copy(), capacity.copy(), head_start.copy()
    misfit = NONE
    for op in order:
        first = np.int64(0)
        for entry in range(predecessor_starts[op], predecessor_starts[op + 1]):
            first = max(first, part_of[predecessors[entry]])
        for stage in range(first, stages):
            growth = _growth(book, op, stage, part_of, holders[stage], wanted_outside)
            cost = work[type_of[stage], op]
            last = stage == stages - 1
            if last or (growth <= room[stage] and time[stage] + cost * ALLOWED_OVERSHOOT < share):
                if growth > room[stage] and misfit == NONE:
                    misfit = op
                _take(book, op, stage, part_of, holders[stage], wanted_outside)
                room[stage] -= growth
                time[stage] += cost
                break
    return part_of, misfit


@kernel
def fill_in_turn(book: Ledger, order: Ints, segment: Ints, pool_of: Ints, capacities: Ints) -> tuple[Ints, Ints]:
    """Begin a new partition whenever the next op would overflow this one, or lies in another segment.

    The `n`th partition of a pool may hold `capacities[pool, n]`, or past that row's end its last entry.
    Returns each op's partition and each partition's capacity.
    """
    part_of, holder = np.full(len(book.read_starts) - 1, NONE), np.full(len(book.maker), NONE)
    wanted_outside, limits = book.wanted_by.copy(), np.empty(len(order), np.int64)
    begun = np.zeros(len(capacities), np.int64)
    part, used, current = NONE, 0, NONE
    for op in order:
        begins = segment[op] != current
        growth = 0 if begins else _growth(book, op, part, part_of, holder, wanted_outside)
        if begins or used + growth > limits[part]:
            part, used, current, pool = part + 1, 0, segment[op], pool_of[op]
            limits[part] = capacities[pool, min(begun[pool], capacities.shape[1] - 1)]
            begun[pool] += 1
            growth = _growth(book, op, part, part_of, holder, wanted_outside)
        _take(book, op, part, part_of, holder, wanted_outside)
        used += growth
    return part_of, limits[: part + 1]
