"""What the user chose to see of the graph."""

from dataclasses import dataclass, field
from typing import Literal

from studio.engine.layout.diagram import Grouping
from studio.engine.layout.folds import Folds
from studio.engine.layout.nesting import Room

Heat = Literal["", "time", "memory"]


@dataclass(frozen=True)
class GraphState:
    grouping: Grouping = "partition"
    folds: Folds = ()
    """Of both groupings."""
    heat: Heat = ""
    simulated: bool = False
    """Draw the ops of the simulated step, with its gradients and collectives, in place of the model's."""
    room: Room = field(default_factory=Room)
