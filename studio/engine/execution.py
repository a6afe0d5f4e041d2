"""From a workload and a launch order to a timeline."""

from dataclasses import replace

from studio.engine.lowering import Lowered, lower
from studio.engine.placement import place
from studio.engine.schedule.launch import launch_order
from studio.engine.simulation import simulate
from studio.engine.slowdown import slowed
from studio.engine.workload import Workload
from studio.model.arrays import Ints
from studio.model.project import Project
from studio.model.result import Placement
from studio.model.timeline import Timeline


def placed(work: Workload, project: Project) -> Placement:
    plan = replace(project.plan, assignment=project.plan.assignment[work.origin])
    return place(work.graph, project.cluster, plan, project.settings.contexts)


def execute(work: Workload, placement: Placement, order: Ints, project: Project) -> tuple[Lowered, Timeline]:
    settings, device_count = project.settings, len(project.cluster.devices)
    lowered = lower(work.graph, project.cluster, placement, work.costs, settings.microbatches, order)
    tasks = lowered.tasks
    timeline = simulate(tasks, launch_order(tasks, lowered.sequence, tasks.microbatch[lowered.sequence]), device_count)
    if settings.slowdown > 1:
        timeline = simulate(slowed(timeline, settings.slowdown), timeline.order, device_count)
    return lowered, timeline
