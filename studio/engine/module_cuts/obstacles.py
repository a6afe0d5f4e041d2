"""Reasons why a plan cannot be written for a runtime."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from studio.engine.module_cuts.program import program
from studio.model.arrays import Ints, ints
from studio.model.result import Result

NO_MODULES = "The graph has no module paths. Export the model from PyTorch with dynamo=True, or give each op a module."


@dataclass(frozen=True, eq=False)
class Obstacle:
    message: str
    ops: Ints = field(default_factory=ints)
    """Source ops."""
    can_snap: bool = True
    """Whether snapping to modules is the remedy. If not, the message gives one."""


def spelled(module: str) -> str:
    return f"'{module}'" if module else "the model's own forward"


def common_obstacles(result: Result) -> Iterator[Obstacle]:
    steps = program(result.project.graph)
    used = np.unique(result.source_partition[steps.ops]).tolist()
    if len(used) > 1 and not any(steps.callers):
        yield Obstacle(NO_MODULES, can_snap=False)
    for position in used:
        partition = result.project.plan.partitions[position]
        if copies := len(result.placement.partitions[position].devices) * partition.replication - 1:
            message = f"{partition.name} has {copies + 1} replicas, but a module has one place. Leave it one."
            yield Obstacle(message, result.members[position], can_snap=False)
