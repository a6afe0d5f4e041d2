"""Launch orders, each a topological order of a step's ops, and the changes that are made to one afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from studio.engine.core.kernel import kernel
from studio.engine.order.launch import list_schedule
from studio.engine.order.weight_gradients import behind_all_to_alls
from studio.engine.place.step import Scheduled, Step, positions
from studio.model.arrays import Flags, Floats, Ints, Ragged
from studio.model.errors import counted
from studio.model.graph import Phase
from studio.model.recipe import HandMove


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


def delay_dynamic(step: Step, order: Ints) -> Ints:
    """Launch each data-dependent all-to-all as late as its consumers and the next collective on its stream allow.

    It holds up the host until it starts, so this gets the independent compute that can cover it launched first.
    """
    graph = step.graph
    dynamic = graph.having("dynamic") & graph.is_collective
    if not dynamic.any():
        return order
    position = positions(order)
    goal = position.copy()
    next_on: dict[int, int] = {}
    for op in order[graph.is_collective[order]][::-1].tolist():
        stream = int(step.stream[op])
        if dynamic[op]:
            goal[op] = goal[step.edges.successors[op]].min(initial=next_on.get(stream, len(order)))
        next_on[stream] = int(goal[op])
    return np.lexsort((position, goal))


def with_hand_moves(scheduled: Scheduled, moves: Sequence[HandMove]) -> Scheduled:
    """A move is skipped, with a warning, if its ops are gone or it would now break a dependency."""
    step, order = scheduled.step, scheduled.order
    skipped = 0
    for move in moves:
        order = step.constants_first(order)
        op, anchor = step.graph.index.get(move.op), step.graph.index.get(move.anchor)
        if (
            op is None
            or anchor is None
            or step.stream[op] != step.stream[anchor]
            or anchor not in reach(step, order, op)
        ):
            skipped += 1
            continue
        here, there = positions(order)[[op, anchor]].tolist()
        there += move.after
        # What depends on the op, or what it depends on, on other streams goes along with it.
        low, high = sorted((here, there))
        later = there > here
        high += not later
        along = _relatives(step, op, later)[order[low:high]]
        span = order[low:high]
        parts = (span[~along], span[along]) if later else (span[along], span[~along])
        order = np.concatenate((order[:low], *parts, order[high:]))
    warning = f"{counted(skipped, 'change')} made by hand to the launch order no longer apply."
    return replace(scheduled, order=order, warnings=(*scheduled.warnings, *[warning] * bool(skipped)))


def reach(step: Step, order: Ints, op: int) -> Ints:
    """The ops of its stream that it can be moved past: those between its last ancestor and first descendant."""
    lane: Ints = order[(step.stream[order] == step.stream[op]) & step.placed[order]]
    if not step.placed[op]:
        return lane[:0]
    here = int((lane == op).argmax())
    first = np.flatnonzero(_relatives(step, op, False)[lane[:here]]).max(initial=-1) + 1
    last = here + 1 + np.flatnonzero(_relatives(step, op, True)[lane[here + 1 :]]).min(initial=len(lane) - here - 1)
    return np.concatenate((lane[first:here], lane[here + 1 : last]))


def _relatives(step: Step, op: int, downstream: bool) -> Flags:
    only = np.arange(len(step.graph)) == op
    return step.edges.downstream(only) if downstream else step.edges.upstream(only)
