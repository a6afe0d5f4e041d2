"""One sentence on what breaks or bounds a run, and the remedies for it, each priced by a simulation."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from studio.engine.core.dataflow import once_per_step
from studio.engine.core.module_tree import describe, layer_labels, layers
from studio.engine.edit.boundaries import Boundary, cut, neighbors
from studio.engine.edit.devices import counted_devices, with_device_count, with_gpus
from studio.engine.evaluate import evaluate
from studio.engine.place.footprint import least_weight_bytes
from studio.model import kinds
from studio.model.arrays import NONE, Ints, ints
from studio.model.errors import InputError, counted
from studio.model.graph import Graph
from studio.model.mesh import GROUP_TITLES
from studio.model.progress import UNWATCHED, Progress
from studio.model.project import Project
from studio.model.result import DeviceFigures, Problem, Result
from studio.model.units import SIZE, TIME, rounded
from studio.workflow.open.mesh import with_stages
from studio.workflow.planning import (
    devices_used,
    exposed_collectives,
    keeps_its_stages,
    pace_us,
    stage_count,
    with_default_plan,
    with_overlap,
)
from studio.workflow.report import serving
from studio.workflow.report.explanations import device_name

NOTABLE_EXPOSURE = 0.1
NOTABLE_IMBALANCE = 0.05
NOTABLE_BUBBLE = 0.1
LEAST_GAIN = 0.01
MOST_DEVICES = 256


@dataclass(frozen=True, eq=False)
class Verdict:
    text: str
    is_bad: bool = False
    """The plan is invalid, or does not fit."""
    ops: Ints = field(default_factory=ints)
    """The source ops that it is about."""


def verdict(result: Result, failure: Problem | None = None) -> Verdict:
    """`failure` is why a strategy found no plan. It takes no simulation, so it can follow a drag."""
    if not result.fits:
        return _out_of_memory(result)
    if problem := failure or next(iter(result.problems), None):
        return Verdict(re.sub(r" \([\d,]+ bytes\)", "", problem.message), True, problem.ops)
    if result.served:
        text, share = serving.token_bound(result, result.served)
        return Verdict(text, ops=share.ops if share else ints())
    busiest = max(range(len(result.devices)), key=lambda device: result.devices[device].load_us)
    if not result.devices[busiest].load_us:
        return Verdict("No op takes any time: give the ops sizes, times or a profile.")
    causes = (
        (_pipeline, _communication)
        if waiting_share(result) > exposed_collectives(result) > 0
        else (_communication, _pipeline)
    )
    return causes[0](result, busiest) or causes[1](result, busiest) or _compute(result)


def waiting_share(result: Result) -> float:
    """Of a training step, the share in which a working device neither computes nor communicates, as a mean."""
    busy = [figures.compute_us + figures.exposed_comm_us for figures in result.devices if figures.compute_us]
    return 1 - sum(busy) / len(busy) / result.makespan_us if result.is_training and busy else 0.0


def _name(result: Result, device: int) -> str:
    if not result.project.settings.names_stages:
        return device_name(result, device)
    return f"Stage {device}" if len(result.devices) > 1 else "Each GPU"


def _out_of_memory(result: Result) -> Verdict:
    devices = result.project.cluster.devices
    over = [position for position, figures in enumerate(result.devices) if figures.overflow_at_us is not None]
    worst = max(over, key=lambda position: result.devices[position].needed_bytes - devices[position].memory)
    figures = result.devices[worst]
    when = f"at {TIME.format(figures.overflow_at_us)}" if figures.overflow_at_us else "at the start"
    others = f" (and {len(over) - 1} more)" if len(over) > 1 else ""
    if result.served:
        fitting = serving.largest(result)
        way_out = f"At most {fitting} would fit" if fitting else f"The weights take {SIZE.format(figures.weight_bytes)}"
        return Verdict(
            f"{_name(result, worst)}{others} runs out of memory: it needs {SIZE.format(figures.needed_bytes)} and has "
            f"{SIZE.format(devices[worst].memory)}. {way_out}.",
            True,
            _ops_on(result, worst),
        )
    is_float8 = result.is_training and result.project.settings.mixed_precision == "float8"
    is_near = figures.needed_bytes - figures.peak_activation_bytes / 2 <= devices[worst].memory
    doubt = " It may fit if the framework keeps activations in 8 bits." * (is_float8 and is_near)
    return Verdict(
        f"{_name(result, worst)}{others} runs out of memory {when}: it needs {SIZE.format(figures.needed_bytes)} "
        f"and has {SIZE.format(devices[worst].memory)}; {_largest_use(result, worst, figures)}.{doubt}",
        True,
        _ops_on(result, worst),
    )


def _largest_use(result: Result, device: int, figures: DeviceFigures) -> str:
    state = figures.weight_bytes + figures.optimizer_bytes + figures.peak_gradient_bytes
    if state >= figures.peak_activation_bytes:
        what = "weights, gradients and optimizer state" if figures.optimizer_bytes else "weights"
        return f"{what} take {SIZE.format(state)}"
    size, name = largest_activations(result, device, figures.peak_at_us)
    return f"{name} take {SIZE.format(size)}"


def largest_activations(result: Result, device: int, time_us: float) -> tuple[int, str]:
    """Of what is alive then, the largest group by module, with its name, as in "attention scores of layers 0–7"."""
    graph, source, buffers = result.graph, result.project.graph, result.buffers
    alive = (buffers.device == device) & (buffers.born <= time_us) & (time_us < buffers.died) & ~buffers.is_gradient
    tensors = buffers.tensor[alive]
    sizes, makers = graph.tensors.bytes[tensors], graph.producer[tensors]
    by_op = np.bincount(result.origin[makers[makers != NONE]], sizes[makers != NONE], len(source))
    totals, members = Counter({"the inputs": int(sizes[makers == NONE].sum())}), dict[str, list[int]]()
    for op in np.flatnonzero(by_op).tolist():
        totals[name := _role_of_output(source, op)] += int(by_op[op])
        members.setdefault(name, []).append(op)
    name, size = totals.most_common(1)[0]
    where = name_layers(source, ints(members.get(name, ())))
    return size, f"{name} of {where}" if where else name


def _role_of_output(graph: Graph, op: int) -> str:
    made, module = graph.outputs[op], graph.modules[op]
    shape = (graph.tensors.shapes[made[0]] if len(made) else None) or ()
    if len(shape) > 2 and len(set(shape[-2:])) == 1 and re.search("att(n|ention)", module, re.IGNORECASE):
        return "attention scores"
    part = module.removeprefix(layers(graph)[op]).strip(".").partition(".")[0]
    return f"{part} activations" if part else "activations"


def name_layers(graph: Graph, ops: Ints) -> str:
    """As in "embed and layers 0–7". Empty if the ops are in no layer."""
    labels, names = layer_labels(graph), layers(graph).names
    runs: list[tuple[str, int, int] | str] = []
    for code in dict.fromkeys(layers(graph).codes[ops[~graph.constant[ops]]].tolist()):
        stem, _, number = labels[code].rpartition(".")
        last = runs[-1] if runs else ""
        if not (stem and number.isdecimal()):
            is_container = any(name.startswith(f"{names[code]}.") for name in names)
            runs += [labels[code]] * bool(labels[code] and not is_container)
        elif isinstance(last, tuple) and (last[0], last[2] + 1) == (stem, int(number)):
            runs[-1] = stem, last[1], int(number)
        else:
            runs.append((stem, int(number), int(number)))
    parts = [
        run if isinstance(run, str) else f"{run[0]}.{run[1]}" if run[1] == run[2] else f"{run[0]} {run[1]}–{run[2]}"
        for run in runs
    ]
    if len(parts) > 3:
        return f"{parts[0]} to {parts[-1]}"
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def _ops_on(result: Result, device: int) -> Ints:
    holds = np.array([device in figures.devices for figures in result.placement.partitions])
    return np.flatnonzero(holds[result.source_partition])


def _communication(result: Result, busiest: int) -> Verdict | None:
    graph, figures, share = result.graph, result.devices[busiest], exposed_collectives(result)
    if share >= NOTABLE_EXPOSURE:
        by_kind = np.bincount(graph.kinds.codes, result.op_time_us * graph.is_collective)
        ops = np.unique(result.origin[graph.kinds.codes == by_kind.argmax()])
        kind = graph.kinds.names[int(by_kind.argmax())]
        by_group = Counter[str]()
        for op in np.flatnonzero(graph.is_collective & graph.having("group")).tolist():
            repeats = 1 if once_per_step(graph)[op] else result.project.settings.microbatches
            by_group[graph.attributes[op]["group"]] += result.op_time_us[op] * repeats
        if result.project.settings.on_mesh and by_group:
            group = by_group.most_common(1)[0][0]
            kind = f"{GROUP_TITLES.get(group, group)} collectives"
        if share * result.makespan_us < figures.compute_us:
            return Verdict(f"Exposed communication takes {share:.0%} of the step, mostly {kind}.", ops=ops)
        return Verdict(f"Communication bounds the step: {share:.0%} of it is exposed, mostly {kind}.", ops=ops)
    compute_us = figures.compute_us / result.project.settings.microbatches
    if figures.comm_us > figures.compute_us and not graph.is_collective.any():
        return Verdict(
            f"Transfers set the pace: {_name(result, busiest)} is busy for {TIME.format(figures.load_us)} a "
            f"microbatch, and computes for {TIME.format(compute_us)}.",
            ops=_ops_on(result, busiest),
        )
    return None


def _pipeline(result: Result, busiest: int) -> Verdict | None:
    loads = [figures.load_us for figures in result.devices if figures.load_us]
    if len(loads) == 1:
        return None
    excess, microbatches = max(loads) * len(loads) / sum(loads) - 1, result.project.settings.microbatches
    noun = "stages" if result.project.settings.on_mesh else "devices"
    # The devices would be idle for this share of the step even if they were balanced.
    busy_us = max(figures.compute_us + figures.exposed_comm_us for figures in result.devices)
    bubble = 1 - busy_us / result.makespan_us if result.is_training else 0.0
    if bubble >= max(NOTABLE_BUBBLE, excess / (1 + excess)) and not result.project.is_trace:
        return Verdict(
            f"The pipeline bubble takes {waiting_share(result):.0%} of the step, with "
            f"{microbatches} microbatch{'es' * (microbatches > 1)} on {len(loads)} {noun}."
        )
    if excess < NOTABLE_IMBALANCE and exposed_collectives(result) >= NOTABLE_EXPOSURE:
        return None
    if excess < NOTABLE_IMBALANCE:
        return Verdict(f"Compute bounds this run: the {len(loads)} {noun} are balanced within {max(excess, 0.01):.0%}.")
    ops = _ops_on(result, busiest)
    held = name_layers(result.project.graph, ops)
    holds = f": it holds {held}" if held else ""
    return Verdict(f"{_name(result, busiest)} sets the pace, {excess:.0%} over the mean{holds}.", ops=ops)


def _compute(result: Result) -> Verdict:
    graph = result.graph
    times = result.op_time_us * ~graph.is_collective
    is_matmul = graph.kinds.among(kinds.MATMUL_KINDS)
    code = int(np.bincount(graph.kinds.codes, times * ~is_matmul).argmax())
    what, ops = "matmuls take", is_matmul
    if times[graph.kinds.codes == code].sum() > times[is_matmul].sum():
        what, ops = f"{graph.kinds.names[code]} ops take", graph.kinds.codes == code
    share = times[ops].sum() / times.sum() if times.any() else 0.0
    return Verdict(f"Compute bounds this run: {what} {share:.0%} of it.", ops=np.unique(result.origin[ops]))


@dataclass(frozen=True, eq=False)
class Remedy:
    title: str
    price: str
    """Against the present result, as in "−18%" or "fits, +31%"."""
    result: Result

    @property
    def project(self) -> Project:
        return self.result.project


def remedies(result: Result, progress: Progress = UNWATCHED) -> list[Remedy]:
    """The best first. For a plan that cannot run, only those that can. If cancelled, those found so far."""
    if result.project.is_trace:
        return []
    runs, found = _runs(result), []
    for title, changed in _faster(result, progress) if runs else _fitting(result, progress):
        change = pace_us(changed) / pace_us(result) - 1 if pace_us(result) else 0.0
        price = f"{change:+z.0%}".replace("-", "−")
        if result.served:  # The batch may differ, so times cannot be compared.
            price = f"{1 / (1 + change) - 1:+z,.0%} tokens/s".replace("-", "−")
        if changed.served and not runs:
            price = f"{rounded(changed.served.tokens_per_s)} tokens/s"
        if _runs(changed) and (change <= -LEAST_GAIN or not runs):
            found.append(Remedy(title, price if runs else f"{'valid' if result.fits else 'fits'}, {price}", changed))
        if progress.cancelled:
            break
    # More hardware is the last resort, however fast it is. On a tie, the smaller change was found first.
    return sorted(
        found, key=lambda it: (it.project.cluster.gpus, _intrusion(result, it), float(f"{pace_us(it.result):.3g}"))
    )


def _intrusion(result: Result, remedy: Remedy) -> tuple[bool, bool]:
    """Quantizing changes the model's answers, and another batch is another job. Other remedies come first."""
    old, new = result.project.settings, remedy.project.settings
    quantizes = (old.weight_precision, old.kv_precision) != (new.weight_precision, new.kv_precision)
    return quantizes, remedy.project.dims != result.project.dims


def _runs(result: Result) -> bool:
    return result.fits and not result.problems


def _faster(result: Result, progress: Progress) -> Iterator[tuple[str, Result]]:
    project = result.project
    yield from _layer_moves(result)
    if len(project.cluster.devices) > 1 and not (keeps_its_stages(project) and devices_used(result) == 1):
        yield "Rebalance", evaluate(with_default_plan(project, progress=progress).project)
    if result.served:
        yield from ((title, evaluate(changed)) for title, changed in serving.faster(result))
        return
    if result.is_pipelined_training and project.settings.microbatches > 1 and result.pipeline in ("gpipe", "1f1b"):
        yield "Zero-Bubble Schedule", evaluate(_with(project, pipeline="zero-bubble"))
    if exposed_collectives(result) >= LEAST_GAIN:
        yield "Overlap", with_overlap(result, [], progress)


def _layer_moves(result: Result) -> Iterator[tuple[str, Result]]:
    """The first or the last layer of a stage on the busiest device goes to the stage beside it."""
    project, partitions = result.project, result.placement.partitions
    is_busiest = [any(result.devices[at].load_us == result.bottleneck_us for at in each.devices) for each in partitions]
    borders = [pair for pair in neighbors(project) if is_busiest[pair[0]] != is_busiest[pair[1]]]
    for earlier, later in borders[:4]:
        boundary = Boundary.of(project, earlier, later)
        stops, taker = boundary.stops(), later if is_busiest[earlier] else earlier
        beyond = stops[stops < boundary.count][::-1] if is_busiest[earlier] else stops[stops > boundary.count]
        if len(beyond):
            move = cut(project, boundary.at(int(beyond[0])))
            moved = describe(project.graph, np.flatnonzero(move.moved))
            yield f"Move {moved} to {result.device_names(taker)}", evaluate(move.project)


def _with(project: Project, **settings: Any) -> Project:
    return replace(project, settings=replace(project.settings, **settings))


def _savings(result: Result) -> dict[str, dict[str, Any]]:
    """Settings that lower the peak and leave the job the same."""
    settings, savings = result.project.settings, dict[str, dict[str, Any]]()
    if result.is_training and settings.microbatches > 1 and result.pipeline != "1f1b":
        savings["1F1B Schedule"] = {"pipeline": "1f1b"}
    if settings.on_mesh and settings.trains:
        if settings.mesh.tensor > 1 and not settings.sequence_parallel:
            savings["Sequence Parallel"] = {"sequence_parallel": True}
        if settings.mesh.replicas().size > 1:
            levels = (1, 3) if devices_used(result) == 1 else (1, 2)  # A pipeline keeps its weights gathered.
            savings |= {f"ZeRO {level}": {"zero": level} for level in levels if level > settings.mesh.zero}
        if not settings.recompute:
            savings["Selective Recompute"] = {"recompute": "selective"}
    if result.is_training and settings.recompute != "layer":
        savings["Recompute"] = {"recompute": "layer"}
    has_state = any(it.optimizer_bytes for it in result.devices)
    if has_state and settings.data_parallel > 1 and not (settings.sharded_optimizer or settings.on_mesh):
        savings["Shard the Optimizer"] = {"sharded_optimizer": True}
    return savings


def _fitting(result: Result, progress: Progress) -> Iterator[tuple[str, Result]]:
    project, savings = result.project, _savings(result)

    def planned(changed: Project, stages: int | None = None) -> Result:
        return evaluate(with_default_plan(changed, stages, progress).project)

    def saving(settings: dict[str, Any]) -> Result:
        kept = evaluate(_with(project, **settings))
        return kept if _runs(kept) or devices_used(kept) == 1 else planned(kept.project)

    weights, has_enough_devices = least_weight_bytes(result.graph), False
    if weights <= sum(device.memory for device in project.cluster.devices):
        yield "Rebalance", (rebalanced := planned(project))
        has_enough_devices = _runs(rebalanced) and not keeps_its_stages(project)
    if result.fits and all(problem.code != "memory" for problem in result.problems):
        return
    if result.served:
        yield from ((title, evaluate(changed)) for title, changed in serving.fitting(result))
    if not result.is_training and project.settings.microbatches > 1:
        yield "One Microbatch in Flight", saving({"microbatches": 1})
    alone = []
    for title, settings in savings.items():
        alone.append(saving(settings))
        yield title, alone[-1]
    strongest = {next(iter(settings)): title for title, settings in savings.items()}.values()
    together = {name: value for settings in savings.values() for name, value in settings.items()}
    if len(savings) > 1 and not any(map(_runs, alone)):
        alone.append(saving(together))
        yield " + ".join(strongest), alone[-1]
    if has_enough_devices:
        return
    if more := _fewest_devices(project, weights, planned, progress):
        yield more
    both = savings and not any(map(_runs, alone)) and _fewest_devices(alone[-1].project, 0, planned, progress)
    if both and (not more or both[1].project.cluster.gpus < more[1].project.cluster.gpus):
        yield " + ".join((*strongest, both[0])), both[1]


def _fewest_devices(
    project: Project, weights: int, planned: Callable[[Project, int | None], Result], progress: Progress
) -> tuple[str, Result] | None:
    """From as many as can hold the `weights`, by doubling, then bisection. It gives up when the peak stops falling."""
    one_rank, present = keeps_its_stages(project), len(counted_devices(project.cluster))
    width = project.settings.mesh.width if project.settings.on_mesh else 0

    def attempt(count: int) -> Result | None:
        with suppress(InputError):  # Too many tasks to simulate.
            if width:
                return planned(
                    with_stages(with_gpus(project, max(count * width, project.cluster.gpus)), count, []), count
                )
            return planned(with_device_count(project, max(count, present)), count if one_rank else None)
        return None

    low = stage_count(project) if one_rank else present
    layer_count = len(layers(project.graph).names) if width else MOST_DEVICES
    high, peak = max(min(2 * low, layer_count), low + 1), np.inf
    roomiest = max(device.usable_bytes for device in (*project.cluster.devices, *project.cluster.spare))
    fewest = -(-weights // max(roomiest, 1)) - (len(project.cluster.devices) - present)
    if low < fewest <= layer_count:
        low, high = fewest - 1, fewest
    while (best := None if high > MOST_DEVICES or progress.cancelled else attempt(high)) and not _runs(best):
        before, peak = peak, max(figures.peak_bytes for figures in best.devices)
        if peak > 0.95 * before or high >= layer_count:
            return None
        low, high = high, min(2 * high, layer_count)
    while best and high - low > 1 and not progress.cancelled:
        middle = (low + high) // 2
        if (tried := attempt(middle)) and _runs(tried):
            high, best = middle, tried
        else:
            low = middle
    title = counted(high, "Stage" if one_rank else "Device") + f" on {high * width:,} GPUs" * bool(width)
    return (title, best) if best else None
