"""Bin packing by a bounded search, for when a greedy pass leaves something over."""

from collections.abc import Sequence

MOST_RETRIES = 20_000


def pack(sizes: Sequence[int], capacities: Sequence[int]) -> list[int] | None:
    """A bin for each size, or None if none was found. Sizes come largest first, and the tightest bin is tried first."""
    room = list(capacities)
    if sum(sizes) > sum(max(left, 0) for left in room):
        return None
    chosen: list[int] = []
    untried: list[list[int]] = []
    for _ in range(len(sizes) + MOST_RETRIES):
        if len(chosen) == len(sizes):
            return chosen
        size = sizes[len(chosen)]
        if len(untried) == len(chosen):
            by_room = {left: place for place, left in enumerate(room) if left >= size}  # Equal bins are tried once.
            untried.append([by_room[left] for left in sorted(by_room, reverse=True)])
        if untried[-1]:
            chosen.append(untried[-1].pop())
            room[chosen[-1]] -= size
        elif chosen:
            untried.pop()
            room[chosen[-1]] += sizes[len(chosen) - 1]
            chosen.pop()
        else:
            break
    return None
