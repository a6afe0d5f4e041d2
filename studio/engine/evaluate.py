"""The one path from a project to its result, shared by the window and the command line."""

from dataclasses import replace
from math import lcm

import numpy as np

from studio.engine import caveats
from studio.engine.analysis import busy_times, loads
from studio.engine.cost.times import Costs
from studio.engine.lowering import MAX_TASKS, Lowered, lower
from studio.engine.peak_memory import lifetimes, live_bytes, resident_bytes
from studio.engine.placement import place
from studio.engine.rewrite.concat import concat_boundaries
from studio.engine.schedule.launch import launch_order
from studio.engine.simulation import simulate
from studio.engine.workload import source_workload
from studio.model.arrays import Floats
from studio.model.graph import Graph
from studio.model.project import Project
from studio.model.result import DeviceFigures, Placement, Result


def evaluate(project: Project) -> Result:
    cluster, settings = project.cluster, project.settings
    work = concat_boundaries(source_workload(project), project)
    graph, times = work.graph, work.costs
    placement = place(
        graph, cluster, replace(project.plan, assignment=project.plan.assignment[work.origin]), settings.contexts
    )
    lowered = lower(graph, cluster, placement, times, settings.microbatches)
    tasks, sequence = lowered.tasks, lowered.task_of.ravel()
    timeline = simulate(tasks, launch_order(tasks, sequence, tasks.microbatch[sequence]), len(cluster.devices))
    buffers = lifetimes(lowered, timeline)

    devices = []
    for device, load in enumerate(_steady_loads(graph, project, placement, times, lowered).tolist()):
        moments, live = live_bytes(graph, buffers, device)
        peak = resident_bytes(project.plan, placement, device) + int(live.max())
        memory = placement.memory_bytes[device]
        devices.append(DeviceFigures(*busy_times(timeline, device), load, memory, peak, float(moments[live.argmax()])))
    first = lowered.task_of[0]
    return Result(
        project=project,
        graph=graph,
        origin=work.origin,
        placement=placement,
        op_time_us=tasks.duration[first],
        op_time_source=tasks.time_source[first],
        timeline=timeline,
        buffers=buffers,
        devices=tuple(devices),
        latency_us=float(np.max(timeline.end[first])),
        warnings=(
            *caveats.peaks_over_capacity(graph, project, buffers, devices),
            *caveats.unknown_times(graph, tasks.time_source[first]),
        ),
    )


def _steady_loads(graph: Graph, project: Project, placement: Placement, times: Costs, lowered: Lowered) -> Floats:
    """Loads over whole rounds of the replicas, however many microbatches are drawn."""
    microbatches = project.settings.microbatches
    round_length = lcm(*(len(partition.devices) for partition in placement.partitions))
    if microbatches % round_length:
        microbatches = min(round_length, max(MAX_TASKS // 10 // len(graph), microbatches))
        lowered = lower(graph, project.cluster, placement, times, microbatches)
    return loads(lowered.tasks, len(project.cluster.devices), microbatches)
