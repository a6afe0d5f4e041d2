"""Choosing the ranges to chunk: by dynamic programming, at a fixed reach, or the whole graph."""

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.progress import Progress
from studio.engine.schedule.groups import OpGroups, group_ops
from studio.engine.schedule.pipelining import Draft, Pipeliner
from studio.model.arrays import Ints
from studio.model.graph import Role
from studio.model.recipe import OverlapOptions

LONGEST_RANGE = 14
"""In groups: two blocks with all that lies between and around them. Bounding it keeps the search linear."""
TOLERANCE = 1e-9


def is_shorter(time_us: float, than_us: float) -> bool:
    return time_us < than_us * (1 - TOLERANCE)


def chunk_counts(pipeliner: Pipeliner, ops: Ints, options: OverlapOptions) -> list[int]:
    """Those into which at least one of the collectives can be cut."""
    units = pipeliner.axes.units[ops[pipeliner.step.graph.is_collective[ops]]]
    return [count for count in range(2, options.max_chunks + 1) if (units % count == 0).any()]


def best_chunking(pipeliner: Pipeliner, draft: Draft, ops: Ints, counts: list[int]) -> Draft:
    """The count that makes the whole step shortest, or the draft itself if none helps."""
    best, least = draft, pipeliner.run(draft).makespan
    for count in counts:
        tried = pipeliner.chunked(draft, ops, count)
        if is_shorter(makespan := pipeliner.run(tried).makespan, least):
            best, least = tried, makespan
    return best


class RangeCosts:
    """The time of a run of groups by itself, whole or in chunks."""

    def __init__(self, pipeliner: Pipeliner, draft: Draft, groups: OpGroups, options: OverlapOptions) -> None:
        graph = pipeliner.step.graph
        self._pipeliner, self._groups, self._options = pipeliner, groups, options
        self._drafts = {
            count: pipeliner.chunked(draft, groups.order, count) for count in range(1, options.max_chunks + 1)
        }
        reads, position = dataflow(graph).reads, np.full(len(graph), len(graph))
        position[groups.order] = np.arange(len(groups.order))
        self._last_read = np.where(graph.tensors.roles == Role.OUTPUT, len(graph), -1)
        np.maximum.at(self._last_read, reads.items, position[reads.rows])

    def best(self, first: int, beyond: int) -> tuple[float, int]:
        """Its least time, and the count of chunks that gives it."""
        ops, horizon = self._groups.ops(first, beyond), self._groups.bounds[beyond]
        least, chosen = np.inf, 1
        for count in (1, *chunk_counts(self._pipeliner, ops, self._options)):
            if is_shorter(
                time_us := self._pipeliner.run_part(self._drafts[count], ops, self._last_read, horizon).makespan, least
            ):
                least, chosen = time_us, count
        return least, chosen


def cheapest_ranges(
    costs: RangeCosts, groups: OpGroups, progress: Progress
) -> tuple[float, list[tuple[int, int, int]]]:
    """`best[i] = min over j of best[j] + cost(j..i)`. Returns the total, and each range's groups and chunks."""
    longest = LONGEST_RANGE if groups.is_block.sum() > 1 else len(groups)
    best, came_from = [0.0], [(0, 1)]
    for beyond in range(1, len(groups) + 1):
        if not progress.report(0.8 * beyond / len(groups), "Choosing ranges to chunk"):
            break
        best.append(np.inf)
        came_from.append((0, 1))
        for first in reversed(range(max(beyond - longest, 0), beyond)):
            if (
                beyond - first == 1 or groups.is_block[first:beyond].any()
            ):  # With no block, there is no overlap to find.
                time_us, count = costs.best(first, beyond)
                if is_shorter(best[first] + time_us, best[beyond]):
                    best[beyond], came_from[beyond] = best[first] + time_us, (first, count)
    ranges, beyond = [], len(best) - 1
    while beyond:
        first, count = came_from[beyond]
        ranges.append((first, beyond, count))
        beyond = first
    return best[-1], ranges[::-1]


def by_dynamic_programming(pipeliner: Pipeliner, draft: Draft, options: OverlapOptions, progress: Progress) -> Draft:
    """Ranges are costed by themselves, so each is then kept only if the whole step gains from it."""
    groups = group_ops(pipeliner.step, draft.order)
    for first, beyond, count in cheapest_ranges(RangeCosts(pipeliner, draft, groups, options), groups, progress)[1]:
        if count > 1:
            draft = best_chunking(pipeliner, draft, groups.ops(first, beyond), [count])
    return draft


def by_fixed_reach(pipeliner: Pipeliner, draft: Draft, options: OverlapOptions, progress: Progress) -> Draft:
    """Where two blocks are so near that their ranges would meet, the earlier takes what it can."""
    groups, taken = group_ops(pipeliner.step, draft.order), 0
    blocks = np.flatnonzero(groups.is_block).tolist()
    for block, following in zip(blocks, [*blocks[1:], len(groups)], strict=False):
        if not progress.report(0.8 * block / len(groups), "Chunking around each block"):
            break
        first, taken = max(block - options.range_groups, taken), min(block + options.range_groups + 1, following)
        ops = groups.ops(first, taken)
        draft = best_chunking(pipeliner, draft, ops, chunk_counts(pipeliner, ops, options))
    return draft


def whole_graph(pipeliner: Pipeliner, draft: Draft, options: OverlapOptions, progress: Progress) -> Draft:
    ops = group_ops(pipeliner.step, draft.order).order
    return best_chunking(pipeliner, draft, ops, chunk_counts(pipeliner, ops, options))
