"""The times of collectives against their size, as a trace measured them."""

import math
from statistics import median

import numpy as np

from studio.engine.cost.collectives import message_bytes
from studio.model.graph import Graph
from studio.model.kinds import COLLECTIVES


def collective_times(graph: Graph) -> dict[tuple[str, int], tuple[tuple[float, float], ...]]:
    """By kind and group size (zero if unknown): each size in bytes with its median transfer time."""
    sizes = message_bytes(graph)
    samples: dict[tuple[str, int], dict[float, list[float]]] = {}
    for op in np.flatnonzero(graph.kinds.among(COLLECTIVES) & (sizes > 0)).tolist():
        if not math.isnan(graph.time_us[op]):
            key = graph.kinds[op], int(graph.attributes.get(op, {}).get("group_size", 0))
            samples.setdefault(key, {}).setdefault(float(sizes[op]), []).append(float(graph.time_us[op]))
    return {key: tuple((size, median(by_size[size])) for size in sorted(by_size)) for key, by_size in samples.items()}
