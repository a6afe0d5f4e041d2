"""The partition graph of a project, worked out without the engine."""

from functools import lru_cache

import networkx as nx


@lru_cache(maxsize=4)
def op_dag(graph):
    """Placed ops, by number."""
    placed = [op for op in range(len(graph)) if not graph.constant[op]]
    maker = {tensor: op for op in placed for tensor in graph.outputs[op].tolist()}
    dag = nx.DiGraph((maker[tensor], op) for op in placed for tensor in graph.inputs[op].tolist() if tensor in maker)
    dag.add_nodes_from(placed)
    return dag


def partition_dag(project):
    part = project.plan.assignment.tolist()
    return nx.DiGraph(
        {(part[one], part[other]) for one, other in op_dag(project.graph).edges if part[one] != part[other]}
    )
