"""Times of collectives."""

import numpy as np

from studio.engine.memo import per_graph
from studio.model.arrays import Ints, sum_by
from studio.model.cluster import Cluster, Link
from studio.model.graph import Graph


@per_graph
def message_bytes(graph: Graph) -> Ints:
    """By op, the larger of what one rank sends in and gets back; zero for an op that is no collective."""
    sides = (sum_by(side.rows, graph.tensors.bytes[side.items], len(graph)) for side in (graph.inputs, graph.outputs))
    sizes: Ints = np.maximum(*sides) * graph.is_collective
    return sizes


def group_size(graph: Graph, op: int, cluster: Cluster) -> int:
    """As the op states it, else the whole cluster."""
    return int(graph.attributes.get(op, {}).get("group_size", len(cluster.devices)))


def ring_link(cluster: Cluster, ranks: int) -> Link:
    """The slowest hop of a ring over the first `ranks` devices; ranks beyond the cluster sit across the network."""
    members = cluster.devices[:ranks]
    hops = [cluster.link_between(one, other) for one, other in zip(members, members[1:] + members[:1], strict=True)]
    if ranks > len(members) and cluster.network:
        hops.append(cluster.network)
    return Link(min(hop.bandwidth for hop in hops), max(hop.latency for hop in hops))


def ring_us(kind: str, size: float, ranks: int, link: Link) -> float:
    steps = (ranks - 1) * (2 if kind == "AllReduce" else 1)
    return steps * link.time_us(size / ranks)
