"""What stands out in a scene on screen: the selection with its edges, the hits of a search, and a drag's target."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.edit.moves import Target
from studio.engine.layout.levels import Level
from studio.engine.layout.nesting import Box
from studio.engine.layout.ordering import Pair
from studio.model.arrays import NONE, Flags, Ints
from studio.model.graph import Graph
from studio.ui.dag.wires import Wires

MOST_LIT = 2000
"""A selection with more dependencies than this across its border lights none."""


@dataclass(eq=False)
class Chosen:
    """Some of the drawn ops."""

    graph: Graph
    flags: Flags
    _shares: dict[Level, list[float]] = field(default_factory=dict)
    _wires: dict[Box, Wires | None] = field(default_factory=dict)

    def shares(self, level: Level) -> list[float]:
        """How much of each child is chosen."""
        if level not in self._shares:
            chosen = np.bincount(level.owner, self.flags[level.ops], len(level))
            self._shares[level] = (chosen / np.maximum(np.bincount(level.owner, None, len(level)), 1)).tolist()
        return self._shares[level]

    def wires(self, box: Box) -> Wires | None:
        """The edges that carry something into or out of the chosen ops."""
        if box not in self._wires:
            routes, pairs = box.arrangement.skeleton.routes, self._crossing(box.level)
            lit = [route for pair in pairs if (route := routes.get(pair) or routes.get(pair[::-1]))]
            self._wires[box] = Wires.of(box.arrangement, lit) if lit else None
        return self._wires[box]

    def _crossing(self, level: Level) -> set[Pair]:
        """The children or ports between which the border's edges run. Gradients use the other port."""
        ends, backward = self._border
        way_in, way_out = len(level), len(level) + 1
        return {
            (way_in + back if source == NONE else source, way_out - back if target == NONE else target)
            for source, target, back in zip(*level.owners(ends).tolist(), backward, strict=True)
            if source != target
        }

    @cached_property
    def _border(self) -> tuple[Ints, list[bool]]:
        """A row of sources and one of targets; and whether each edge carries a gradient."""
        edges = dataflow(self.graph).edges
        crossing = np.flatnonzero(self.flags[edges.source] != self.flags[edges.target])
        crossing = crossing if len(crossing) <= MOST_LIT else crossing[:0]
        ends = np.array((edges.source[crossing], edges.target[crossing]))
        return ends, (self.graph.phases[ends[0]] > 0).tolist()


@dataclass(frozen=True)
class Emphasis:
    marked: Chosen | None = None
    found: Chosen | None = None
    target: Target | None = None
