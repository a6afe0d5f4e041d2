"""Choosing collectives to fuse."""

import numpy as np

from studio.engine.dataflow import once_per_step
from studio.engine.progress import Progress
from studio.engine.schedule.pipelining import Draft, Pipeliner
from studio.engine.schedule.ranges import is_shorter
from studio.model.arrays import Ints


def neighbours(pipeliner: Pipeliner, draft: Draft) -> Ints:
    """Pairs of whole collectives, or of fused ones by their last ops, that follow each other on a stream."""
    step, graph = pipeliner.step, pipeliner.step.graph
    ops = draft.order[(graph.is_collective & ~draft.fused_with_next)[draft.order]]
    ops = ops[np.argsort(step.stream[ops], kind="stable")]
    fusable = (draft.chunks[ops[:-1]] == 1) & (draft.chunks[ops[1:]] == 1)
    for column in (step.stream, step.placement.partition_of, once_per_step(graph), step.ranks):
        fusable &= column[ops[:-1]] == column[ops[1:]]
    return np.column_stack((ops[:-1][fusable], ops[1:][fusable]))


def fuse_off_the_critical_path(pipeliner: Pipeliner, draft: Draft, progress: Progress) -> Draft:
    """Wherever the step gets no longer; on the critical path, only where it gets shorter."""
    pipeline, pairs = pipeliner.run(draft), neighbours(pipeliner, draft).tolist()
    critical = pipeline.critical_ops(len(draft.order))
    for number, pair in enumerate(pairs):
        if not progress.report(0.8 + 0.2 * number / len(pairs), "Fusing collectives"):
            break
        if tried := pipeliner.fused(draft, *pair):
            after = pipeliner.run(tried)
            harmless = not critical[pair].any() and not is_shorter(pipeline.makespan, after.makespan)
            if harmless or is_shorter(after.makespan, pipeline.makespan):
                draft, pipeline, critical = tried, after, after.critical_ops(len(draft.order))
    return draft
