"""Simulated annealing over which device each unit is on, with loads and memory kept up to date move by move."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from studio.engine.core.kernel import lean_kernel, never_interpreted
from studio.engine.optimize.search.space import Model, Program, Space
from studio.model.arrays import NONE, Floats, Ints

COMPUTE, SEND, RECEIVE, COLLECTIVE, MEMORY = range(5)
CROSSINGS, JOURNAL_LENGTH, STAMP = range(3)
UNIT, SOURCE, TARGET = range(3)
LARGEST_GROUP = 96
CROSSING_PRICE = 2e-5
"""As a share of the objective. It only breaks ties, in favor of plans with fewer pieces."""
OVERFLOW_PRICE = 4.0
RECENT = 1024


class State(NamedTuple):
    device: Ints
    readers: NDArray[np.int32]
    """By net and device."""
    remote: Ints
    """By net: how many devices it is sent to."""
    totals: Floats
    """By device, and `COMPUTE` to `MEMORY`."""
    counters: Ints
    random: NDArray[np.uint64]
    best_device: Ints
    journal: Ints
    """The units that have moved since the best state, so that noting a new best does not copy them all."""
    recent: Ints
    """Units that lately lay on a border, where moves are likeliest to help."""
    moves: Ints
    """The proposed moves, with the columns `UNIT`, `SOURCE` and `TARGET`."""
    seen: Ints
    end: Floats
    arrival: Floats
    free_at: Floats


def new_state(space: Space, device: Ints, seed: int) -> State:
    model, devices, nets = space.model, len(space.devices), len(space.model.maker)
    on_border = space.edges.source[device[space.edges.source] != device[space.edges.target]]
    generator = np.random.default_rng(seed)
    state = State(
        device.copy(),
        np.zeros((nets, devices), np.int32),
        np.zeros(nets, np.int64),
        np.zeros((devices, MEMORY + 1)),
        np.zeros(3, np.int64),
        generator.integers(1, 2**63, 1, np.uint64),
        device.copy(),
        np.zeros(len(space), np.int64),
        generator.choice(on_border if len(on_border) else np.arange(len(space)), RECENT),
        np.zeros((2 * LARGEST_GROUP, 3), np.int64),
        np.zeros(len(space), np.int64),
        np.zeros(len(space.program.unit)),
        np.zeros((nets if len(space.program.unit) else 0, devices)),
        np.zeros((devices, COLLECTIVE + 1)),
    )
    _count_all(model, state)
    return state


@lean_kernel
def _random_below(state: State, limit: int) -> int:
    """A random number from xorshift64*."""
    bits = state.random[0]
    bits ^= bits >> np.uint64(12)
    bits ^= bits << np.uint64(25)
    bits ^= bits >> np.uint64(27)
    state.random[0] = bits
    scrambled = int(np.int64((bits & np.uint64(0xFFFFFFFF)) * np.uint64(0x9E3779B1) >> np.uint64(16)) & 0xFFFFFFFF)
    return scrambled * limit >> 32


@lean_kernel
def _hop_us(model: Model, net: int, sender: int, receiver: int) -> float:
    stated = model.stated_us[net]
    time_us: float = model.latency[sender, receiver] + model.size[net] * model.us_per_byte[sender, receiver]
    return time_us if math.isnan(stated) else float(stated)


@lean_kernel
def _connect(model: Model, state: State, net: int, home: int, reader: int, sign: int) -> None:
    """Add the costs of sending a net from `home` to `reader`; a sign of -1 removes them."""
    totals = state.totals
    totals[reader, MEMORY] += sign * model.charge[net]
    if home == NONE:
        return
    is_only = state.remote[net] == (sign < 0)
    state.remote[net] += sign
    state.counters[CROSSINGS] += sign
    totals[home, MEMORY] += sign * is_only * model.leaving_charge[net]
    weight = sign * model.share[net]
    if model.via_host:
        totals[home, SEND] += weight * (is_only and not model.is_host[home]) * _hop_us(model, net, home, home)
        totals[reader, RECEIVE] += weight * (not model.is_host[reader]) * _hop_us(model, net, reader, reader)
    else:
        time_us = weight * _hop_us(model, net, home, reader)
        totals[home, SEND] += time_us
        totals[reader, RECEIVE] += time_us


@lean_kernel
def _hold(model: Model, state: State, unit: int, device: int, sign: int) -> None:
    """Add the costs of a unit and its inputs to a device; a sign of -1 removes them."""
    state.totals[device, COMPUTE] += sign * model.work[unit, model.type_of[device]]
    state.totals[device, COLLECTIVE] += sign * model.collective_us[unit]
    state.totals[device, MEMORY] += sign * model.own_memory[unit]
    for entry in range(model.read_starts[unit], model.read_starts[unit + 1]):
        net = model.reads[entry]
        home = NONE if model.maker[net] == NONE else state.device[model.maker[net]]
        state.readers[net, device] += sign
        if state.readers[net, device] == (sign > 0) and device != home:
            _connect(model, state, net, home, device, sign)


@lean_kernel
def _count_all(model: Model, state: State) -> None:
    for unit in range(len(state.device)):
        _hold(model, state, unit, state.device[unit], 1)


@lean_kernel
def _shift(model: Model, state: State, unit: int, target: int) -> None:
    for sign in range(-1, 2, 2):
        device = state.device[unit] if sign < 0 else target
        state.device[unit] = device
        _hold(model, state, unit, device, sign)
        for entry in range(model.made_starts[unit], model.made_starts[unit + 1]):
            for reader in range(len(model.type_of)):
                if reader != device and state.readers[model.made[entry], reader]:
                    _connect(model, state, model.made[entry], device, reader, sign)


@lean_kernel
def _load(model: Model, state: State, device: int) -> float:
    totals = state.totals
    compute, send, receive = totals[device, COMPUTE], totals[device, SEND], totals[device, RECEIVE]
    load: float = max(compute, send, receive) if model.overlaps[device] else compute + send + receive
    return max(load, float(totals[device, COLLECTIVE]))


@lean_kernel
def _deliver(model: Model, state: State, net: int, home: int, made_at: float) -> None:
    """Send a net to the devices that read it, and record when it arrives on each."""
    free_at, outgoing = state.free_at, SEND if model.overlaps[home] else COMPUTE
    ready, travels = made_at, state.remote[net] > 0 and model.share[net] > 0
    if travels and model.via_host and not model.is_host[home]:
        ready = free_at[home, outgoing] = max(ready, free_at[home, outgoing]) + _hop_us(model, net, home, home)
    for reader in range(len(free_at)):
        incoming = RECEIVE if model.overlaps[reader] else COMPUTE
        if not (travels and reader != home and state.readers[net, reader]):
            arrival = made_at
        elif not model.via_host:
            start = max(ready, free_at[home, outgoing], free_at[reader, incoming])
            arrival = free_at[home, outgoing] = free_at[reader, incoming] = start + _hop_us(model, net, home, reader)
        elif model.is_host[reader]:
            arrival = ready
        else:
            start = max(ready, free_at[reader, incoming])
            arrival = free_at[reader, incoming] = start + _hop_us(model, net, reader, reader)
        state.arrival[net, reader] = arrival


@lean_kernel
def _latency(model: Model, program: Program, state: State) -> float:
    """One microbatch on in-order streams, with each transfer launched right behind its producer."""
    free_at, finish = state.free_at, 0.0
    for device in range(len(free_at)):
        for stream in range(COLLECTIVE + 1):
            free_at[device, stream] = 0.0
    for op in range(len(program.unit)):
        home, stream = state.device[program.unit[op]], COLLECTIVE if program.is_collective[op] else COMPUTE
        start = free_at[home, stream]
        for entry in range(program.need_starts[op], program.need_starts[op + 1]):
            start = max(start, state.end[program.needs[entry]])
        for entry in range(program.read_starts[op], program.read_starts[op + 1]):
            start = max(start, state.arrival[program.reads[entry], home])
        state.end[op] = free_at[home, stream] = made_at = start + program.time_us[op, model.type_of[home]]
        finish = max(finish, made_at)
        for entry in range(program.made_starts[op], program.made_starts[op + 1]):
            _deliver(model, state, program.made[entry], home, made_at)
    return finish


@lean_kernel
def judge(model: Model, program: Program, state: State, softness: float) -> tuple[float, float, float]:
    """The objective; the same with its maximum over the devices softened; and the share by which memory overflows."""
    bottleneck = overflow = weight = 0.0
    for device in range(len(model.type_of)):
        bottleneck = max(bottleneck, _load(model, state, device))
        overflow += max(state.totals[device, MEMORY] - model.capacity[device], 0.0) / max(model.capacity[device], 1.0)
    for device in range(len(model.type_of)):
        weight += math.exp((_load(model, state, device) - bottleneck) / softness)
    soft = bottleneck + softness * math.log(weight)
    if not len(program.unit):
        return bottleneck, soft, overflow
    latency, others = _latency(model, program, state), program.microbatches - 1
    return latency + others * bottleneck, latency + others * soft, overflow


@lean_kernel
def _neighbor(model: Model, state: State, unit: int) -> int:
    before = model.before_starts[unit + 1] - model.before_starts[unit]
    count = before + model.after_starts[unit + 1] - model.after_starts[unit]
    choice = _random_below(state, count)
    if not count:
        return unit
    return int(
        model.before[model.before_starts[unit] + choice]
        if choice < before
        else model.after[model.after_starts[unit] + choice - before]
    )


@lean_kernel
def _add_move(state: State, count: int, unit: int, target: int) -> int:
    state.moves[count, UNIT], state.moves[count, SOURCE], state.moves[count, TARGET] = unit, state.device[unit], target
    state.seen[unit] = state.counters[STAMP]
    return count + 1


@lean_kernel
def _grow(model: Model, state: State, count: int, seed: int, target: int) -> int:
    """Add a random connected group from the seed's device to the moves, or a run of units that follow each other."""
    first, source = count, state.device[seed]
    wanted, is_run = (
        1 + _random_below(state, (LARGEST_GROUP - 1) >> _random_below(state, 8)),
        not _random_below(state, 3),
    )
    way = 2 * _random_below(state, 2) - 1
    count = _add_move(state, count, seed, target)
    for attempt in range(1, 3 * wanted):
        if count - first == wanted:
            break
        unit = (
            seed + way * attempt
            if is_run
            else _neighbor(model, state, state.moves[count - 1 - _random_below(state, min(count - first, 4)), UNIT])
        )
        if 0 <= unit < len(state.device) and state.device[unit] == source and state.seen[unit] != state.counters[STAMP]:
            count = _add_move(state, count, unit, target)
    return count


@lean_kernel
def _move_in_order(model: Model, state: State, stage: Ints, seed: int, target: int) -> int:
    """The seed with all that must go along for the stages to stay in order; no moves if that is too much."""
    forward = stage[target] > stage[state.device[seed]]
    starts, others = (model.after_starts, model.after) if forward else (model.before_starts, model.before)
    count, done = _add_move(state, 0, seed, target), 0
    while done < count:
        for entry in range(starts[state.moves[done, UNIT]], starts[state.moves[done, UNIT] + 1]):
            unit, gap = others[entry], stage[target] - stage[state.device[others[entry]]]
            if (gap > 0 if forward else gap < 0) and state.seen[unit] != state.counters[STAMP]:
                if count == LARGEST_GROUP:
                    return 0
                count = _add_move(state, count, unit, target)
        done += 1
    return count


@lean_kernel
def _propose(model: Model, state: State, stage: Ints) -> int:
    """Fill in `state.moves`, and return how many there are."""
    state.counters[STAMP] += 1
    units, devices = len(state.device), len(model.type_of)
    seed = _random_below(state, units) if _random_below(state, 2) else state.recent[_random_below(state, RECENT)]
    if _random_below(state, 2):
        seed = _neighbor(model, state, seed)
    source, target = state.device[seed], state.device[_neighbor(model, state, seed)]
    if target == source:
        target = _random_below(state, devices)
    if target == source:
        return 0
    if len(stage):
        count = _move_in_order(model, state, stage, seed, target)
    else:
        count = _grow(model, state, 0, seed, target)
        # Between equally loaded devices only a swap helps.
        for _ in range(0 if _random_below(state, 2) else 4 * devices):
            other = _random_below(state, units)
            if state.device[other] == target:
                count = _grow(
                    model, state, count, other, source if _random_below(state, 4) else _random_below(state, devices)
                )
                break
    for row in range(count):
        if not model.allowed[state.moves[row, UNIT], state.moves[row, TARGET]]:
            return 0
    return count


@lean_kernel
def _apply(model: Model, state: State, count: int, column: int) -> None:
    """The column `TARGET` makes the moves, and `SOURCE` undoes them."""
    for row in range(count):
        _shift(model, state, state.moves[row, UNIT], state.moves[row, column])


@lean_kernel
def _remember_moves(state: State, count: int) -> None:
    for row in range(count):
        state.journal[min(state.counters[JOURNAL_LENGTH], len(state.journal) - 1)] = state.moves[row, UNIT]
        state.counters[JOURNAL_LENGTH] += 1
    if count:
        state.recent[_random_below(state, RECENT)] = state.moves[_random_below(state, count), UNIT]


@lean_kernel
def _save_as_best(state: State) -> None:
    """Copy the devices of the units in the journal; or of all units, if the journal is full."""
    is_full = state.counters[JOURNAL_LENGTH] >= len(state.journal)
    for row in range(min(state.counters[JOURNAL_LENGTH], len(state.journal))):
        unit = row if is_full else state.journal[row]
        state.best_device[unit] = state.device[unit]
    state.counters[JOURNAL_LENGTH] = 0


@never_interpreted
@lean_kernel
def anneal(
    model: Model,
    program: Program,
    state: State,
    stage: Ints,
    steps: int,
    heat: float,
    softness: float,
    scale: float,
    best: float,
) -> float:
    """Try `steps` moves, and return the least score so far, whose plan is in `state.best_device`.

    `stage` gives each device's place in a plain pipeline, or is empty. `heat` and `softness` are shares of `scale`.
    """
    energy, count, counters = np.inf, 0, state.counters
    for step in range(steps + 1):
        count = _propose(model, state, stage) if step else 0
        if step and not count:
            continue
        _apply(model, state, count, TARGET)
        exact, soft, overflow = judge(model, program, state, softness * scale)
        price = CROSSING_PRICE * scale * counters[CROSSINGS]
        proposed = soft + price + OVERFLOW_PRICE * scale * overflow
        if proposed > energy - heat * scale * math.log((1 + _random_below(state, 1 << 30)) / (1 << 30)):
            _apply(model, state, count, SOURCE)
            continue
        energy = proposed
        _remember_moves(state, count)
        if overflow <= 0 and exact + price < best:
            best = exact + price
            _save_as_best(state)
    return best


@never_interpreted
@lean_kernel
def try_moves(model: Model, program: Program, state: State, starts: Ints, units: Ints, outcomes: Floats) -> None:
    """Fill in the objective after moving each group of units, all from one device, to each device."""
    for group in range(len(starts) - 1):
        source = state.device[units[starts[group]]]
        for turn in range(1, len(model.type_of) + 1):  # The last turn brings it home.
            target, is_allowed = (source + turn) % len(model.type_of), True
            for entry in range(starts[group], starts[group + 1]):
                is_allowed &= model.allowed[units[entry], target]
                _shift(model, state, units[entry], target)
            exact, _, overflow = judge(model, program, state, 1.0)
            outcomes[group, target] = exact if is_allowed and overflow <= 0 else np.inf
