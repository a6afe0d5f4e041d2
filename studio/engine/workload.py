"""A graph with its costs, on the way from the source ops to the ones that are simulated."""

from dataclasses import dataclass

import numpy as np

from studio.engine.cost.times import Costs, costs, unprofiled_costs
from studio.engine.precision import with_precision
from studio.model.arrays import NONE, Ints
from studio.model.graph import Graph
from studio.model.project import Project


@dataclass(frozen=True, eq=False)
class Workload:
    graph: Graph
    costs: Costs
    origin: Ints
    """The source op that each op stands for, and whose place it takes."""


def working_graph(project: Project) -> Graph:
    """The source ops with the sizes that the settings give them."""
    return with_precision(project.graph, project.settings.precision)


def source_workload(project: Project) -> Workload:
    graph = working_graph(project)
    return Workload(graph, costs(graph, project), np.arange(len(graph)))


def derived(before: Workload, graph: Graph, project: Project, parents: dict[str, int]) -> Workload:
    """Ops that kept their names keep their times. The others are estimated, and stand for their `parents`."""
    kept = np.array([before.graph.index.get(name, NONE) if name not in parents else NONE for name in graph.names])
    parent = np.array([parents.get(name, NONE) for name in graph.names])
    fresh, is_new = unprofiled_costs(graph, project), kept == NONE
    times = Costs(
        np.where(is_new, fresh.time_us, before.costs.time_us[:, kept]),
        np.where(is_new, fresh.source, before.costs.source[:, kept]),
        fresh.type_of,
    )
    return Workload(graph, times, before.origin[np.where(is_new, parent, kept)])
