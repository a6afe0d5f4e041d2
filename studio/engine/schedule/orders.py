"""Launch orders. Each is a topological order of a step's ops."""

from collections.abc import Callable

import numpy as np

from studio.engine.kernel import kernel
from studio.engine.schedule.launch import list_schedule
from studio.engine.schedule.step import Step, positions
from studio.engine.schedule.weight_gradients import behind_all_to_alls
from studio.model.arrays import Flags, Floats, Ints, Ragged
from studio.model.graph import Phase


def source(step: Step) -> Ints:
    return np.arange(len(step.graph))


def depth_first(step: Step) -> Ints:
    """Post order from the outputs. It puts a collective's consumer right behind it, which is what FIFO avoids."""
    graph, edges = step.graph, step.edges
    # Inputs are visited in the op's own order; stated waits and repeats come after them and change nothing.
    made_by = graph.producer[graph.inputs.items]
    real = (made_by >= 0) & step.placed[made_by] & step.placed[graph.inputs.rows]
    user, before = (
        np.concatenate((graph.inputs.rows[real], edges.target)),
        np.concatenate((made_by[real], edges.source)),
    )
    needs = Ragged.from_pairs(user, before, len(graph))
    return step.constants_first(_post_order(needs.starts, needs.items, np.diff(edges.successors.starts) == 0))


def fifo(step: Step) -> Ints:
    """Breadth first, with the consumers of collectives in a second queue that waits until the first is empty."""
    edges = step.edges
    held_back = np.zeros(len(step.graph), bool)
    held_back[edges.target[step.graph.is_collective[edges.source]]] = True
    after = edges.successors
    return step.constants_first(_two_queues(after.starts, after.items, np.diff(edges.predecessors.starts), held_back))


def profiled_fifo(step: Step) -> Ints:
    rank = positions(fifo(step)) + len(step.graph) * (step.graph.phases == Phase.UPDATE)
    return step.constants_first(list_schedule(step.duration, step.stream, rank.astype(float), step.edges.successors))


def critical_first(step: Step) -> Ints:
    after = step.edges.successors
    return step.constants_first(
        list_schedule(step.duration, step.stream, -_tails(after.starts, after.items, step.duration), after)
    )


ORDERS: dict[str, Callable[[Step], Ints]] = {
    "source": source,
    "dfs": depth_first,
    "fifo": fifo,
    "list": profiled_fifo,
    "dw": lambda step: behind_all_to_alls(step, fifo(step)),
    "critical": critical_first,
}


@kernel
def _post_order(starts: Ints, needs: Ints, is_root: Flags) -> Ints:
    order, stack = np.empty(len(is_root), np.int64), np.empty(len(is_root), np.int64)
    cursor, seen, count = starts[:-1].copy(), np.zeros(len(is_root), np.bool_), 0
    for root in range(len(is_root)):
        depth = np.int64(is_root[root])
        stack[0] = root
        while depth:
            op = stack[depth - 1]
            if cursor[op] == starts[op + 1]:
                order[count], count, depth = op, count + 1, depth - 1
                continue
            needed = needs[cursor[op]]
            cursor[op] += 1
            if not seen[needed]:
                seen[needed], stack[depth] = True, needed
                depth += 1
    return order


@kernel
def _two_queues(starts: Ints, successors: Ints, prerequisites: Ints, held_back: Flags) -> Ints:
    missing, order = prerequisites.copy(), np.empty(len(held_back), np.int64)
    queues, heads, tails = np.empty((2, len(held_back)), np.int64), np.zeros(2, np.int64), np.zeros(2, np.int64)
    for op in range(len(missing)):
        if not missing[op]:
            queues[0, tails[0]] = op
            tails[0] += 1
    current = 0
    for count in range(len(order)):
        if heads[current] == tails[current]:
            current = 1 - current
        order[count] = op = queues[current, heads[current]]
        heads[current] += 1
        for user in successors[starts[op] : starts[op + 1]]:
            missing[user] -= 1
            if not missing[user]:
                queue = 1 if held_back[user] else 0
                queues[queue, tails[queue]] = user
                tails[queue] += 1
    return order


@kernel
def _tails(starts: Ints, successors: Ints, duration: Floats) -> Floats:
    """The longest time from each op's start to the end."""
    tail = duration.copy()
    for op in range(len(tail) - 1, -1, -1):
        for user in successors[starts[op] : starts[op + 1]]:
            tail[op] = max(tail[op], duration[op] + tail[user])
    return tail
