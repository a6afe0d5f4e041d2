"""Greedy improvement along the critical path."""

from collections.abc import Iterable, Iterator
from itertools import count, product

import numpy as np

from studio.engine.progress import Progress
from studio.engine.schedule.fusing import neighbours
from studio.engine.schedule.groups import OpGroups, group_ops
from studio.engine.schedule.pipelining import Draft, Pipeliner
from studio.engine.schedule.ranges import chunk_counts, is_shorter
from studio.model.arrays import Flags
from studio.model.recipe import OverlapOptions
from studio.model.units import TIME

FUSIONS_BETWEEN_CHUNKINGS = 10


def along_the_critical_path(pipeliner: Pipeliner, draft: Draft, options: OverlapOptions, progress: Progress) -> Draft:
    groups, fusions = group_ops(pipeliner.step, draft.order), 0
    for iteration in range(options.iterations) if options.iterations else count():
        pipeline = pipeliner.run(draft)
        share = iteration / (options.iterations or iteration + 20)
        if not progress.report(
            0.8 * share, f"Rewrite {iteration + 1}: the step takes {TIME.format(pipeline.makespan)}"
        ):
            break
        critical = pipeline.critical_ops(len(draft.order))
        kinds = [
            (True, _fusions(pipeliner, draft, critical) if options.fuses else ()),
            (False, _chunkings(pipeliner, draft, critical, groups, options) if options.chunking else ()),
        ]
        for is_fusion, candidates in kinds[::-1] if fusions == FUSIONS_BETWEEN_CHUNKINGS else kinds:
            if better := _best(pipeliner, candidates, pipeline.makespan, progress):
                draft, fusions = better, fusions % FUSIONS_BETWEEN_CHUNKINGS + 1 if is_fusion else 0
                break
        else:
            break
    return draft


def _best(pipeliner: Pipeliner, candidates: Iterable[Draft], least: float, progress: Progress) -> Draft | None:
    best = None
    for candidate in candidates:
        if progress.cancelled:
            break
        if is_shorter(makespan := pipeliner.run(candidate).makespan, least):
            best, least = candidate, makespan
    return best


def _fusions(pipeliner: Pipeliner, draft: Draft, critical: Flags) -> Iterator[Draft]:
    pairs = neighbours(pipeliner, draft)
    for earlier, later in pairs[critical[pairs].any(axis=1)].tolist():
        if fused := pipeliner.fused(draft, earlier, later):
            yield fused


def _chunkings(
    pipeliner: Pipeliner, draft: Draft, critical: Flags, groups: OpGroups, options: OverlapOptions
) -> Iterator[Draft]:
    """Each block on the path, with the range that it is already in, and a group more on either side or both."""
    is_collective = pipeliner.step.graph.is_collective
    for block in np.flatnonzero(groups.is_block).tolist():
        own = groups.ops(block, block + 1)
        if not (critical & is_collective)[own].any():
            continue
        current = draft.range_of[own].max()
        inside = np.flatnonzero(draft.range_of[groups.order] == current) if current >= 0 else [groups.bounds[block]]
        first, last = (np.searchsorted(groups.bounds, [inside[0], inside[-1]], "right") - 1).tolist()
        for left, right in product((0, 1), repeat=2):
            if first - left >= 0 and last + right < len(groups):
                ops = groups.ops(first - left, last + right + 1)
                yield from (pipeliner.chunked(draft, ops, parts) for parts in chunk_counts(pipeliner, ops, options))
