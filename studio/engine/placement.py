"""From a plan to where everything is, and what is wrong with that."""

import numpy as np

from studio.engine.assignment import assign_devices, backend_of
from studio.engine.dataflow import dataflow
from studio.engine.footprint import footprints
from studio.engine.validation import Arrangement, find_problems
from studio.model.cluster import Cluster
from studio.model.graph import Graph
from studio.model.plan import Plan
from studio.model.result import PartitionFigures, Placement


def place(graph: Graph, cluster: Cluster, plan: Plan, contexts: int) -> Placement:
    partition_of = plan.assignment[dataflow(graph).anchor]
    sizes = footprints(graph, partition_of, len(plan.partitions))
    memory = [int(need) * part.replication for need, part in zip(sizes.memory(contexts), plan.partitions, strict=True)]
    assigned = assign_devices(plan.partitions, memory, cluster)
    figures = tuple(
        PartitionFigures(backend_of(partition, cluster), devices, inputs, outputs, weights, need)
        for partition, devices, need, (inputs, outputs, weights) in zip(
            plan.partitions,
            assigned.devices,
            memory,
            np.column_stack((sizes.inputs, sizes.outputs, sizes.weights)).tolist(),
            strict=True,
        )
    )
    used = [0] * len(cluster.devices)
    for partition in figures:
        for device in partition.devices:
            used[device] += partition.memory_bytes
    problems = find_problems(Arrangement(graph, cluster, plan, partition_of, figures, used, assigned.homeless))
    return Placement(partition_of, figures, sizes.crossings, tuple(used), problems)
