"""The op graph and the partition graph for networkx."""

from typing import TYPE_CHECKING

from studio.api.values import Project, Result, simulated
from studio.model import result as evaluated
from studio.model.arrays import NONE
from studio.model.graph import Phase

if TYPE_CHECKING:
    import networkx as nx


def to_networkx(result: Result | Project, /, *, partitions: bool = False) -> "nx.DiGraph[str]":
    """The simulated ops, or the `partitions`, by name. An edge has the `bytes` that pass along it.

    An op has `kind`, `module`, `phase`, `flops`, `time_us` and `partition`. A partition has `backend`, `devices`,
    `ops`, `time_us` and `memory_bytes`.
    """
    import networkx as nx

    behind = simulated(result)
    drawn: nx.DiGraph[str] = nx.DiGraph(name=behind.graph.name)
    (_add_partitions if partitions else _add_ops)(drawn, behind)
    return drawn


def _add_ops(drawn: "nx.DiGraph[str]", result: evaluated.Result) -> None:
    graph, names = result.graph, result.graph.names
    phases = {phase: phase.name.lower() for phase in Phase}
    for op, name in enumerate(names):
        drawn.add_node(
            name,
            kind=graph.kinds[op],
            module=graph.modules[op],
            phase=phases[graph.phases[op]],
            flops=float(graph.flops[op]),
            time_us=float(result.op_time_us[op]),
            partition=result.project.plan.partitions[result.placement.partition_of[op]].name,
        )
    passed = {(int(on), int(op)): 0 for on, op in zip(graph.waits.on, graph.waits.op, strict=True)}
    for op, tensor in dict.fromkeys(zip(graph.inputs.rows.tolist(), graph.inputs.items.tolist(), strict=True)):
        if (producer := int(graph.producer[tensor])) != NONE:
            passed[producer, op] = passed.get((producer, op), 0) + int(graph.tensors.bytes[tensor])
    drawn.add_edges_from((names[one], names[other], {"bytes": size}) for (one, other), size in passed.items())


def _add_partitions(drawn: "nx.DiGraph[str]", result: evaluated.Result) -> None:
    names = [partition.name for partition in result.project.plan.partitions]
    for position, figures in enumerate(result.placement.partitions):
        members = result.members[position]
        drawn.add_node(
            names[position],
            backend=figures.backend,
            devices=list(figures.devices),
            ops=[result.project.graph.names[op] for op in members],
            time_us=float(result.source_time_us[members].sum()),
            memory_bytes=figures.memory_bytes,
        )
    for crossing in result.placement.crossings:
        drawn.add_edge(names[crossing.source], names[crossing.target], bytes=crossing.bytes)
