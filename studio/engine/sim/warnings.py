"""Warnings about a result."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from math import prod

import numpy as np

from studio.engine.core.dataflow import dataflow
from studio.engine.core.memo import per_graph
from studio.engine.cost.roofline import is_free, working_dtypes
from studio.engine.place.step import Step
from studio.engine.sim.memory import alive_at
from studio.model import kinds
from studio.model.arrays import Flags, Ints
from studio.model.errors import counted, listing
from studio.model.graph import Graph, Phase
from studio.model.project import Project
from studio.model.result import DeviceFigures
from studio.model.settings import PIPELINE_TITLES
from studio.model.timeline import Buffers, Tasks, TimeSource
from studio.model.units import BANDWIDTH, FLOAT_BITS, SIZE, TIME


def unknown_times(graph: Graph, time_source: Ints) -> Iterator[str]:
    ops = np.flatnonzero(time_source == TimeSource.UNKNOWN)
    if len(ops):
        yield (
            f"The time of {counted(len(ops), 'op')} is unknown for lack of sizes, so only what is known is counted: "
            f"{listing((graph.names[op] for op in ops), most=3)}. A profile would give it."
        )


def doubtful_estimates(step: Step, project: Project, tasks: Tasks, task_of: Ints) -> Iterator[str]:
    """`task_of` has a task for each op."""
    time_source = tasks.time_source[task_of]
    yield from _unknown_kinds(step, project.graph, time_source == TimeSource.ESTIMATED)
    by_rates = np.isin(time_source, (TimeSource.ESTIMATED, TimeSource.SCALED))
    yield from _missing_rates(step.graph, project, tasks.device[task_of], by_rates)


def _unknown_kinds(step: Step, source: Graph, is_estimated: Flags) -> Iterator[str]:
    uncounted, origin = _uncounted(source), step.work.origin
    if not uncounted.any():
        return
    its_own = ~step.graph.kinds.among(kinds.KNOWN) & step.graph.kinds.among(source.kinds.names)
    if ops := np.unique(origin[uncounted[origin] & its_own & is_estimated]).tolist():
        names = list(dict.fromkeys(source.kinds[op] for op in ops))
        meant = {name: kinds.meant_by(name, kinds.KNOWN, closeness=0.9) for name in names[:3]}
        hints = (f" Does {name} mean {ours}?" for name, ours in meant.items() if ours)
        yield (
            f"No FLOP count is known for {listing(names)} ({counted(len(ops), 'op')}, such as "
            f"'{source.names[ops[0]]}'), so only memory traffic is timed, which may be far too little."
            f"{''.join(hints)} Give a profile; or in a graph file, an ONNX kind, flops or time_us."
        )


@per_graph
def _uncounted(graph: Graph) -> Flags:
    """Ops of an unknown kind that state no FLOPs, and so have the default of one for each element, or none."""
    uncounted: Flags = ~graph.kinds.among(kinds.KNOWN) & ~is_free(graph)
    for op in np.flatnonzero(uncounted & ~np.isnan(graph.flops)).tolist():
        shape = next((graph.tensors.shapes[made] for made in graph.outputs[op].tolist()), None)
        uncounted[op] = shape is not None and graph.flops[op] == prod(shape)
    return uncounted


def _missing_rates(graph: Graph, project: Project, device_of: Ints, by_rates: Flags) -> Iterator[str]:
    """A device with one rate, which is stored as that of float32, has it for every type."""
    devices, names = project.cluster.devices, (*graph.tensors.dtypes.names, "float8")
    is_matmul = graph.kinds.among(kinds.MATMUL_KINDS)
    dtypes = np.where(is_matmul & graph.having("compute_dtype"), len(names) - 1, working_dtypes(graph))
    computes = by_rates & (graph.flops > 0) & (dtypes >= 0) & ~is_free(graph)
    lacking: dict[tuple[str, str], dict[str, None]] = {}
    for code in np.unique(((device_of * len(names) + dtypes) * 2 + is_matmul)[computes]).tolist():
        (position, number), in_matmul = divmod(code // 2, len(names)), code % 2
        speed, dtype = devices[position].speed, names[number]
        rates = dict(speed.compute)
        # Any device does some arithmetic on indices and casts, but one for integers does none on floats.
        matters = in_matmul or (dtype in FLOAT_BITS and FLOAT_BITS.keys().isdisjoint(rates))
        if matters and dtype.removeprefix("u") not in rates and dtype not in rates and list(rates) != ["float32"]:
            used = next(listed for listed, rate in rates.items() if rate == speed.peak(dtype))
            lacking.setdefault((dtype, used), {})[devices[position].name] = None
    for (dtype, used), owners in lacking.items():
        yield (
            f"There is no {dtype} rate for {listing(owners, most=3)}, so the {used} rate was used. Hardware without "
            f"{dtype} runs it much slower, or not at all. Choose another precision, or add the rate to the device."
        )


def skipped_stages(step: Step, project: Project) -> Iterator[str]:
    settings, graph = project.settings, step.graph
    if settings.pipeline in ("", "gpipe") or settings.microbatches == 1 or not graph.phases.any():
        return
    edges, stage = dataflow(graph).edges, step.placement.partition_of
    forward = (graph.phases == Phase.FORWARD) & ~graph.constant & ~graph.having("recomputed")
    crosses = forward[edges.source] & forward[edges.target] & (stage[edges.source] != stage[edges.target])
    makers, readers = edges.source[crosses], edges.target[crosses]
    before: dict[int, set[int]] = {}
    for sender, receiver in zip(stage[makers].tolist(), stage[readers].tolist(), strict=True):
        before.setdefault(receiver, set()).add(sender)
    depth = np.zeros(len(project.plan.partitions), int)
    try:
        for each in TopologicalSorter(before).static_order():
            depth[each] = max((depth[sender] + 1 for sender in before.get(each, ())), default=0)
    except CycleError:
        return  # The plan's problems say so.
    if len(skipping := np.unique(makers[depth[stage[readers]] - depth[stage[makers]] > 1])):
        names = listing((f"'{graph.names[op]}'" for op in skipping), most=3)
        yield (
            f"The result of {names} skips a stage. It is sent directly here, but PyTorch's "
            f"{PIPELINE_TITLES[settings.pipeline]} sends only to the next stage: pass it through the stages between, "
            "compute it again there, or use GPipe."
        )


def nothing_recomputed(graph: Graph, project: Project) -> Iterator[str]:
    if (segment := project.settings.recompute) and graph.having("recomputed").sum() == project.graph.having(
        "recomputed"
    ).sum():
        yield f"Nothing is recomputed, as no backward op reads what is made inside a {segment}."


def gathered_for_lack_of_a_rule(graph: Graph) -> Iterator[str]:
    if ops := [graph.attributes[op]["gathered_for"] for op in np.flatnonzero(graph.having("gathered_for")).tolist()]:
        yield (
            f"{counted(len(ops), 'op')} cannot run on a shard, so every rank gathers the input and does all the work: "
            f"{listing(map(str, ops), most=3)}. A hand-written version may be faster."
        )


def about_the_mesh(project: Project) -> Iterator[str]:
    settings, cluster, mesh = project.settings, project.cluster, project.settings.mesh
    if not settings.on_mesh:
        return
    if (needed := len(cluster.devices) * mesh.width) > cluster.gpus:
        yield (
            f"This job takes {needed:,} GPUs, and the cluster has {cluster.gpus:,}. It is simulated as if there were "
            "more nodes like these."
        )
    if mesh.zero and settings.trains and mesh.replicas().size == 1:
        yield f"ZeRO {mesh.zero} shards nothing, since there is one replica. Give more with --data-parallel."
    if mesh.width > 1 and len({device.speed for device in (*cluster.devices, *cluster.spare)}) > 1:
        yield (
            f"The cluster has several types of GPU, and every collective is timed on its slowest link, "
            f"{BANDWIDTH.format(cluster.link.bandwidth)}. Stages on a faster link will do better than shown."
        )
    asked = int(settings.attention[-1]) if settings.attention.startswith("flash") else 0
    if lacking := [each.name for each in cluster.devices if each.speed.kernels and each.speed.kernels.flash < asked]:
        yield f"{listing(lacking, most=1)} cannot run FlashAttention {asked}, so the best that it has is used."


def peaks_over_capacity(
    graph: Graph, project: Project, buffers: Buffers, devices: Sequence[DeviceFigures]
) -> Iterator[str]:
    """The worst first."""
    paired = enumerate(zip(project.cluster.devices, devices, strict=True))
    for position, (device, figures) in sorted(paired, key=lambda each: each[1][0].memory - each[1][1].peak_bytes):
        if figures.memory_bytes > device.memory or figures.overflow_at_us is None:
            continue  # Weights that do not fit are a problem of the plan, and are reported there.
        when = f"at {TIME.format(figures.overflow_at_us)}" if figures.overflow_at_us else "at the start"
        reserve = figures.needed_bytes - figures.peak_bytes
        runtime = f", its runtime reserves {SIZE.format(reserve)} more," if reserve else ""
        largest = alive_at(graph, buffers, position, figures.peak_at_us)[:3]
        named = listing(
            f"{f'{copies} × ' * (copies > 1)}{_by_module(graph, tensor)} ({SIZE.format(size)})"
            for tensor, copies, size in largest
        )
        state = f" The optimizer's state takes {SIZE.format(figures.optimizer_bytes)}." * bool(figures.optimizer_bytes)
        state += f" The KV cache takes {SIZE.format(figures.kv_bytes)}." * bool(figures.kv_bytes)
        yield (
            f"{device.name} would run out of memory {when}: it peaks at {SIZE.format(figures.peak_bytes)}{runtime} and "
            f"has {SIZE.format(device.memory)}.{f' Largest at the peak: {named}.' * bool(named)}{state}"
        )


def _by_module(graph: Graph, tensor: int) -> str:
    """Exporters give tensors names such as `val_161`, which say nothing."""
    name, op = graph.tensors.names[tensor], int(graph.producer[tensor])
    module = graph.modules[op] if op >= 0 else ""
    return name if name.startswith(module) else f"{graph.kinds[op]} output in {module}"
