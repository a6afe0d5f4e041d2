"""A launch order for nodes, which state only what they depend on."""

import heapq
from collections.abc import Hashable, Sequence

from studio.model.arrays import NONE
from studio.model.builder import Op


def in_launch_order(ranks: Sequence[Sequence[Op]]) -> list[Op]:
    """One order for all ranks, in which each stream keeps its rank's own unless that would deadlock."""
    ops = [op for rank in ranks for op in rank]
    position_of = {op.name: position for position, op in enumerate(ops)}
    streams = [(number, op.stream) for number, rank in enumerate(ranks) for op in rank]
    return [ops[each] for each in stably_sorted([[position_of[wait.on] for wait in op.waits] for op in ops], streams)]


def stably_sorted(prerequisites: list[list[int]], queues: Sequence[Hashable] = ()) -> list[int]:
    """Positions in topological order. An item overtakes one of its own queue only when nothing else can go on.

    What lies on or behind a cycle comes last, for the graph's builder to name.
    """
    count = len(prerequisites)
    missing = [len(before) for before in prerequisites]
    users: list[list[int]] = [[] for _ in range(count)]
    for position, before in enumerate(prerequisites):
        for earlier in before:
            users[earlier].append(position)
    follower, is_behind, last = [NONE] * count, [False] * count, dict[Hashable, int]()
    for position, queue in enumerate(queues):
        if queue in last:
            follower[last[queue]], is_behind[position] = position, True
        last[queue] = position

    ready = sorted((is_behind[position], position) for position in range(count) if not missing[position])
    order: dict[int, None] = {}
    while ready:
        _, position = heapq.heappop(ready)
        if position in order:
            continue
        order[position] = None
        if not is_behind[position]:
            turn = follower[position]
            while turn in order:
                turn = follower[turn]
            if turn != NONE:
                is_behind[turn] = False
                if not missing[turn]:
                    heapq.heappush(ready, (False, turn))
        for user in users[position]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, (is_behind[user], user))
    return [*order, *(position for position in range(count) if position not in order)]
