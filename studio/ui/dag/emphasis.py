"""What stands out in a scene on screen: the selection with its edges, the hits of a search, and a drag's target."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.edit.moves import Target
from studio.engine.layout.levels import Level
from studio.engine.layout.nesting import Box
from studio.model.arrays import NONE, Flags, Ints
from studio.model.graph import Graph
from studio.ui.dag.scene import sums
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
            sizes = np.bincount(level.owner, minlength=len(level)).tolist()
            self._shares[level] = [
                part / (size or 1) for part, size in zip(sums(level, self.flags), sizes, strict=True)
            ]
        return self._shares[level]

    def wires(self, box: Box) -> Wires | None:
        """The edges that carry something into or out of the chosen ops."""
        level, routes = box.level, box.arrangement.skeleton.routes
        if box not in self._wires:
            source, target = (level.owners(ends) for ends in self._border)
            back, way_in = self.graph.phases[self._border[0]] > 0, len(level)
            here = source != target
            source = np.where(source == NONE, way_in + back, source)[here]
            target = np.where(target == NONE, way_in + 1 - back, target)[here]
            pairs = set(zip(source.tolist(), target.tolist(), strict=True))
            lit = [route for pair in pairs if (route := routes.get(pair) or routes.get(pair[::-1]))]
            self._wires[box] = Wires.of(box.arrangement, lit) if lit else None
        return self._wires[box]

    @cached_property
    def _border(self) -> tuple[Ints, Ints]:
        edges = dataflow(self.graph).edges
        crossing = np.flatnonzero(self.flags[edges.source] != self.flags[edges.target])
        crossing = crossing if len(crossing) <= MOST_LIT else crossing[:0]
        return edges.source[crossing], edges.target[crossing]


@dataclass(frozen=True)
class Emphasis:
    marked: Chosen | None = None
    found: Chosen | None = None
    target: Target | None = None
