"""Glow's load balancing: one partition per device, each with an equal share of the time."""

import numpy as np

from studio.engine.partition.filling import Ledger, fill_evenly, ledger
from studio.engine.partition.job import Job, NoPlanError
from studio.engine.partition.levels import level_order
from studio.engine.validation import exact_size
from studio.model.arrays import NONE, ints
from studio.model.plan import Partition, Plan
from studio.model.result import Problem

BISECTIONS = 10


def balanced(job: Job) -> Plan:
    stages = job.stages
    totals = job.work_us.sum(axis=1)[job.costs.type_of[:stages]]
    # Unequal devices get equal times, so the faster ones take more of the ops.
    share = float(1 / (1 / totals).sum()) if totals.all() else np.inf
    plan, misfit, _ = _fill(job, ledger(job.graph, job.contexts, count_boundary=False), stages, share)
    if misfit == NONE and not any(problem.code == "memory" for problem in job.place(plan).problems):
        return plan

    # Glow gives up here. Counting memory in full, and letting the early stages run longer, often still fits.
    book = ledger(job.graph, job.contexts)
    fitting, misfit, lacked = _fill(job, book, stages, np.inf)
    if misfit != NONE:
        message = (
            f"No plan found: {job.graph.names[misfit]} does not fit on {job.cluster.devices[stages - 1].name}, "
            f"the last device, which is {exact_size(lacked)} short."
        )
        raise NoPlanError(Problem("memory", message, ints([misfit])), plan)
    low, high = share, float(totals.max())
    for attempt in range(BISECTIONS):
        middle = (low + high) / 2 if attempt else low
        plan, misfit, _ = _fill(job, book, stages, middle)
        if misfit == NONE:
            fitting, high = plan, middle
        else:
            low = middle
    return fitting


def _fill(job: Job, book: Ledger, stages: int, share: float) -> tuple[Plan, int, int]:
    devices, before = job.cluster.devices[:stages], job.flow.edges.predecessors
    stage_of, misfit, lacked = fill_evenly(
        book,
        level_order(job.graph),
        before.starts,
        before.items,
        job.work_us,
        job.costs.type_of,
        np.zeros(stages),
        share,
        ints(device.memory for device in devices),
        np.zeros(len(job.graph), bool),
    )
    used, assignment = np.unique(stage_of[job.flow.anchor], return_inverse=True)
    partitions = [Partition(f"p{number}", (devices[stage].id,)) for number, stage in enumerate(used)]
    return Plan.of(partitions, assignment), misfit, lacked
