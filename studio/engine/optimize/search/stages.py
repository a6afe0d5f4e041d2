"""The best plain pipeline along one topological order, by dynamic programming."""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from studio.engine.core.kernel import kernel, lean_kernel, never_interpreted
from studio.engine.optimize.search.space import Model, Space
from studio.engine.place.step import positions, sort_by
from studio.model.arrays import NONE, Floats, Ints

MOST_CUT_PLACES = 1000
MOST_STATES = 256
FROM_STATE, TO_STATE, CLASS, DEVICE = range(4)
"""The columns of a step, which adds one device to the pipeline."""
SEND, RECEIVE, COLLECTIVE, BOUNDARY_BYTES, OWN_BYTES = range(5)
"""The totals of a stage."""


@dataclass(frozen=True, eq=False)
class Pipeline:
    device: Ints
    """By unit."""
    stage: Ints
    """By device; idle ones come last."""


class Layout(NamedTuple):
    """The units in one topological order, and what each net costs where it crosses a cut."""

    order: Ints
    position: Ints
    first_read: Ints
    last_read: Ints
    hop_us: Floats


class PipelineSolver:
    """Devices that are alike can stand in for each other, so a state only counts how many of each class are used."""

    def __init__(self, space: Space) -> None:
        model = space.model
        classes: dict[tuple[object, ...], list[int]] = {}
        for device in range(len(space.devices)):
            key = (model.type_of[device], model.capacity[device], model.overlaps[device], model.is_host[device])
            classes.setdefault((*key, model.allowed[:, device].tobytes()), []).append(device)
        self._space, self._first = space, np.array([members[0] for members in classes.values()])
        sizes = [len(members) for members in classes.values()]
        steps = []
        if prod(size + 1 for size in sizes) <= MOST_STATES:
            number = {used: at for at, used in enumerate(product(*(range(size + 1) for size in sizes)))}
            for (used, state), (kind, members) in product(number.items(), enumerate(classes.values())):
                if used[kind] < len(members):
                    steps.append(
                        (state, number[*used[:kind], used[kind] + 1, *used[kind + 1 :]], kind, members[used[kind]])
                    )
        else:  # Too many mixes: take the devices in the cluster's order.
            steps = sorted(
                (device, device + 1, kind, device)
                for kind, members in enumerate(classes.values())
                for device in members
            )
        self._steps = np.array(steps)

    def best(self, order: Ints, limit: float, generator: np.random.Generator, kept_cuts: Ints) -> Pipeline | None:
        """None if no pipeline in this order fits, with a bottleneck of at most `limit`."""
        model, position = self._space.model, positions(order)
        last_read = np.full(len(model.maker), NONE)
        readers = np.repeat(position, np.diff(model.read_starts))
        np.maximum.at(last_read, model.reads, readers)
        first_read = np.full(len(model.maker), len(order))
        np.minimum.at(first_read, model.reads, readers)
        cuts = self._cut_places(position, last_read, generator, kept_cuts)
        # A stage cannot know where its results go, so each leaves once, over the link between the first two devices.
        peer = 0 if model.via_host else min(1, len(model.type_of) - 1)
        link_us = model.latency[0, peer] + model.size * model.us_per_byte[0, peer]
        hop_us = np.where(np.isnan(model.stated_us), link_us, model.stated_us) * model.share
        layout = Layout(order.copy(), position.copy(), first_read, last_read, hop_us)
        bottleneck, came_from, by_step = _cheapest(model, layout, cuts, self._first, self._steps, limit)
        place, state = len(cuts) - 1, int(bottleneck[-1].argmin())
        if np.isinf(bottleneck[place, state]):
            return None
        device = np.zeros(len(order), np.int64)
        sequence: list[int] = []
        while place:
            step, earlier = self._steps[by_step[place, state]], came_from[place, state]
            if earlier < place:
                device[order[cuts[earlier] : cuts[place]]] = step[DEVICE]
                sequence.insert(0, int(step[DEVICE]))
            place, state = earlier, step[FROM_STATE]
        return Pipeline(device, positions(np.array(list(dict.fromkeys([*sequence, *range(len(self._space.devices))])))))

    def _cut_places(self, position: Ints, last_read: Ints, generator: np.random.Generator, kept: Ints) -> Ints:
        """Everywhere; or in a long order, in each of many stretches where the fewest bytes cross."""
        model, count = self._space.model, len(position)
        if count <= MOST_CUT_PLACES:
            return np.arange(count + 1)
        made = (model.maker != NONE) & (last_read > position[model.maker])
        change = np.bincount(position[model.maker[made]] + 1, model.size[made], count + 1)
        crossing = np.cumsum(change - np.bincount(last_read[made] + 1, model.size[made], count + 1))
        width = -(-count // MOST_CUT_PLACES)
        noisy = (crossing + 1) * generator.uniform(1, 1.01, count + 1)
        stretches = np.pad(noisy, (0, -len(noisy) % width), constant_values=np.inf).reshape(-1, width)
        return np.unique(
            np.concatenate(([0, count], stretches.argmin(axis=1) + width * np.arange(len(stretches)), kept))
        )


def shuffled_order(space: Space, generator: np.random.Generator, within: Pipeline | None) -> Ints:
    """A topological order that follows branches for a while; stage by stage, if a pipeline is to stay possible."""
    edges, count = space.edges, len(space)
    backwards = bool(generator.integers(2))
    ahead, behind = (edges.predecessors, edges.successors) if backwards else (edges.successors, edges.predecessors)
    noise, jump_chance = generator.random(count + len(ahead.items)), float(generator.choice([0.0, 0.02, 0.2]))
    order = _random_depth_first(ahead.starts, ahead.items, np.diff(behind.starts), noise, jump_chance)
    key = positions(order[::-1] if backwards else order)
    return sort_by(edges, key if within is None else key + count * within.stage[within.device])


@kernel
def _random_depth_first(starts: Ints, ahead: Ints, prerequisites: Ints, noise: Floats, jump_chance: float) -> Ints:
    """Depth first, taking successors in random order, and now and then any ready unit instead."""
    missing = prerequisites.copy()
    order, ready = np.empty(len(missing), np.int64), np.empty(len(missing), np.int64)
    size = 0
    for unit in range(len(missing)):
        if not missing[unit]:
            other = int(noise[unit] * (size + 1))
            ready[size] = ready[other]
            ready[other], size = unit, size + 1
    for count in range(len(order)):
        if noise[count] < jump_chance:
            other = int(noise[count] / jump_chance * size)
            ready[size - 1], ready[other] = ready[other], ready[size - 1]
        size -= 1
        order[count], fresh = ready[size], size
        for entry in range(starts[order[count]], starts[order[count] + 1]):
            missing[ahead[entry]] -= 1
            if not missing[ahead[entry]]:
                other = fresh + int(noise[len(order) + entry] * (size - fresh + 1))
                ready[size] = ready[other]
                ready[other], size = ahead[entry], size + 1
    return order


@lean_kernel
def _prepend(model: Model, layout: Layout, at: int, end: int, entered: Ints, totals: Floats) -> None:
    """Add the unit at position `at` to the stage that ends before `end`. `entered[net]` is `end` if it is an input."""
    unit, hop_us = layout.order[at], layout.hop_us
    totals[COLLECTIVE] += model.collective_us[unit]
    totals[OWN_BYTES] += model.own_memory[unit]
    for entry in range(model.read_starts[unit], model.read_starts[unit + 1]):
        net, maker = model.reads[entry], model.maker[model.reads[entry]]
        if maker != NONE and at < layout.position[maker] < end:  # A gradient, made later in this stage.
            if at == layout.first_read[net] and layout.last_read[net] < end:
                totals[SEND] -= hop_us[net]
                totals[BOUNDARY_BYTES] -= model.leaving_charge[net]
        elif entered[net] != end:
            entered[net] = end
            totals[RECEIVE] += hop_us[net] if maker != NONE else 0.0
            totals[BOUNDARY_BYTES] += model.charge[net]
    for entry in range(model.made_starts[unit], model.made_starts[unit + 1]):
        net = model.made[entry]
        if entered[net] == end:
            totals[RECEIVE] -= hop_us[net]
            totals[BOUNDARY_BYTES] -= model.charge[net]
        if layout.last_read[net] >= end or layout.first_read[net] < at:
            totals[SEND] += hop_us[net]
            totals[BOUNDARY_BYTES] += model.leaving_charge[net]


@lean_kernel
def _stage_load(model: Model, device: int, compute: float, totals: Floats) -> float:
    """The time of the stage's busiest stream on this device, or infinity if it does not fit."""
    if totals[BOUNDARY_BYTES] + totals[OWN_BYTES] > model.capacity[device]:
        return np.inf
    send, receive = (0.0, 0.0) if model.via_host and model.is_host[device] else (totals[SEND], totals[RECEIVE])
    load = max(compute, send, receive) if model.overlaps[device] else compute + (send + receive)
    return max(load, float(totals[COLLECTIVE]))


@never_interpreted
@kernel
def _cheapest(
    model: Model, layout: Layout, cuts: Ints, examples: Ints, steps: Ints, limit: float
) -> tuple[Floats, Ints, Ints]:
    """By cut and state: the least bottleneck of all before that cut, the cut before, and the step that was taken.

    A stage grows backwards from its end, so its load and memory are counted once for all its beginnings.
    `examples` has one device of each class.
    """
    shape = len(cuts), max(steps[:, TO_STATE]) + 1
    bottleneck, came_from, by_step = np.full(shape, np.inf), np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    bottleneck[0] = 0.0
    entered, load = np.full(len(model.maker), NONE), np.zeros(len(examples))
    for end in range(1, len(cuts)):
        compute, totals = np.zeros(len(examples)), np.zeros(OWN_BYTES + 1)
        for begin in range(end - 1, -1, -1):
            for at in range(cuts[begin + 1] - 1, cuts[begin] - 1, -1):
                _prepend(model, layout, at, cuts[end], entered, totals)
                unit = layout.order[at]
                for kind, device in enumerate(examples):
                    compute[kind] += model.work[unit, model.type_of[device]] if model.allowed[unit, device] else np.inf
            hopeless = True
            for kind, device in enumerate(examples):
                too_slow = compute[kind] > limit or np.isinf(compute[kind])
                hopeless &= too_slow or totals[OWN_BYTES] > model.capacity[device]
                load[kind] = _stage_load(model, device, compute[kind], totals)
            if hopeless:
                break
            for step in range(len(steps)):
                state = steps[step, TO_STATE]
                value = max(bottleneck[begin, steps[step, FROM_STATE]], load[steps[step, CLASS]])
                if value < bottleneck[end, state]:
                    bottleneck[end, state], came_from[end, state], by_step[end, state] = value, begin, step
        for step in range(len(steps)):  # A device may stay idle.
            state, value = steps[step, TO_STATE], bottleneck[end, steps[step, FROM_STATE]]
            if value < bottleneck[end, state]:
                bottleneck[end, state], came_from[end, state], by_step[end, state] = value, end, step
    return bottleneck, came_from, by_step
