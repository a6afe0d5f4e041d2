"""A training step at the grain of whole stages: the layers that each gets, the step's time, and the peak memory.

This is the simulator's rule, with a stage's pass as one task, in the order that the real schedule gives.
"""

from functools import lru_cache

import numpy as np

from studio.engine.core.kernel import kernel, lean_kernel, never_interpreted
from studio.engine.order.pipeline_schedules import Stages, unit_ticks
from studio.model.arrays import Floats, Ints
from studio.model.settings import Pipeline

FORWARD, BACKWARD, DEFERRED, SAVED, KEPT, RESIDENT, REDUCED, REDUCE_EACH, REDUCE_ONCE, UPDATE, GATHER, WORKING = range(
    12
)
"""Columns of a block's costs. The first five and the last are the probe's. Then come the bytes that are held for the
whole step, and those that wait for each microbatch's reduction; and the times on the data-parallel stream."""
TIME, LAST_PASS, PEAK, RESIDENT_AT_PEAK = range(4)
"""Columns of the estimates. `LAST_PASS` is when the last backward pass ends."""
FAR_FROM_FITTING = 1.2
ROUNDS = 3
"""Of as many microbatches as there are stages. After these a pipeline is steady, and further rounds take as long."""


def turns_run(pipeline: Pipeline, stages: int, microbatches: int) -> int:
    is_short = microbatches <= ROUNDS * stages or pipeline == "gpipe"
    return microbatches if is_short else ROUNDS * stages + microbatches % stages


@lru_cache(512)
def units_of(pipeline: Pipeline, stages: int, visits: int, turns: int) -> tuple[Ints, Floats]:
    """Rows of pass, virtual stage and microbatch, in order; and the most microbatches that each device holds."""
    count, passes = stages * visits, 3 if pipeline == "zero-bubble" else 2
    depth = np.stack((np.arange(count), 2 * count - 1 - np.arange(count)))
    ticks = unit_ticks(pipeline, Stages(depth, 1, stages, visits), turns)[:passes]
    kind, stage, turn = np.indices(ticks.shape).reshape(3, -1)
    order = np.lexsort((np.where(kind == FORWARD, stage, -stage), kind, turn, ticks.ravel()))
    units = np.column_stack((kind, stage, turn))[order]
    by_device = units[np.argsort(units[:, 1] % stages, kind="stable"), 0].reshape(stages, -1)
    held = np.cumsum((by_device == FORWARD) * 1 - (by_device == passes - 1), axis=1).max(axis=1)
    return units, held / visits


@never_interpreted
@kernel
def estimates(
    costs: Floats,
    block_at: Ints,
    units: Ints,
    in_flight: Floats,
    hop_us: Floats,
    given: Ints,
    skipped_turns: int,
    room: float,
    worth_us: float,
) -> tuple[Floats, Ints]:
    """For each variant in `costs`, its estimates and its layers by virtual stage.

    `block_at` gives the row of costs of the embedding, of each layer and of the head. `hop_us` is by variant and
    virtual stage, the time to send to the next. `given` holds the layers, or nothing if they are to be chosen.
    A variant that is far from fitting, or takes longer than `worth_us` by the closed form, keeps that form's figures.
    """
    variants, count, devices = len(costs), hop_us.shape[1], len(in_flight)
    found, layers = np.zeros((variants, 4)), np.zeros((variants, count), np.int64)
    stage_costs, mean = np.empty((count, WORKING + 1)), np.empty(WORKING + 1)
    by_device, by_stage = np.empty((4, devices)), np.empty(count)
    turns = units[-1, 2] + 1
    ends = np.empty((2, count, turns))
    for variant in range(variants):
        if len(given):
            for stage in range(count):
                layers[variant, stage] = given[stage]
        else:
            _deal_layers(costs[variant], block_at, in_flight, room, layers[variant], mean, by_device, by_stage)
        _add_up(costs[variant], block_at, layers[variant], stage_costs)
        _by_closed_form(stage_costs, in_flight, turns + skipped_turns, found[variant])
        if found[variant, TIME] <= worth_us and found[variant, PEAK] <= FAR_FROM_FITTING * room:
            _run(stage_costs, layers[variant], units, hop_us[variant], skipped_turns, ends, by_device, found[variant])
    return found, layers


@lean_kernel
def _deal_layers(
    costs: Floats,
    block_at: Ints,
    in_flight: Floats,
    room: float,
    layers: Ints,
    mean: Floats,
    by_device: Floats,
    stage_load: Floats,
) -> None:
    """Each layer goes to the device with the least work that has room for it. On a tie, later ones hold less."""
    count, devices, left = len(layers), len(in_flight), len(block_at) - 2
    load, memory = by_device[0], by_device[1]
    for column in range(len(mean)):
        mean[column] = 0.0
        for position in range(1, left + 1):
            mean[column] += costs[block_at[position], column] / left
    layer_us = mean[FORWARD] + mean[BACKWARD] + mean[DEFERRED]
    for device in range(devices):
        load[device], memory[device] = 0.0, mean[WORKING]
    for stage in range(count):
        device, is_end = stage % devices, stage == 0 or stage == count - 1
        own = costs[block_at[0 if stage == 0 else -1]] if is_end else mean
        layers[stage] = 0 if is_end else 1
        left -= layers[stage]
        stage_load[stage] = own[FORWARD] + own[BACKWARD] + own[DEFERRED]
        load[device] += stage_load[stage]
        memory[device] += own[RESIDENT] + own[SAVED] * (in_flight[device] if stage < count - 1 else 1)
        memory[device] += max(own[WORKING] - mean[WORKING], 0.0)
    for _ in range(left):
        chosen, least = 0, np.inf
        for device in range(devices):
            after = memory[device] + mean[RESIDENT] + mean[SAVED] * in_flight[device]
            key = load[device] if after <= room else after * 1e9
            if key <= least * (1 + 1e-9):
                chosen, least = device, key
        lightest = chosen
        for stage in range(chosen, count, devices):
            if stage_load[stage] < stage_load[lightest] * (1 - 1e-9):
                lightest = stage
        layers[lightest] += 1
        stage_load[lightest] += layer_us
        load[chosen] += layer_us
        memory[chosen] += mean[RESIDENT] + mean[SAVED] * in_flight[chosen]


@lean_kernel
def _add_up(costs: Floats, block_at: Ints, layers: Ints, stage_costs: Floats) -> None:
    """A stage's working memory is the most that any block needs, less what the blocks after it would have saved."""
    first = 0
    for stage in range(len(layers)):
        total, blocks = stage_costs[stage], layers[stage] + (stage == 0) + (stage == len(layers) - 1)
        for column in range(WORKING + 1):
            total[column] = 0.0
        for position in range(first, first + blocks):
            own = costs[block_at[position]]
            for column in range(WORKING):
                total[column] += own[column]
            total[WORKING] = max(total[WORKING] - own[SAVED], own[WORKING])
        first += blocks


@lean_kernel
def _by_closed_form(stage_costs: Floats, in_flight: Floats, microbatches: int, found: Floats) -> None:
    """The busiest device's work, and the wait for one microbatch to pass the others; transfers take no time."""
    count, devices = len(stage_costs), len(in_flight)
    passing_us = 0.0
    for stage in range(count):
        own = stage_costs[stage]
        passing_us += (own[FORWARD] + own[BACKWARD] - own[DEFERRED]) * (devices - 1) / count
    for device in range(devices):
        load_us = reduce_us = tail_us = resident = saved = working = 0.0
        for stage in range(device, count, devices):
            own = stage_costs[stage]
            load_us, reduce_us = load_us + own[FORWARD] + own[BACKWARD] + own[DEFERRED], reduce_us + own[REDUCE_EACH]
            tail_us += max(own[REDUCE_ONCE] - own[BACKWARD], 0.0) + max(own[UPDATE], own[GATHER])
            resident, working = resident + own[RESIDENT], max(working, own[WORKING])
            saved += max(own[SAVED], own[KEPT]) * (in_flight[device] if stage < count - 1 or count == devices else 1)
        last_pass_us = microbatches * load_us + passing_us
        found[LAST_PASS] = max(found[LAST_PASS], last_pass_us)
        found[TIME] = max(found[TIME], max(last_pass_us, microbatches * reduce_us) + tail_us)
        if resident + saved + working > found[PEAK]:
            found[PEAK], found[RESIDENT_AT_PEAK] = resident + saved + working, resident


@lean_kernel
def _run(
    stage_costs: Floats,
    layers: Ints,
    units: Ints,
    hop_us: Floats,
    skipped_turns: int,
    ends: Floats,
    by_device: Floats,
    found: Floats,
) -> None:
    count, devices, last_turn = len(layers), by_device.shape[1], ends.shape[2] - 1
    free, reduced, live, peak = by_device[0], by_device[1], by_device[2], by_device[3]
    for device in range(devices):
        free[device] = reduced[device] = live[device] = peak[device] = 0.0
    found[TIME] = found[LAST_PASS] = found[PEAK] = 0.0
    last_kind = DEFERRED if len(units) > 2 * ends[0].size else BACKWARD
    for unit in range(len(units)):
        kind, stage, turn = units[unit, 0], units[unit, 1], units[unit, 2]
        device, own = stage % devices, stage_costs[stage]
        start = free[device]
        if kind == FORWARD:
            if stage:
                start = max(start, ends[FORWARD, stage - 1, turn] + hop_us[stage - 1])
            live[device] += own[SAVED]
        elif kind == BACKWARD:
            if stage < count - 1:
                start = max(start, ends[BACKWARD, stage + 1, turn] + hop_us[stage])
            waiting = max(reduced[device] - start, 0.0) / own[REDUCE_EACH] * own[REDUCED] if own[REDUCE_EACH] else 0.0
            peak[device] = max(peak[device], live[device] + own[WORKING] + max(own[KEPT] - own[SAVED], 0.0) + waiting)
            live[device] += own[KEPT] - own[SAVED]
        else:
            live[device] -= own[KEPT]
        free[device] = start + own[kind]
        if kind != DEFERRED:
            ends[kind, stage, turn] = free[device]
        reduce_us = own[REDUCE_EACH] + own[REDUCE_ONCE] * (turn == last_turn)
        if kind == last_kind and reduce_us:
            # Gradients are reduced a block at a time, each as soon as it has them.
            blocks = layers[stage] + (stage == 0) + (stage == count - 1)
            begun = max(reduced[device], start + own[kind] / blocks)
            reduced[device] = max(begun + reduce_us, free[device] + reduce_us / blocks)
    round_us = 0.0
    if skipped_turns:
        round_us = (ends[FORWARD, -1, last_turn] - ends[FORWARD, -1, last_turn - devices]) / devices
    for device in range(devices):
        resident = update_us = gather_us = load_us = reduce_us = 0.0
        for stage in range(device, count, devices):
            own = stage_costs[stage]
            resident, update_us, gather_us = resident + own[RESIDENT], update_us + own[UPDATE], gather_us + own[GATHER]
            load_us, reduce_us = load_us + own[FORWARD] + own[BACKWARD] + own[DEFERRED], reduce_us + own[REDUCE_EACH]
        round_us = max(round_us, load_us, reduce_us)
        found[LAST_PASS] = max(found[LAST_PASS], free[device])
        found[TIME] = max(found[TIME], free[device] + update_us, max(free[device], reduced[device]) + gather_us)
        if resident + peak[device] > found[PEAK]:
            found[PEAK], found[RESIDENT_AT_PEAK] = resident + peak[device], resident
    found[TIME] += round_us * skipped_turns
    found[LAST_PASS] += round_us * skipped_turns
