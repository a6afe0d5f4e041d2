"""The facts about a task, some ops, a partition or a device, for tooltips and the inspector."""

from collections.abc import Sequence

import numpy as np

from studio.engine.core.module_tree import describe, layer_labels, layers, placed_time_us
from studio.engine.explain.causes import Causes
from studio.engine.passes.axes import expert_counts
from studio.engine.place.footprint import weight_bytes_read
from studio.engine.sim.memory import alive_at
from studio.engine.sim.throughput import collectives, gpus, parameters
from studio.model.arrays import NONE, Flags, Ints
from studio.model.errors import counted, listing
from studio.model.graph import UNSIZED, Graph, Phase
from studio.model.mesh import GROUP_TITLES
from studio.model.result import Result
from studio.model.timeline import Activity, TimeSource
from studio.model.units import SIZE, TIME, WORK, spell_count
from studio.ui.core import trace_facts
from studio.ui.core.chart.chart import Exposure, lane_name, lane_title, place_of
from studio.ui.core.chart.colors import PHASE_NAMES
from studio.ui.core.chart.memory import fullest_device, memory_text, part_names, parts_at
from studio.ui.core.selection import Moment, Selection
from studio.workflow.report.summary import time_sources

Sheet = tuple[str, list[tuple[str, str]]]
"""A title, and facts by name."""

MAX_TENSORS_LISTED = 8
MAX_ALIVE_LISTED = 40
_LINEAGE = frozenset(
    {"derived_from", "chunk_of", "chunks", "chunkable", "fused", "source_ops", "group", "group_stride", "sharding"}
)
"""Attributes that `_lineage` puts into words, or that only the engine needs."""


def of_selection(result: Result, selection: Selection) -> Sheet:
    if result.project.is_trace:
        return trace_facts.of_selection(result, selection)
    if selection.moment:
        return of_moment(result, selection.moment)
    if selection.task != NONE:
        title, facts = of_task(result, selection.task)
        tasks = result.timeline.tasks
        is_op = tasks.activity[selection.task] != Activity.TRANSFER
        return title, facts + (_op_details(result.graph, int(tasks.op[selection.task])) if is_op else [])
    if selection.partition != NONE:
        return of_partition(result, selection.partition)
    if selection.device != NONE:
        return of_device(result, selection.device)
    if not len(selection.ops):
        return of_model(result)
    title, facts = of_ops(result, selection.ops)
    if selection.problem:
        return "Problem", [("Why", selection.problem.message), ("Ops", title)]
    return title, facts + (_op_details(result.project.graph, int(selection.ops[0])) if len(selection.ops) == 1 else [])


def in_brief(result: Result, selection: Selection) -> Sheet:
    return of_task(result, selection.task) if selection.task != NONE else of_selection(result, selection)


def _of_job(result: Result) -> Sheet:
    """On a mesh the simulated graph is one GPU's share, so this tells of the model and of the fullest GPU."""
    graph, fullest = result.project.graph, fullest_device(result, tuple(range(len(result.devices))))
    return graph.name, [
        ("Parameters", f"{spell_count(parameters(graph))}, on {counted(gpus(result), 'GPU')}"),
        ("Peak memory", f"{_peak(result, fullest)}, {lane_name(result, fullest)}"),
        *_memory_parts(result, parts_at(result, fullest, result.devices[fullest].peak_at_us)),
    ]


def of_model(result: Result) -> Sheet:
    if result.project.settings.on_mesh:
        return _of_job(result)
    graph = result.graph
    experts = expert_counts(result.project.graph)
    unsized = int((graph.tensors.sizes == UNSIZED).sum())
    return graph.name, [
        ("Ops", f"{len(graph):,}" + (f", {graph.constant.sum():,} constant" if graph.constant.any() else "")),
        ("Weights", SIZE.format(graph.weight_bytes)),
        *([("Experts", listing(map(str, sorted(experts))))] if experts else []),
        ("Matmuls", WORK.format(graph.matmul_flops)),
        ("Op times", time_sources(result)),
        *([("Unsized", counted(unsized, "tensor"))] if unsized else []),
    ]


def of_task(result: Result, task: int) -> Sheet:
    if result.project.is_trace:
        return trace_facts.of_task(result, task)
    timeline, tasks = result.timeline, result.timeline.tasks
    source = TimeSource(tasks.time_source[task]).name.lower()
    where = lane_name(result, int(tasks.device[task]))
    if tasks.peer_stream[task] != NONE:
        where += f" → {lane_name(result, int(tasks.peer_stream[task]) // len(tasks.slots))}"
    facts = [("Kind", result.task_kind(task)), ("Time", f"{TIME.format(tasks.duration[task])}, {source}")]
    facts += [("Start", TIME.format(timeline.start[task])), ("On", where)]
    if tasks.activity[task] != Activity.COMPUTE:
        facts.append(("Size", SIZE.format(tasks.bytes[task])))
        exposed = Exposure.of(timeline, int(tasks.device[task])).within(timeline.start[task], timeline.end[task])
        facts.append(("Exposed", TIME.format(exposed) if exposed else "none: compute hides it"))
    if tasks.activity[task] != Activity.TRANSFER:
        facts += _lineage(result, int(tasks.op[task]))
    if result.project.settings.microbatches > 1:
        facts.append(("Microbatch", f"#{tasks.microbatch[task]}"))
    if (cause := Causes.of(result).behind(task)[0]) != NONE:
        facts.append(("Waited for", f"{result.task_name(cause)} ({result.task_kind(cause)})"))
    return result.task_name(task), facts


def _lineage(result: Result, op: int) -> list[tuple[str, str]]:
    """How a simulated op came from the model's own."""
    attributes = result.graph.attributes.get(op, {})
    facts = [("Phase", PHASE_NAMES[Phase(result.graph.phases[op])])] if result.project.is_training else []
    if (group := attributes.get("group")) in GROUP_TITLES:
        facts.append(("Group", f"{GROUP_TITLES[group]}, {attributes.get('group_size', 1):,} GPUs"))
    facts += [("Cut", cut)] if (cut := _cut(result.graph, op)) else []
    if "chunk_of" in attributes:
        facts.append(("Chunk", f"one of {attributes.get('chunks', 'several')} of {attributes['chunk_of']}"))
    if isinstance(fused := attributes.get("fused"), list):
        facts.append(("Fuses", f"{len(fused)}: {listing(map(str, fused), most=MAX_TENSORS_LISTED)}"))
        facts.append(("For", describe(result.project.graph, result.source_ops(op))))
    elif "derived_from" in attributes:
        facts.append(("Derived from", str(attributes["derived_from"])))
    return facts


def _cut(graph: Graph, op: int) -> str:
    """How the mesh divides a simulated op, with one line for each axis."""
    phrases = (phrase.partition(": ") for phrase in graph.attributes.get(op, {}).get("sharding", ()))
    return "\n".join(f"{group.upper()}: {how}" for group, _, how in phrases)


def _on_one_gpu(result: Result, derived: Flags) -> list[tuple[str, str]]:
    """Each tensor that the mesh cuts, whole and as one GPU holds it. Of several ops, only the weights."""
    graph, whole = result.graph, result.project.graph.tensors
    ops = np.flatnonzero(derived & graph.having("sharding") & (graph.phases == Phase.FORWARD))
    is_one = len(np.unique(result.origin[ops])) == 1
    lines = []
    for op in ops[:MAX_ALIVE_LISTED].tolist():
        for tensor in (*graph.inputs[op].tolist(), *graph.outputs[op].tolist()):
            name, shape = graph.tensors.names[tensor], graph.tensors.shapes[tensor]
            full = whole.shapes[whole.index[name]] if name in whole.index else None
            if shape and full and shape != full and (is_one or graph.tensors.is_weight[tensor]):
                short = ".".join(name.removesuffix(".weight").split(".")[-1:])
                lines.append(f"{short}: {'×'.join(map(str, full))} → {'×'.join(map(str, shape))}")
    facts = [("Cut", _cut(graph, int(ops[0])))] if is_one else []
    return facts + [("On one GPU", "\n".join(list(dict.fromkeys(lines))[:MAX_TENSORS_LISTED]))] * bool(lines)


def of_ops(result: Result, ops: Ints) -> Sheet:
    graph, plan = result.project.graph, result.project.plan
    times = result.source_time_us if graph.constant[ops].all() else placed_time_us(result)
    time, total = times[ops].sum(), times.sum()
    derived = Selection(ops).mask(len(graph))[result.origin]
    sources = [TimeSource(source).name.lower() for source, _ in _commonest(result.op_time_source[derived])]
    partitions = np.flatnonzero(np.bincount(result.source_partition[ops])).tolist()
    facts = [
        ("Time", f"{TIME.format(time)}, {time / total if total else 0:.1%} of all"),
        *([("Collectives", TIME.format(beside))] if (beside := result.source_comm_us[ops].sum()) else []),
        ("Op times", ", ".join(sources)),
    ]
    facts.append(("In", listing((f"{plan.partitions[p].name} on {place_of(result, p)}" for p in partitions), most=3)))
    cuts = _on_one_gpu(result, derived) if result.project.settings.on_mesh else []
    if len(ops) == 1:
        return describe(graph, ops), [("Kind", graph.kinds[int(ops[0])]), *facts, *cuts]
    facts.append(("Weights", SIZE.format(weight_bytes_read(result.graph, derived))))
    facts.append(("FLOPs", WORK.format(float(np.nansum(result.graph.flops[derived])))))
    facts += cuts
    facts.append(("Ops", _kinds_by_time(result, ops)))
    if pinned := int(plan.pinned[ops].sum()):
        facts.append(("Pinned", counted(pinned, "op")))
    return describe(graph, ops), facts


def _kinds_by_time(result: Result, ops: Ints) -> str:
    """Constant ops are counted apart, as the views neither show nor count them."""
    graph = result.project.graph
    live = ops if graph.constant[ops].all() else ops[~graph.constant[ops]]
    time_us = np.bincount(graph.kinds.codes[live], result.source_time_us[live])
    kinds = sorted(_commonest(graph.kinds.codes[live]), key=lambda each: -time_us[each[0]])
    named = listing((f"{count:,} {graph.kinds.names[kind]}" for kind, count in kinds), most=4)
    return f"{len(live):,}: {named}" + f"; and {len(ops) - len(live):,} constant" * (len(live) < len(ops))


def _commonest(codes: Ints) -> list[tuple[int, int]]:
    """Each code that occurs, with its count. It sorts only those, as a million ops may be selected."""
    counts = np.bincount(codes)
    return sorted(((code, int(counts[code])) for code in np.flatnonzero(counts).tolist()), key=lambda each: -each[1])


def _op_details(graph: Graph, op: int) -> list[tuple[str, str]]:
    def tensors(side: Ints) -> str:
        lines = [tensor_line(graph, tensor) for tensor in side[:MAX_TENSORS_LISTED].tolist()]
        return "\n".join(lines + [f"and {len(side) - len(lines):,} more"] * (len(side) > len(lines)))

    facts = [
        ("Module", graph.modules[op]),
        ("FLOPs", "unknown" if np.isnan(graph.flops[op]) else WORK.format(graph.flops[op])),
        ("Constant", "goes with each partition that reads it" if graph.constant[op] else ""),
        ("Inputs", tensors(graph.inputs[op])),
        ("Outputs", tensors(graph.outputs[op])),
        *((name, str(value)[:200]) for name, value in graph.attributes.get(op, {}).items() if name not in _LINEAGE),
    ]
    return [fact for fact in facts if fact[1]]


def tensor_line(graph: Graph, tensor: int) -> str:
    tensors, shape = graph.tensors, graph.tensors.shapes[tensor]
    size = "size unknown" if tensors.sizes[tensor] == UNSIZED else SIZE.format(tensors.sizes[tensor])
    form = "" if shape is None else f"{tensors.dtypes[tensor]} {'×'.join(map(str, shape)) or 'scalar'}, "
    return f"{tensors.names[tensor]}: {form}{size}"


def of_partition(result: Result, position: int) -> Sheet:
    partition, figures = result.project.plan.partitions[position], result.placement.partitions[position]
    ops = result.members[position]
    facts = [
        ("On", f"{place_of(result, position)} ({figures.backend})"),
        ("Time", TIME.format(placed_time_us(result)[ops].sum())),
        ("Ops", f"{len(ops):,}" + (f": {describe(result.project.graph, ops)}" if len(ops) else "")),
        ("Peak memory", _peak(result, fullest_device(result, figures.devices))),
        ("Weights", SIZE.format(figures.weight_bytes)),
        ("Inputs", SIZE.format(figures.input_bytes)),
        ("Outputs", SIZE.format(figures.output_bytes)),
    ]
    facts += [("Copies", str(partition.replication))] * (partition.replication > 1)
    facts += [("Execution units", str(partition.execution_units))] * bool(partition.execution_units)
    return partition.name, [*facts, *partition.options]


def of_memory(result: Result, moment: Moment) -> Sheet:
    parts = parts_at(result, moment.device, moment.time_us)
    device, figures = result.project.cluster.devices[moment.device], result.devices[moment.device]
    what = "Peak memory" if moment.time_us == figures.peak_at_us else "Memory"
    total = memory_text(sum(parts), device.memory)
    facts = [("At", TIME.format(moment.time_us)), ("In use", total)]
    facts += _memory_parts(result, parts)
    return f"{what} of {lane_name(result, moment.device)}", facts


def of_moment(result: Result, moment: Moment) -> Sheet:
    title, facts = of_memory(result, moment)
    alive = alive_at(result.graph, result.buffers, moment.device, moment.time_us)
    facts.append(("Alive", f"{counted(len(alive), 'tensor')}:" if alive else "no tensors"))
    for tensor, copies, size in alive[:MAX_ALIVE_LISTED]:
        facts.append((SIZE.format(size), f"{copies} × " * (copies > 1) + _with_maker(result, tensor)))
    if rest := alive[MAX_ALIVE_LISTED:]:
        facts.append((SIZE.format(sum(size for _, _, size in rest)), f"{len(rest):,} more"))
    return title, facts


def _with_maker(result: Result, tensor: int) -> str:
    """An exporter's names, such as val_134, tell nothing by themselves."""
    graph, source = result.graph, result.project.graph
    name, maker = graph.tensors.names[tensor], int(graph.producer[tensor])
    if maker == NONE:
        return name
    layer = layer_labels(source)[layers(source).codes[result.origin[maker]]]
    return f"{name} ({', '.join(filter(None, (graph.kinds[maker], layer)))})"


def of_device(result: Result, position: int) -> Sheet:
    device, figures = result.project.cluster.devices[position], result.devices[position]
    is_bottleneck = figures.load_us == result.bottleneck_us > 0
    return f"{lane_title(result, position)} ({device.backend})", [
        ("Load", TIME.format(figures.load_us) + (", the bottleneck" if is_bottleneck else "")),
        ("Compute", TIME.format(figures.compute_us)),
        ("Communication", f"{TIME.format(figures.comm_us)}, {TIME.format(figures.exposed_comm_us)} exposed"),
        ("Peak memory", _peak(result, position)),
        *_memory_parts(result, parts_at(result, position, figures.peak_at_us)),
        *(
            [("Runtime", f"{SIZE.format(reserve)} more")]
            if (reserve := figures.needed_bytes - figures.peak_bytes)
            else []
        ),
        *_collective_totals(result, position),
    ]


def _collective_totals(result: Result, device: int) -> list[tuple[str, str]]:
    return [
        (
            f"{it.group.upper()} {it.kind}",
            f"{it.count:,} × {SIZE.format(it.bytes / it.count)}, {TIME.format(it.time_us)}",
        )
        for it in (collectives(result, device) if result.project.settings.on_mesh else ())
    ]


def _peak(result: Result, device: int) -> str:
    figures = result.devices[device]
    text = memory_text(figures.peak_bytes, result.project.cluster.devices[device].memory)
    return text if figures.overflow_at_us is None else f"{text}; out of memory at {TIME.format(figures.overflow_at_us)}"


def _memory_parts(result: Result, parts: Sequence[int]) -> list[tuple[str, str]]:
    named = zip(part_names(result), parts, strict=True)
    return [(name[0].upper() + name[1:], SIZE.format(size)) for name, size in named if size][::-1]
