"""Reasons, plain before any search, why no plan in a space can be valid."""

import numpy as np

from studio.engine.outline import describe
from studio.engine.search.space import Space
from studio.engine.validation import runs_on
from studio.model.errors import counted
from studio.model.project import Project
from studio.model.result import Problem
from studio.model.units import SIZE


def obstacle(project: Project, space: Space) -> Problem | None:
    """Its message is a clause. None promises no plan: only the memory that a unit shares with no other is counted."""
    model, graph = space.model, project.graph
    usable = [project.cluster.devices[position] for position in space.devices]
    whole = len(usable) == len(project.cluster.devices)
    reach = "the devices" if whole else f"the first {counted(len(usable), 'device')}"
    homeless = np.flatnonzero(~np.any([runs_on(graph, device) for device in usable], axis=0))
    if len(homeless):
        kind = graph.kinds[int(homeless[0])]
        return Problem("unsupported", f"{kind} is not supported by {reach}")
    roomy = model.own_memory[:, None] <= model.capacity
    for fits, why in ((model.allowed, "pins and op support leave"), (model.allowed & roomy, "memory leaves")):
        if len(stuck := np.flatnonzero(~fits.any(axis=1))):
            ops = np.flatnonzero((space.unit_of == stuck[0]) & ~graph.constant)
            together = ", which must stay together," if len(ops) > 1 else ""
            return Problem(
                "devices" if fits is model.allowed else "memory",
                f"{why} no place for {describe(graph, ops)}{together} on {reach}",
            )
    needed, room = float(model.own_memory.sum()), float(model.capacity.sum())
    if needed > room:
        return Problem(
            "memory",
            f"the model needs at least {SIZE.format(needed)}, and there is room for {SIZE.format(room)} on {reach}",
        )
    return None
