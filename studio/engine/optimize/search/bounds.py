"""What is known before a search: lower bounds on the time, and reasons why no plan can be valid."""

import numpy as np

from studio.engine.core.kernel import kernel
from studio.engine.core.module_tree import describe
from studio.engine.optimize.search.space import Space
from studio.engine.place.validation import runs_on
from studio.model.arrays import Floats, Ints
from studio.model.errors import counted
from studio.model.project import Project
from studio.model.result import Problem
from studio.model.units import SIZE

PRICE_ROUNDS = 30


def lower_bound(space: Space) -> float:
    model, program = space.model, space.program
    if not model.allowed.any(axis=1).all():
        return 0.0
    bottleneck = _least_bottleneck(space)
    if not len(program.unit):
        return bottleneck
    usable = np.stack(
        [model.allowed[:, model.type_of == kind].any(axis=1) for kind in range(model.work.shape[1])], axis=1
    )
    fastest = np.where(usable[program.unit], program.time_us, np.inf).min(axis=1)
    return max(_longest_path(program.need_starts, program.needs, fastest), program.microbatches * bottleneck)


def _least_bottleneck(space: Space) -> float:
    """The heaviest unit; or, for any prices on the devices' time, the cheapest cost of all work over their sum."""
    model = space.model
    columns = {(kind, model.allowed[:, device].tobytes()): device for device, kind in enumerate(model.type_of.tolist())}
    alike = list(columns.values())
    counts = np.array(
        [
            sum(
                model.type_of[d] == model.type_of[one] and np.array_equal(model.allowed[:, d], model.allowed[:, one])
                for d in range(len(model.type_of))
            )
            for one in alike
        ]
    )
    times = np.where(model.allowed[:, alike], model.work[:, model.type_of[alike]], np.inf)
    bound = float(max(times.min(axis=1).max(), model.collective_us.max(), model.collective_us.sum() / counts.sum()))
    prices = 1 / np.maximum(model.work[:, model.type_of[alike]].sum(axis=0), 1e-300)
    for turn in range(PRICE_ROUNDS if len(alike) > 1 else 1):
        prices /= prices.max()
        cheapest = (times * prices).argmin(axis=1)
        loads = np.bincount(cheapest, times[np.arange(len(times)), cheapest], len(alike))
        bound = max(bound, float(loads @ prices / (counts @ prices)))
        if not bound:
            break
        prices *= np.clip(loads / counts / bound, 0.25, 4) ** (2 / (turn + 2))
    return bound


@kernel
def _longest_path(starts: Ints, needs: Ints, time_us: Floats) -> float:
    end = time_us.copy()
    for op in range(len(end)):
        for entry in range(starts[op], starts[op + 1]):
            end[op] = max(end[op], end[needs[entry]] + time_us[op])
    return float(max(end))


def obstacle(project: Project, space: Space) -> Problem | None:
    """Why no plan can exist, as a clause. It names no ops if the whole model is too large.

    None does not prove that a plan exists, since tensors that units share are not counted.
    """
    model, graph = space.model, project.graph
    usable = [project.cluster.devices[position] for position in space.devices]
    whole = len(usable) == len(project.cluster.devices)
    reach = "the devices" if whole else f"the first {counted(len(usable), 'device')}"
    without_device = np.flatnonzero(~np.any([runs_on(graph, device) for device in usable], axis=0))
    if len(without_device):
        kind = graph.kinds[int(without_device[0])]
        return Problem("unsupported", f"{kind} is not supported by {reach}")
    needed, room = float(model.own_memory.sum()), float(model.capacity.sum())
    if needed > room:
        return Problem(
            "memory",
            f"the model needs at least {SIZE.format(needed)}, and there is room for {SIZE.format(room)} on {reach}",
        )
    roomy = model.own_memory[:, None] <= model.capacity
    for fits, why in ((model.allowed, "pins and op support leave"), (model.allowed & roomy, "memory leaves")):
        if len(stuck := np.flatnonzero(~fits.any(axis=1))):
            ops = np.flatnonzero((space.unit_of == stuck[0]) & ~graph.constant)
            together = ", which must stay together," if len(ops) > 1 else ""
            return Problem(
                "devices" if fits is model.allowed else "memory",
                f"{why} no place for {describe(graph, ops)}{together} on {reach}",
                ops,
            )
    return None
