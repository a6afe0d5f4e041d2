"""Greedy improvement along the critical path."""

from collections.abc import Callable, Iterator
from functools import partial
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

_Key = tuple[int, ...]
"""A fusion's two ops, or a range's first group, last group and count of chunks."""
_Rewrites = Iterator[tuple[_Key, Callable[[], Draft | None]]]


def along_the_critical_path(pipeliner: Pipeliner, draft: Draft, options: OverlapOptions, progress: Progress) -> Draft:
    """A rewrite seldom changes what one elsewhere would gain, so gains are remembered, until none is left."""
    groups, fusions = group_ops(pipeliner.step, draft.order), 0
    gains: dict[_Key, float] = {}
    for iteration in range(options.iterations) if options.iterations else count():
        pipeline = pipeliner.run(draft)
        share = iteration / (options.iterations or iteration + 20)
        if not progress.report(
            0.8 * share, f"Rewrite {iteration + 1}: the step takes {TIME.format(pipeline.makespan)}"
        ):
            break
        critical = pipeline.critical_ops(len(draft.order))
        kinds = (False, True) if fusions == FUSIONS_BETWEEN_CHUNKINGS else (True, False)
        allowed = [is_fusion for is_fusion in kinds if (options.fuses if is_fusion else options.chunking)]
        for known, is_fusion in product((gains, {}) if gains else (gains,), allowed):
            rewrites = (
                _fusions(pipeliner, draft, critical)
                if is_fusion
                else _chunkings(pipeliner, draft, critical, groups, options)
            )
            if better := _best(pipeliner, rewrites, known, pipeline.makespan, progress):
                draft, gains, fusions = better, known, fusions % FUSIONS_BETWEEN_CHUNKINGS + 1 if is_fusion else 0
                break
        else:
            break
    return draft


def _best(
    pipeliner: Pipeliner, rewrites: _Rewrites, gains: dict[_Key, float], makespan: float, progress: Progress
) -> Draft | None:
    """Times the new rewrites, and those whose last gain would beat the best so far, and records what they gain."""
    best, least = None, makespan
    for key, apply in sorted(rewrites, key=lambda rewrite: -gains.get(rewrite[0], np.inf)):
        if progress.cancelled or not is_shorter(makespan - gains.get(key, np.inf), least):
            break
        tried = apply()
        after = pipeliner.run(tried).makespan if tried else makespan
        gains[key] = makespan - after
        if is_shorter(after, least):
            best, least = tried, after
    return best


def _fusions(pipeliner: Pipeliner, draft: Draft, critical: Flags) -> _Rewrites:
    pairs = neighbours(pipeliner, draft)
    for earlier, later in pairs[critical[pairs].any(axis=1)].tolist():
        yield (earlier, later), partial(pipeliner.fused, draft, earlier, later)


def _chunkings(
    pipeliner: Pipeliner, draft: Draft, critical: Flags, groups: OpGroups, options: OverlapOptions
) -> _Rewrites:
    """Each block on the path, with the range that it is already in, and a group more on either side or both."""
    on_path, range_of = critical & pipeliner.step.graph.is_collective, draft.range_of[groups.order]
    for block in np.flatnonzero(groups.is_block).tolist():
        own = groups.ops(block, block + 1)
        if not on_path[own].any():
            continue
        current = draft.range_of[own].max()
        inside = np.flatnonzero(range_of == current) if current >= 0 else [groups.bounds[block]]
        first, last = (np.searchsorted(groups.bounds, [inside[0], inside[-1]], "right") - 1).tolist()
        for start, end in product((first, first - 1), (last, last + 1)):
            if start >= 0 and end < len(groups):
                ops = groups.ops(start, end + 1)
                for parts in chunk_counts(pipeliner, ops, options):
                    yield (start, end, parts), partial(pipeliner.chunked, draft, ops, parts)
