"""Choosing the devices and the cuts of a pipeline, from static costs, and checking the winner by simulation."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from studio.engine.optimize.glow.flows import balanced
from studio.engine.optimize.job import Job, NoPlanError
from studio.engine.optimize.layers.blocks import MOST_BLOCKS, Blocks, Grain, block_of, coarsened
from studio.engine.optimize.layers.cuts import by_stage, cheapest_within, evened_out, least_bottleneck
from studio.engine.optimize.peak import in_flight
from studio.engine.optimize.postprocess import in_pieces, simulated
from studio.engine.passes.precision import working_graph
from studio.engine.place.footprint import held_bytes, least_weight_bytes
from studio.engine.sim.serving import batch_of
from studio.model.arrays import NONE, Floats, Ints
from studio.model.cluster import Link
from studio.model.errors import InputError, counted, listing
from studio.model.plan import Plan
from studio.model.project import Project
from studio.model.result import Problem, Result
from studio.model.units import SIZE

MOST_CORRECTIONS = 4
"""How often the static estimate of memory is corrected by a simulation."""
MOST_DEVICE_COUNTS = 8
NEAR_TIE = 1.15
"""Choices of devices whose estimates are this near to the best are all simulated, up to `MOST_SIMULATED`."""
MOST_SIMULATED = 3
TRAINING_SLACKS = (1.0, 1.03, 1.1, 1.3)
"""A training step also waits for its transfers, so a higher bottleneck with cheaper cuts may be faster."""
SERVING_SLACKS = (1.0, 1.1, 1.3, 1.7, 2.5, 4.0, 1e9)
"""A token passes through every stage in turn, so it is fastest with the fastest device as full as it can be."""


def by_layers(job: Job) -> Plan:
    """The strategy `layers`. Layers are cut only where that is the only way to fit, or to get the stages asked for."""
    first, devices, on_mesh = _first_grain(job), job.cluster.devices, job.project.settings.on_mesh
    if len(devices) == 1 == job.options.virtual_stages and (on_mesh or job.fits(job.whole_on(devices[0]))):
        return job.whole_on(devices[0])
    planner = _Planner(job, first)
    if not on_mesh and (shortage := _shortage(job)):
        raise NoPlanError(shortage, planner.nearest_miss())
    best = planner.best()
    if not (best and best.runs) and first is not Grain.OPS and not (on_mesh or job.progress.cancelled):
        finer = _Planner(job, Grain.OPS)
        other = finer.best(must_fit=bool(best and not best.result.problems)) if finer.is_finer_than(planner) else None
        if other and (best is None or other.rank[:2] < best.rank[:2]):
            job.notes.append("no plan of whole layers fits, so some cuts lie inside layers.")
            planner, best = finer, other
    if on_mesh:  # Its runtimes take only whole layers, so this is also the nearest miss.
        return best.plan if best else planner.nearest_miss()
    if best is None or best.result.problems:
        return balanced(job)  # It also packs memory out of order, and it explains a failure.
    job.notes.extend(planner.notes_on(best.pipeline))
    return best.plan


def _shortage(job: Job) -> Problem | None:
    """Equal devices cannot hold the weights between them. An even split then shows how much each one lacks."""
    graph, (first, *others) = working_graph(job.project), job.project.cluster.devices
    weights, room = least_weight_bytes(graph), first.memory * (1 + len(others))
    is_equal = all((each.memory, each.speed) == (first.memory, first.speed) for each in others)
    if weights <= room or not (is_equal and job.pools[0].supports.all()) or held_bytes(graph).max() > first.memory:
        return None
    who = f"the {1 + len(others)} devices together have" if others else f"{first.name} has"
    sizes = f"the weights take {SIZE.format(weights)}, and {who} {SIZE.format(room)}"
    return Problem("memory", f"No plan found: {sizes}. Add a device, or memory.")


def uses_every_device(project: Project) -> bool:
    """A mesh has a device for each stage. Only serving may do better without the slower ones."""
    is_unequal = len({device.speed for device in project.cluster.devices}) > 1
    return project.settings.on_mesh and not (project.settings.serve and is_unequal)


def _first_grain(job: Job) -> Grain:
    options, graph = job.options, job.project.graph
    if options.stages and options.stages > len(job.cluster.devices):
        raise InputError(
            f"{options.stages} stages were asked for, but there are {counted(len(job.cluster.devices), 'device')}."
        )
    stages = (options.stages or len(job.cluster.devices)) * options.virtual_stages
    times = np.bincount(block_of(graph, Grain.LAYERS), job.work_us[0])
    if times.max() * stages <= times.sum() and len(times) >= stages:
        return Grain.LAYERS
    is_asked = options.stages or options.virtual_stages > 1
    needed = stages if options.stages else options.virtual_stages
    if is_asked and block_of(graph, Grain.SUBLAYERS).max() + 1 < needed:
        job.notes.append(f"there are fewer layers than the {needed} stages asked for, so some cuts lie inside layers.")
        return Grain.OPS
    return Grain.SUBLAYERS


class _Limits(NamedTuple):
    """Which rules of memory a pipeline must keep."""

    peak: bool = True
    partition: bool = True


@dataclass(frozen=True, eq=False)
class _Pipeline:
    devices: tuple[int, ...]
    """By stage, as positions in the cluster."""
    bounds: Ints
    estimate_us: float

    @property
    def key(self) -> tuple[int, ...]:
        return (*self.devices, *self.bounds.tolist())


@dataclass(frozen=True, eq=False)
class _Checked:
    pipeline: _Pipeline
    plan: Plan
    result: Result

    @property
    def runs(self) -> bool:
        return self.result.fits and not self.result.problems

    @property
    def rank(self) -> tuple[bool, bool, float]:
        return bool(self.result.problems), not self.result.fits, self.result.makespan_us


class _Planner:
    def __init__(self, job: Job, grain: Grain) -> None:
        options, devices = job.options, job.cluster.devices
        self._job, self._visits = job, options.virtual_stages
        most = max(MOST_BLOCKS, 4 * (options.stages or 0) * self._visits)
        self._blocks = Blocks(job, coarsened(job, block_of(job.project.graph, grain), most))
        self._of_batch = Blocks(job, self._blocks.block, whole_batch=True) if job.project.settings.serve else None
        self._visits = min(self._visits, len(self._blocks))
        self._room = np.array([device.memory for device in devices], float)
        """For partition memory. Like `_usable`, it is what pinned ops and copies leave."""
        whole = job.project.cluster.devices
        reserved = [(device.memory - device.usable_bytes) / options.replication for device in whole]
        self._usable = self._room - reserved
        self._error = np.zeros(len(devices))
        """By how much simulated peaks exceeded the static estimate."""
        self._checked: dict[tuple[int, ...], _Checked] = {}

    def is_finer_than(self, other: "_Planner") -> bool:
        return len(self._blocks) > len(other._blocks)

    def best(self, must_fit: bool = False) -> _Checked | None:
        """The fastest that fits; if none does, the fastest valid one, unless `must_fit`."""
        fastest = [] if must_fit else self.pipelines(_Limits(peak=False))
        near = [each for each in fastest if each.estimate_us <= NEAR_TIE * fastest[0].estimate_us]
        for pipeline in near[:MOST_SIMULATED]:
            self._check(pipeline)
        if not (near and self._checked[near[0].key].runs):
            for _ in range(MOST_CORRECTIONS):
                found = self.pipelines() or (self.pipelines(_Limits(peak=False)) if self._is_invalid() else [])
                if not found or found[0].key in self._checked or self._job.progress.cancelled:
                    break
                self._check(found[0])
        return min(self._checked.values(), key=lambda each: each.rank, default=None)

    def nearest_miss(self) -> Plan:
        """The fastest if memory were no object."""
        return self.plan_of(self.pipelines(_Limits(False, False))[0])

    def _is_invalid(self) -> bool:
        return bool(self._checked) and all(each.result.problems for each in self._checked.values())

    def _check(self, pipeline: _Pipeline) -> None:
        """Simulate it, and correct the estimates of memory by what that shows."""
        job, plan = self._job, self.plan_of(pipeline)
        result = simulated(replace(job, options=replace(job.options, saturate=False), notes=[]), plan)
        self._checked[pipeline.key] = _Checked(pipeline, plan, result)
        copies, count = job.options.replication, len(self._room)
        flights = in_flight(job.project.settings, len(pipeline.devices) // self._visits, self._visits)
        peaks = by_stage([self._blocks.peak_bytes(each) for each in flights], pipeline.bounds)
        estimated = np.bincount(pipeline.devices, peaks, count)
        for position in set(pipeline.devices):
            device, figures = job.project.cluster.devices[position], result.devices[position]
            spare = (device.usable_bytes - figures.peak_bytes) / copies
            self._error[position] = self._usable[position] - spare - estimated[position]
            self._room[position] -= max(figures.memory_bytes - device.memory, 0) / copies

    def pipelines(self, limits: _Limits = _Limits()) -> list[_Pipeline]:  # noqa: B008 (a tuple)
        """The best for each choice of devices that has one, the fastest first."""
        found = (self._cut(devices * self._visits, limits) for devices in self._device_choices(limits))
        return sorted(filter(None, found), key=lambda pipeline: pipeline.estimate_us)

    def _device_choices(self, limits: _Limits) -> Iterator[tuple[int, ...]]:
        """All of the fastest devices, then with ever more of the slower ones; in the cluster's order, and reversed."""
        blocks, devices, asked = self._blocks, self._job.cluster.devices, self._job.options.stages
        asked = asked or len(devices) * uses_every_device(self._job.project)
        total_us = np.array(
            [(self._of_batch or blocks).on(position).time_us[0, -1] for position in range(len(devices))]
        )
        smallest = np.diagonal(blocks.partition_bytes, 1).min() if limits.partition and not asked else 0
        by_speed = np.lexsort((-self._room, total_us))
        by_speed = by_speed[self._room[by_speed] >= smallest][: min(asked or len(devices), len(blocks) // self._visits)]
        if not len(by_speed):
            return
        fewest = len(by_speed) if asked else int((total_us[by_speed] == total_us[by_speed[0]]).sum())
        whole_kinds = np.flatnonzero(np.diff(total_us[by_speed], append=np.inf))[: MOST_DEVICE_COUNTS // 2] + 1
        counts = np.union1d(np.linspace(fewest, len(by_speed), MOST_DEVICE_COUNTS // 2).astype(int), whole_kinds)
        for count in counts[counts >= fewest].tolist():
            chosen = tuple(sorted(by_speed[:count].tolist()))
            yield chosen
            kinds = [(total_us[position], self._room[position]) for position in chosen]
            if kinds != kinds[::-1]:
                yield chosen[::-1]

    def _cut(self, devices: tuple[int, ...], limits: _Limits) -> _Pipeline | None:
        settings, width = self._job.project.settings, len(devices) // self._visits
        loads, latencies = zip(*self._tables(self._blocks, devices, limits), strict=True)
        bottleneck, _ = least_bottleneck(loads)
        if np.isinf(bottleneck):
            return None
        if self._of_batch:
            return self._serving_cut(
                devices, loads, bottleneck, self._tables(self._of_batch, devices, _Limits(False, False))
            )
        # Among equal bottlenecks, the squares spread the work evenly and the latencies prefer cheap cuts.
        squared = {
            id(load): latency + load**2 / (bottleneck or 1.0) for load, latency in zip(loads, latencies, strict=True)
        }
        costs = [squared[id(load)] for load in loads]
        is_training = self._job.project.is_training
        tried = [
            cheapest_within(loads, costs, bottleneck * slack) for slack in (TRAINING_SLACKS if is_training else (1,))
        ]
        if self._visits > 1:
            tried = [evened_out(loads, bounds, width) for bounds in {each.tobytes(): each for each in tried}.values()]

        def makespan_us(bounds: Ints, microbatches: int) -> float:
            busiest = by_stage(loads, bounds).reshape(-1, width).sum(axis=0).max()
            return float(by_stage(latencies, bounds).sum() + (microbatches - 1) * busiest)

        bounds = min(tried, key=lambda each: makespan_us(each, max(settings.microbatches, width)))
        return _Pipeline(devices, bounds, makespan_us(bounds, settings.microbatches))

    def _serving_cut(
        self,
        devices: tuple[int, ...],
        loads: Sequence[Floats],
        bottleneck: float,
        of_batch: Iterable[tuple[Floats, Floats]],
    ) -> _Pipeline:
        """`loads` are of a prefill chunk. Of equally fast cuts, the most even leaves most room for the cache."""
        project, (whole_loads, latencies) = self._job.project, zip(*of_batch, strict=True)
        batches, chunks = project.settings.microbatches, batch_of(project).chunks
        scale = 1e-4 / (float(latencies[0][0, -1]) or 1.0)
        costs = [latency + scale * latency**2 for latency in latencies]
        tried = [cheapest_within(loads, costs, (bottleneck or 1.0) * slack) for slack in SERVING_SLACKS]
        if batches > 1:
            allowed = [np.where(np.isinf(load), np.inf, whole) for load, whole in zip(loads, whole_loads, strict=True)]
            tried.append(least_bottleneck(allowed)[1])

        def total_us(bounds: Ints) -> float:
            in_turn = max(by_stage(latencies, bounds).sum(), batches * by_stage(whole_loads, bounds).max())
            return float(in_turn + batches * (chunks - 1) * by_stage(loads, bounds).max())

        least = min(map(total_us, tried))
        return _Pipeline(devices, next(each for each in tried if total_us(each) <= least * (1 + 1e-4)), least)

    def _tables(self, blocks: Blocks, devices: Sequence[int], limits: _Limits) -> Iterator[tuple[Floats, Floats]]:
        """For each stage: its busiest stream's load, infinite where it does not fit; and its part of the latency."""
        job, cluster = self._job, self._job.cluster
        flights = in_flight(job.project.settings, len(devices) // self._visits, self._visits)
        known: dict[tuple[object, ...], tuple[Floats, Floats]] = {}
        for stage, position in enumerate(devices):
            device, costs, link = cluster.devices[position], blocks.on(position), self._slowest_link(devices, stage)
            room = self._room[position] / self._visits if limits.partition else np.inf
            usable = (self._usable[position] - self._error[position]) / self._visits if limits.peak else np.inf
            pays = not (cluster.transport == "host" and device.host)
            pinned_us = job.pinned_us[position] / self._visits
            key = (costs, link, room, usable, limits.peak and flights[stage], device.overlap, pays, pinned_us)
            if key not in known:
                received, sent = (way.time_us(link) * pays for way in blocks.traffic)
                compute = costs.time_us + pinned_us
                load = np.maximum(compute, np.maximum(received, sent)) if device.overlap else compute + received + sent
                load[blocks.partition_bytes + costs.extra_bytes > room + 0.5] = np.inf
                if limits.peak:
                    load[blocks.peak_bytes(flights[stage]) > usable + 0.5] = np.inf
                known[key] = load, compute + received + sent * (cluster.transport == "host")
            yield known[key]

    def _slowest_link(self, devices: Sequence[int], stage: int) -> Link:
        cluster = self._job.cluster
        own = cluster.devices[devices[stage]]
        neighbors = (cluster.devices[position] for position in devices[max(stage - 1, 0) : stage + 2])
        links = [cluster.link_between(own, other) for other in neighbors if other is not own]
        is_direct = cluster.transport == "peer"
        return min(links, key=lambda link: link.bandwidth) if links and is_direct else cluster.link

    def plan_of(self, pipeline: _Pipeline) -> Plan:
        stage = np.searchsorted(pipeline.bounds[1:], self._blocks.block, "right")
        device = np.array(pipeline.devices)[stage]
        for position in set(pipeline.devices):
            elsewhere = self._blocks.on(position).device_of
            moved = (np.array(pipeline.devices)[stage] == position) & (elsewhere != NONE)
            device[moved] = elsewhere[moved]
        return in_pieces(self._job, stage, device)

    def notes_on(self, pipeline: _Pipeline) -> Iterator[str]:
        job, blocks = self._job, self._blocks
        used = set(pipeline.devices)
        for position in sorted(used):
            if helpers := set(blocks.on(position).device_of.tolist()) - {NONE}:
                names = listing(job.cluster.devices[each].name for each in sorted(helpers))
                yield f"{job.cluster.devices[position].name} lacks some ops, so those run on {names}."
                used |= helpers
                break
        idle = [device.name for position, device in enumerate(job.cluster.devices) if position not in used]
        wanted = (job.options.stages or 0) * job.options.virtual_stages
        if len(pipeline.devices) < wanted:
            yield f"the model has room for only {counted(len(pipeline.devices), 'stage')}, not {wanted}."
        elif idle and not wanted and len(pipeline.devices) + self._visits <= len(blocks):
            yield f"{listing(idle, most=3)} would not shorten the run, and got no stage; --stages asks for more."
