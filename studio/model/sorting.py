"""Putting ops in an order in which each follows all that it depends on."""

import heapq
from collections.abc import Sequence

import numpy as np

from studio.model.arrays import Ints, Ragged, ints
from studio.model.errors import InputError, listing


def stable_order(names: Sequence[str], earlier: Ints, later: Ints) -> Ints:
    """Each op in `later` depends on the one beside it in `earlier`. Of the ops that are ready, the first goes next."""
    users = Ragged.from_pairs(earlier, later, len(names))
    starts, items = users.starts.tolist(), users.items.tolist()
    missing: list[int] = np.bincount(later, minlength=len(names)).tolist()
    ready = [op for op, count in enumerate(missing) if not count]
    order = []
    while ready:
        op = heapq.heappop(ready)
        order.append(op)
        for user in items[starts[op] : starts[op + 1]]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, user)
    if len(order) < len(names):
        cycle = (f"'{names[op]}'" for op in _a_cycle(Ragged.from_pairs(later, earlier, len(names)), missing))
        raise InputError(f"the graph has a cycle through {listing(cycle, most=10)}; no op may depend on itself.")
    return ints(order)


def _a_cycle(prerequisites: Ragged, missing: list[int]) -> list[int]:
    """Every op left unsorted has an unsorted prerequisite, so walking back along those must close a loop."""
    op = next(op for op, count in enumerate(missing) if count)
    step_of: dict[int, int] = {}
    while op not in step_of:
        step_of[op] = len(step_of)
        op = next(earlier for earlier in prerequisites[op].tolist() if missing[earlier])
    return list(step_of)[step_of[op] :][::-1]
