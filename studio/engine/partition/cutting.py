"""Glow's cut by memory, within segments that are each bound to a pool of devices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from studio.engine.assignment import assign_devices
from studio.engine.footprint import footprints
from studio.engine.partition.adjust import adjust
from studio.engine.partition.filling import fill_in_turn, ledger
from studio.engine.partition.job import Job, NoPlanError
from studio.engine.partition.levels import level_order_within
from studio.engine.validation import exact_size
from studio.model.arrays import Ints, ints
from studio.model.errors import counted
from studio.model.plan import Partition, Plan
from studio.model.result import Problem

FINER_CUTS = (2, 4)
"""Where partitions as large as a device do not pack, ones of a half or a quarter often do."""


def cut_by_memory(job: Job, segment: Ints, pool_of: Ints) -> Plan:
    """Segments are numbered in run order, and `pool_of` gives each op's place in `job.pools`."""
    order, book = level_order_within(job.graph, segment), ledger(job.graph, job.contexts)
    first_failure = None
    for capacities in _capacities(job):
        part_of, limits = fill_in_turn(book, order, segment, pool_of, capacities)
        part_of = adjust(job.graph, job.contexts, part_of[job.flow.anchor], limits.tolist(), segment)
        try:
            return _on_devices(job, part_of, pool_of)
        except NoPlanError as error:
            first_failure = first_failure or error
            if error.problem.code == "memory" or not could_fit(job, pool_of):
                break
    assert first_failure is not None
    raise first_failure


def _capacities(job: Job) -> Iterator[Ints]:
    """By pool and partition. Glow gives every device the largest memory; unequal ones may need their own."""
    memories = [sorted((device.memory for device in pool.devices), reverse=True) for pool in job.pools]
    largest = np.array([sizes[:1] for sizes in memories])
    yield largest
    width = max(map(len, memories))
    own = np.array([sizes + sizes[-1:] * (width - len(sizes)) for sizes in memories])
    if (own != largest).any():
        yield own
    for divisor in FINER_CUTS:
        yield own // divisor


def could_fit(job: Job, pool_of: Ints) -> bool:
    weights = footprints(job.graph, pool_of, len(job.pools)).weights.tolist()
    return all(
        need <= sum(device.memory for device in pool.devices) for need, pool in zip(weights, job.pools, strict=True)
    )


def _on_devices(job: Job, part_of: Ints, pool_of: Ints) -> Plan:
    used, assignment = job.numbered(part_of)
    pools = np.zeros(len(used), np.int64)
    pools[assignment[job.flow.placed]] = pool_of[job.flow.placed]
    memory = footprints(job.graph, assignment, len(used)).memory(job.contexts).tolist()
    # Pools stand in for backends here, since devices of one backend may differ in what they support.
    pool_number = {position: str(number) for number, pool in enumerate(job.pools) for position in pool.positions}
    devices = tuple(replace(device, backend=pool_number[at]) for at, device in enumerate(job.cluster.devices))
    wishes = [Partition("", backend=str(number)) for number in range(len(job.pools))]
    assigned = assign_devices([wishes[pool] for pool in pools.tolist()], memory, replace(job.cluster, devices=devices))
    partitions = (Partition(f"p{n}", (devices[held[0]].id,), color=n) for n, held in enumerate(assigned.devices))
    plan = Plan(tuple(partitions), assignment, np.zeros(len(assignment), bool))
    if assigned.homeless:
        raise NoPlanError(_why_not(job, plan, assigned.homeless, memory, pools), plan)
    return plan


def _why_not(job: Job, plan: Plan, homeless: Sequence[int], memory: Sequence[int], pools: Ints) -> Problem:
    worst = max(homeless, key=memory.__getitem__)
    pool, ops = job.pools[pools[worst]], np.flatnonzero((plan.assignment == worst) & job.flow.placed)
    roomiest = max(pool.devices, key=lambda device: device.memory)
    if memory[worst] > roomiest.memory:
        return Problem(
            "memory",
            f"No plan found: {job.graph.names[ops[0]]} alone needs {exact_size(memory[worst])}, which is "
            f"{exact_size(memory[worst] - roomiest.memory)} more than {roomiest.name}, the largest {pool.backend} "
            "device, has room for.",
            ops,
        )
    room = {device.id: device.memory for device in pool.devices}
    for position in np.setdiff1d(np.flatnonzero(pools == pools[worst]), homeless).tolist():
        room[plan.partitions[position].devices[0]] -= memory[position]
    emptiest = max(pool.devices, key=lambda device: room[device.id])
    return Problem(
        "devices",
        f"No plan found on {counted(len(pool.devices), f'{pool.backend} device')}: the "
        f"{counted(len(ops), 'op')} from {job.graph.names[ops[0]]} on need {exact_size(memory[worst])}, and even "
        f"{emptiest.name} is {exact_size(memory[worst] - room[emptiest.id])} short of that. Add a device, or memory.",
        ints(ops),
    )
