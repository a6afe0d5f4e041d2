"""The breadth-first order in which Glow's flows visit the ops."""

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.kernel import kernel
from studio.engine.memo import per_graph
from studio.model.arrays import Ints
from studio.model.graph import Graph


@per_graph
def level_order(graph: Graph) -> Ints:
    """Placed ops, farthest from an op with no users first, and within a level by name, descending."""
    flow = dataflow(graph)
    by_name = np.array(sorted(np.flatnonzero(flow.placed).tolist(), key=graph.names.__getitem__, reverse=True))
    levels = _levels(flow.edges.successors.starts, flow.edges.successors.items)
    order: Ints = by_name[np.argsort(-levels[by_name], kind="stable")]
    return order


@kernel
def _levels(starts: Ints, successors: Ints) -> Ints:
    levels = np.zeros(len(starts) - 1, np.int64)
    for op in range(len(levels) - 1, -1, -1):
        for entry in range(starts[op], starts[op + 1]):
            levels[op] = max(levels[op], levels[successors[entry]] + 1)
    return levels
