"""A trace three ways: as recorded, replayed as it is, and replayed with the what-ifs."""

from dataclasses import dataclass, replace

import numpy as np

from studio.engine.evaluate import evaluate
from studio.engine.memo import per_graph
from studio.engine.trace.recorded import unchanged
from studio.model.cluster import Cluster, Link
from studio.model.graph import Graph
from studio.model.project import Project
from studio.model.result import Result


@dataclass(frozen=True, eq=False)
class Comparison:
    recorded: Result
    replayed: Result
    """With no what-if, on the link that the trace was recorded on."""
    what_if: Result | None
    """None if the project asks for no change."""


def compare(project: Project) -> Comparison:
    """The project must have a recording. Its step counts, but whether it replays does not."""
    plain, asked = baseline(project), replaying(project)
    recorded = evaluate(replace(plain, settings=replace(plain.settings, replay=False)))
    return Comparison(recorded, evaluate(plain), evaluate(asked) if has_what_ifs(project) else None)


def replaying(project: Project) -> Project:
    return replace(project, settings=replace(project.settings, replay=True))


def baseline(project: Project) -> Project:
    """The replay that should match the recording."""
    return replace(replaying(unchanged(project)), cluster=_on_recorded_link(project))


def has_what_ifs(project: Project) -> bool:
    plain = unchanged(project)
    return (plain.settings, plain.recipe) != (project.settings, project.recipe) or changes_link(project)


def changes_link(project: Project) -> bool:
    cluster, bandwidth = project.cluster, recorded_bandwidth(project.graph)
    return bandwidth is not None and bool(cluster.link.bandwidth != bandwidth or cluster.network or cluster.overrides)


@per_graph
def recorded_bandwidth(graph: Graph) -> float | None:
    """None if nothing in the graph follows the link."""
    ops = np.flatnonzero(graph.having("at_bandwidth"))
    return float(graph.attributes[int(ops[0])]["at_bandwidth"]) if len(ops) else None


def _on_recorded_link(project: Project) -> Cluster:
    bandwidth = recorded_bandwidth(project.graph)
    return Cluster(project.cluster.devices, Link(bandwidth)) if bandwidth else project.cluster
