"""What a strategy is given, and how it says that it found nothing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from studio.engine.cost.times import Costs, costs
from studio.engine.dataflow import Dataflow, dataflow
from studio.engine.evaluate import working_graph
from studio.engine.placement import place
from studio.model.arrays import Floats
from studio.model.cluster import Cluster
from studio.model.errors import InputError, counted
from studio.model.graph import Graph
from studio.model.plan import Plan
from studio.model.project import Project
from studio.model.result import Placement, Problem


@dataclass(frozen=True)
class PartitionOptions:
    stages: int | None = None
    """How many devices to spread over; by default all."""


class NoPlanError(Exception):
    """No valid plan was found. `attempt` is the nearest miss, for the user to look at and mend."""

    def __init__(self, problem: Problem, attempt: Plan) -> None:
        super().__init__(problem.message)
        self.problem, self.attempt = problem, attempt


@dataclass(frozen=True, eq=False)
class Job:
    project: Project
    options: PartitionOptions

    @cached_property
    def graph(self) -> Graph:
        return working_graph(self.project)

    @property
    def flow(self) -> Dataflow:
        return dataflow(self.graph)

    @property
    def cluster(self) -> Cluster:
        return self.project.cluster

    @property
    def contexts(self) -> int:
        return self.project.settings.contexts

    @property
    def stages(self) -> int:
        count = len(self.cluster.devices)
        if self.options.stages and self.options.stages > count:
            raise InputError(f"{self.options.stages} stages were asked for, but there are {counted(count, 'device')}.")
        return self.options.stages or count

    @cached_property
    def costs(self) -> Costs:
        return costs(self.graph, self.project)

    @cached_property
    def work_us(self) -> Floats:
        """By device type and op, with each constant op's time given to its first reader."""
        return np.stack([np.bincount(self.flow.anchor, times, len(self.graph)) for times in self.costs.time_us])

    def place(self, plan: Plan) -> Placement:
        return place(self.graph, self.cluster, plan, self.contexts)
