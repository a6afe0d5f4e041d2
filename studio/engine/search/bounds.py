"""Lower bounds, by which the user can tell how much there may still be to gain. They leave transfers aside."""

import numpy as np

from studio.engine.kernel import kernel
from studio.engine.search.space import Space
from studio.model.arrays import Floats, Ints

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
    bound = float(max(times.min(axis=1).max(), model.talk.max(), model.talk.sum() / counts.sum()))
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
    return float(end.max())
