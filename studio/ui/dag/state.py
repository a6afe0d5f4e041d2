"""What the user chose to see of the graph."""

from dataclasses import dataclass


@dataclass(frozen=True)
class GraphState:
    opened: tuple[tuple[tuple[str, ...], bool], ...] = ()
