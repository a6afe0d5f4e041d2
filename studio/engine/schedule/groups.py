"""The groups of ops that chunking takes or leaves together."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from studio.engine.dataflow import once_per_step
from studio.engine.schedule.step import Step
from studio.model.arrays import Flags, Ints

GROUPS_BETWEEN_BLOCKS = 5
MOST_SINGLE_OPS = 128
"""Around a lone block each op is a group, up to this many groups."""


@dataclass(frozen=True, eq=False)
class OpGroups:
    order: Ints
    """The launch order without the constants, and without what runs once a step."""
    bounds: list[int]
    """Group `g` is `order[bounds[g]:bounds[g + 1]]`."""
    is_block: Flags

    def __len__(self) -> int:
        return len(self.is_block)

    def ops(self, first: int, beyond: int) -> Ints:
        return self.order[self.bounds[first] : self.bounds[beyond]]


def group_ops(step: Step, order: Ints) -> OpGroups:
    """A block runs from an all-to-all to the next; with no all-to-alls, each collective is one."""
    graph = step.graph
    order = order[(step.placed & ~once_per_step(graph))[order]]
    exchanges = np.flatnonzero(graph.kinds.among(["AllToAll"])[order]).tolist()
    if exchanges:
        blocks = [(exchanges[at], exchanges[min(at + 1, len(exchanges) - 1)] + 1) for at in range(0, len(exchanges), 2)]
    else:
        blocks = [(at, at + 1) for at in np.flatnonzero(graph.is_collective[order]).tolist()]
    elapsed = np.concatenate(([0.0], np.cumsum(step.duration[order])))
    gaps = [elapsed[later[0]] - elapsed[earlier[1]] for earlier, later in pairwise(blocks)]
    if gaps:
        length = float(np.median(gaps)) / GROUPS_BETWEEN_BLOCKS
    else:
        length = elapsed[-1] / MOST_SINGLE_OPS if len(order) > MOST_SINGLE_OPS else 0.0

    bounds, is_block = [0], []
    for start, end in [*blocks, (len(order), len(order))]:
        first, span = bounds[-1], elapsed[start] - elapsed[bounds[-1]]
        cuts = np.arange(first + 1, start)
        if length > 0:
            count = min(round(span / length), start - first)
            cuts = np.searchsorted(elapsed, elapsed[first] + span * np.arange(1, count) / max(count, 1))
        for cut in sorted({*cuts.tolist(), start}):
            if bounds[-1] < cut <= start:
                bounds.append(cut)
                is_block.append(False)
        if end > start:
            bounds.append(end)
            is_block.append(True)
    return OpGroups(order, bounds, np.array(is_block, bool))
