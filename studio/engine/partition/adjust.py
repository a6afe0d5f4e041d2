"""Glow's two passes after the first cut: less communication, then fewer partitions.

Each segment is adjusted as a graph of its own, to which a tensor from an earlier segment is an input.
"""

import heapq

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.partition.tally import Tally
from studio.model.arrays import NONE, Ints, Ragged, unique_pairs
from studio.model.graph import Graph


def adjust(graph: Graph, contexts: int, part_of: Ints, limits: list[int], segment: Ints) -> Ints:
    edges = dataflow(graph).edges
    inside = edges.where(segment[edges.source] == segment[edges.target])
    if (part_of[inside.source] == part_of[inside.target]).all():
        return part_of
    tally = Tally(graph, contexts, part_of, len(limits))
    while _pull_users(graph, tally, limits, segment, inside.predecessors, inside.successors):
        pass
    while _combine(graph, tally, limits, inside.source, inside.target):
        pass
    return tally.part_of


def _pull_users(graph: Graph, tally: Tally, limits: list[int], segment: Ints, before: Ragged, after: Ragged) -> bool:
    """Move each op whose producers all lie in one other partition there, if it fits and sends no more."""
    flow, part_of = dataflow(graph), tally.part_of
    given = (flow.maker[flow.reads.items] == NONE) | (segment[flow.maker[flow.reads.items]] != segment[flow.reads.rows])
    shares_an_input = np.zeros(len(graph), bool)
    shares_an_input[flow.reads.rows[given & (np.diff(flow.readers.starts)[flow.reads.items] > 1)]] = True
    has_own_producer = np.zeros(len(graph), bool)
    has_own_producer[before.rows[part_of[before.items] == part_of[before.rows]]] = True
    waiting = np.flatnonzero((np.diff(before.starts) > 0) & ~has_own_producer & ~shares_an_input).tolist()
    moved, last = False, NONE
    while waiting:
        op = heapq.heappop(waiting)
        producers, source = set(part_of[before[op]].tolist()), int(part_of[op])
        if op == last or shares_an_input[op] or len(producers) > 1 or source in producers:
            continue
        last, target = op, producers.pop()
        sent = sum(tally.charge[tensor] for tensor in graph.outputs[op].tolist() if tally.leaves(tensor))
        old_output, source_limit = tally.output_bytes[target], max(limits[source], tally.memory[source])
        tally.move(op, target)
        fits = tally.memory[target] <= limits[target] and tally.memory[source] <= source_limit
        if fits and tally.output_bytes[target] - sent <= old_output:
            moved = True
            for user in after[op].tolist():
                heapq.heappush(waiting, user)
        else:
            tally.move(op, source)
    return moved


def _combine(graph: Graph, tally: Tally, limits: list[int], source: Ints, target: Ints) -> bool:
    """Join each partition that has exactly one successor to it, if the two fit one device."""
    flow, part_of, count = dataflow(graph), tally.part_of, len(limits)
    crossing = part_of[source] != part_of[target]
    successors = Ragged.from_pairs(*unique_pairs(part_of[source[crossing]], part_of[target[crossing]]), count)
    members = Ragged.from_pairs(part_of[flow.placed], np.flatnonzero(flow.placed), count)
    tensor, reader = flow.reads.items, part_of[flow.reads.rows]
    home = np.where(flow.maker == NONE, NONE, part_of[flow.maker])[tensor]
    enters, leaves = home != reader, (home != reader) & (home != NONE)
    pairs = unique_pairs(
        np.concatenate((reader[enters], home[leaves])), np.concatenate((tensor[enters], tensor[leaves]))
    )
    borders = Ragged.from_pairs(*pairs, count)
    grown: set[int] = set()  # Their members and borders are out of date until the next round.
    for part in np.flatnonzero(np.diff(successors.starts) == 1).tolist():
        heir = int(successors[part][0])
        limit = max(limits[part], limits[heir])
        if part not in grown and tally.merged_memory(part, heir, borders[part].tolist()) <= limit:
            for op in members[part].tolist():
                tally.move(op, heir)
            limits[heir] = limit
            grown.add(heir)
    return bool(grown)
