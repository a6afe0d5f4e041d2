"""The flows that cut by what backends support and by memory, with no regard for time."""

import numpy as np

from studio.engine.partition.cutting import cut_by_memory
from studio.engine.partition.job import Job, NoPlanError, Pool
from studio.engine.partition.levels import level_order
from studio.model.arrays import Ints
from studio.model.errors import counted, listing
from studio.model.plan import Plan
from studio.model.result import Problem

PROFILING_BACKEND = "cpu"


def whole_if_it_fits(job: Job, pool: Pool) -> Plan | None:
    if not pool.supports.all() or not job.fits(job.whole_on(max(pool.devices, key=lambda device: device.memory))):
        return None
    return next(plan for plan in map(job.whole_on, pool.devices) if job.fits(plan))


def memory(job: Job) -> Plan:
    """On the first backend that supports every op. If there is none, ops must be sorted by backend first."""
    number = next((number for number, pool in enumerate(job.pools) if pool.supports.all()), None)
    if number is None:
        return heterogeneous(job)
    one_segment = np.zeros(len(job.graph), np.int64)
    return whole_if_it_fits(job, job.pools[number]) or cut_by_memory(job, one_segment, one_segment + number)


def heterogeneous(job: Job) -> Plan:
    return whole_if_it_fits(job, job.pools[0]) or cut_by_memory(job, *_segments(job))


def quantization(job: Job) -> Plan:
    """The cuts of a heterogeneous plan, so that tensors are profiled as they will be quantised; but all on the CPU."""
    segment, pool_of = _segments(job)
    cpus = [number for number, pool in enumerate(job.pools) if pool.backend.lower() == PROFILING_BACKEND]
    if not cpus:
        message = "No plan found: profiling for quantization runs on the backend CPU, and no device has it. Add one."
        raise NoPlanError(Problem("devices", message), job.whole_on(job.cluster.devices[0]))
    return cut_by_memory(job, segment, np.full_like(pool_of, cpus[0]))


def _segments(job: Job) -> tuple[Ints, Ints]:
    """Each op goes to the first pool that supports it, and a segment ends wherever that changes."""
    graph, supports = job.graph, np.stack([pool.supports for pool in job.pools])
    orphans = np.flatnonzero(~supports.any(axis=0))
    if len(orphans):
        kinds = listing(graph.kinds.names[code] for code in np.unique(graph.kinds.codes[orphans]))
        names = listing((graph.names[op] for op in orphans), most=3)
        message = f"No plan found: no device supports {kinds}, needed by {counted(len(orphans), 'op')}: {names}."
        raise NoPlanError(Problem("unsupported", message, orphans), job.whole_on(job.cluster.devices[0]))
    tied = ~graph.colocation.among([""])
    for row in supports if tied.any() else ():
        row[tied & np.isin(graph.colocation.codes, graph.colocation.codes[~row])] = False
    pool_of, order = supports.argmax(axis=0), level_order(graph)
    segment = np.zeros(len(graph), np.int64)
    segment[order] = np.cumsum(np.diff(pool_of[order], prepend=pool_of[order[0]]) != 0)
    return segment[job.flow.anchor], pool_of[job.flow.anchor]
