"""The table of strategies, which feeds the Partition menu and `--strategy` alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from studio.engine.partition.balanced import balanced
from studio.engine.partition.job import Job, NoPlanError, PartitionOptions
from studio.model.plan import Plan
from studio.model.project import Project
from studio.model.result import Problem


@dataclass(frozen=True)
class Strategy:
    title: str
    summary: str
    run: Callable[[Job], Plan]
    options: tuple[str, ...] = ()
    """The fields of `PartitionOptions` that it reads."""


STRATEGIES = {
    "balanced": Strategy("Balanced", "An equal share of the time on each device.", balanced, ("stages",)),
}


@dataclass(frozen=True)
class Outcome:
    project: Project
    failure: Problem | None = None
    """Why no valid plan was found. The project then holds the nearest miss."""


def partition(project: Project, strategy: str, options: PartitionOptions) -> Outcome:
    job = Job(project, options)
    try:
        plan = STRATEGIES[strategy].run(job)
    except NoPlanError as error:
        return Outcome(replace(project, plan=error.attempt), error.problem)
    return Outcome(replace(project, plan=plan), next(iter(job.place(plan).problems), None))
