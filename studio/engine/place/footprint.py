"""What crosses the border of each partition, and the memory that Glow's rule gives it for that."""

from dataclasses import dataclass

import numpy as np

from studio.engine.core.dataflow import dataflow
from studio.engine.core.memo import per_graph
from studio.model.arrays import NONE, Flags, Ints, sum_by, unique_pairs
from studio.model.graph import Graph, Role
from studio.model.result import Crossing


@dataclass(frozen=True, eq=False)
class Footprints:
    """Bytes by partition."""

    inputs: Ints
    outputs: Ints
    weights: Ints
    crossings: tuple[Crossing, ...]

    def memory(self, contexts: int) -> Ints:
        return (self.inputs + self.outputs) * contexts + self.weights


@per_graph
def held_bytes(graph: Graph) -> Ints:
    """By tensor, what a device keeps of it. Under ZeRO 3 that is a weight's shard, or only its master copy."""
    return stated_by_tensor(graph, "held_bytes", graph.tensors.bytes)


@per_graph
def least_weight_bytes(graph: Graph) -> int:
    """What the devices hold of the weights under any plan: each one that is read, once."""
    return int(held_bytes(graph)[graph.tensors.is_weight & (np.diff(dataflow(graph).readers.starts) > 0)].sum())


def stated_by_tensor(graph: Graph, attribute: str, otherwise: Ints) -> Ints:
    """An update states sizes for its weights, by their names."""
    sizes = otherwise.copy()
    for op in np.flatnonzero(graph.having(attribute)).tolist():
        for weight, size in graph.attributes[op][attribute].items():
            if weight in graph.tensors.index:
                sizes[graph.tensors.index[weight]] = size
    return sizes


def weight_bytes_read(graph: Graph, ops: Flags) -> int:
    """Includes those read through constant ops, such as a Transpose. A weight that several ops read counts once."""
    (reader, weight), reads = weight_reads(graph), dataflow(graph).reads
    read = np.zeros(len(graph.tensors), bool)
    read[weight[ops[reader]]] = read[reads.items[ops[reads.rows]]] = True
    return int(graph.tensors.bytes[read & graph.tensors.is_weight].sum())


@per_graph
def weight_reads(graph: Graph) -> tuple[Ints, Ints]:
    """Ops, and the weights among their inputs."""
    entries = np.flatnonzero(graph.tensors.is_weight[graph.inputs.items])
    return graph.inputs.rows[entries], graph.inputs.items[entries]


def footprints(graph: Graph, partition_of: Ints, count: int) -> Footprints:
    flow, tensors = dataflow(graph), graph.tensors
    home = np.where(flow.maker == NONE, NONE, partition_of[flow.maker])
    reader = partition_of[flow.reads.rows]
    foreign = (home[flow.reads.items] != reader) | tensors.is_weight[flow.reads.items]
    tensor, reader = unique_pairs(flow.reads.items[foreign], reader[foreign])
    size, is_weight = held_bytes(graph)[tensor], tensors.is_weight[tensor]

    crosses = (home[tensor] != NONE) & (home[tensor] != reader)
    leaves = (tensors.roles == Role.OUTPUT) & (home != NONE)
    leaves[tensor[crosses]] = True
    pairs, pair_of = np.unique(home[tensor[crosses]] * count + reader[crosses], return_inverse=True)
    totals = zip(pairs.tolist(), sum_by(pair_of, size[crosses], len(pairs)), np.bincount(pair_of), strict=True)
    return Footprints(
        inputs=sum_by(reader, size * ~is_weight, count),
        outputs=sum_by(home[leaves], tensors.bytes[leaves], count),
        weights=sum_by(reader, size * is_weight, count),
        crossings=tuple(Crossing(pair // count, pair % count, int(total), int(n)) for pair, total, n in totals),
    )
