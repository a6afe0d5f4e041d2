"""Changes to a launch order: delayed all-to-alls, and moves by hand."""

from collections.abc import Sequence

import numpy as np

from studio.engine.schedule.step import Step, positions
from studio.model.arrays import Flags, Ints
from studio.model.recipe import HandMove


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


def move_by_hand(step: Step, order: Ints, moves: Sequence[HandMove]) -> tuple[Ints, int]:
    """The order after the moves, and how many of them named ops that are gone or could not be made."""
    index, skipped = step.graph.index, 0
    for move in moves:
        order = step.constants_first(order)
        op, anchor = index.get(move.op), index.get(move.anchor)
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
    return order, skipped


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
