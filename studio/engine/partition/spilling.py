"""Where the preferred backend is too small, what it cannot hold goes on to the next. Glow gives up there."""

from collections.abc import Iterator

import numpy as np

from studio.engine.footprint import footprints
from studio.engine.partition.job import Job
from studio.engine.partition.levels import level_order
from studio.model.arrays import NONE, Flags, Ints

WEIGHT_SHARES = (0.99, 0.95, 0.85, 0.7, 0.5, 0.0)
"""Of a pool's memory. What boundary tensors and uneven packing take is known only after the cut."""


def spilled_pools(job: Job, supports: Flags) -> Iterator[Ints]:
    """Each op's pool, with ever fewer weights on the earlier pools. `supports` is by pool and op."""
    graph, reads, order = job.graph, job.flow.reads, level_order(job.graph)
    per_reader = graph.tensors.bytes * graph.tensors.is_weight / np.maximum(np.diff(job.flow.readers.starts), 1)
    weights = np.bincount(reads.rows, per_reader[reads.items], len(graph))
    alone = footprints(graph, job.flow.anchor, len(graph)).memory(job.contexts)
    largest = np.array([max(device.memory for device in pool.devices) for pool in job.pools])
    able = supports & (alone <= largest[:, None])
    for share in WEIGHT_SHARES:
        pool_of = np.full(len(graph), NONE)
        for number, pool in enumerate(job.pools):
            offered = able[number] & (pool_of == NONE)
            bound = offered & ~able[number + 1 :].any(axis=0)
            room = share * sum(device.memory for device in pool.devices) - weights[bound].sum()
            free = order[(offered & ~bound)[order]]
            pool_of[bound] = pool_of[free[np.cumsum(weights[free]) < room]] = number
        yield np.where(pool_of == NONE, supports.argmax(axis=0), pool_of)
