"""A layered drawing of a DAG, top to bottom, with bounded effort."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

SWEEPS = 8
MAX_BENDS = 20_000
"""Past this many bend points in all, the longest edges are drawn straight."""
BEND_WIDTH = 0.0


@dataclass(frozen=True)
class Layered:
    x: list[float]
    """Of each node's middle."""
    rank: list[int]
    bends: list[list[tuple[float, int]]]
    """For each edge, where it passes the ranks between its ends."""


def lay_out(widths: Sequence[float], edges: Sequence[tuple[int, int]], gap: float) -> Layered:
    """Nodes are numbered in topological order."""
    rank, widths = _ranks(len(widths), edges), list(widths)
    count = len(rank)
    chains: list[list[int]] = [[] for _ in edges]
    above: list[list[int]] = [[] for _ in rank]
    for edge in sorted(range(len(edges)), key=lambda edge: rank[edges[edge][1]] - rank[edges[edge][0]]):
        source, target = edges[edge]
        passed = range(rank[source] + 1, rank[target])
        if len(rank) - count + len(passed) <= MAX_BENDS:
            chains[edge] = list(range(len(rank), len(rank) + len(passed)))
            rank += passed
            widths += [BEND_WIDTH] * len(passed)
            above += ([] for _ in passed)
            for upper, lower in pairwise([source, *chains[edge], target]):
                above[lower].append(upper)
    below: list[list[int]] = [[] for _ in rank]
    rows: list[list[int]] = [[] for _ in range(max(rank, default=0) + 1)]
    for node, uppers in enumerate(above):
        rows[rank[node]].append(node)
        for upper in uppers:
            below[upper].append(node)

    x = [0.0] * len(rank)
    for sweep in range(SWEEPS + 1):
        neighbours = below if sweep % 2 else above
        for row in rows[::-1] if sweep % 2 else rows:
            wish = {
                node: median(x[other] for other in neighbours[node]) if neighbours[node] else x[node] for node in row
            }
            row.sort(key=wish.__getitem__)
            for node, place in zip(
                row, _spread([wish[node] for node in row], [widths[node] for node in row], gap), strict=True
            ):
                x[node] = place
    return Layered(x[:count], rank[:count], [[(x[bend], rank[bend]) for bend in chain] for chain in chains])


def _ranks(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    """Longest paths from the top; then a node with no inputs sinks to just above its first user."""
    rank = [0] * count
    first_user: dict[int, int] = {}
    for source, target in sorted(edges):
        rank[target] = max(rank[target], rank[source] + 1)
    for source, target in edges:
        first_user[source] = min(rank[target], first_user.get(source, rank[target]))
    fed = {target for _, target in edges}
    return [own if node in fed else first_user.get(node, 1) - 1 for node, own in enumerate(rank)]


def _spread(wishes: list[float], widths: list[float], gap: float) -> list[float]:
    """The places nearest the wishes, in least squares, that keep the order and the gaps: an isotonic regression."""
    offsets = [0.0]
    for left, right in pairwise(widths):
        offsets.append(offsets[-1] + (left + right) / 2 + gap)
    blocks: list[tuple[float, int]] = []
    for wish, offset in zip(wishes, offsets, strict=False):
        total, size = wish - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / size:
            earlier_total, earlier_size = blocks.pop()
            total, size = total + earlier_total, size + earlier_size
        blocks.append((total, size))
    shifts = [total / size for total, size in blocks for _ in range(size)]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=False)]
