"""The report that `run` prints, for scripts and for people."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from studio.engine.core.module_tree import describe
from studio.engine.explain.explanation import Explanation
from studio.engine.passes.precision import working_graph
from studio.engine.sim import throughput
from studio.engine.sim.metrics import throughput_with_jitter
from studio.engine.sim.serving import repeats
from studio.engine.trace.replay import BucketSweep
from studio.formats.native.devices import format_memory
from studio.model import kinds
from studio.model.cluster import UNLIMITED
from studio.model.errors import counted, listing
from studio.model.graph import UNSIZED
from studio.model.result import Problem, Result
from studio.model.settings import PIPELINE_TITLES
from studio.model.timeline import TimeSource
from studio.model.units import SIZE, TIME, WORK, rounded
from studio.workflow.export.launch import is_language_model
from studio.workflow.open.dimensions import spell_dims
from studio.workflow.planning import spell_layout
from studio.workflow.report import explanations, serving, trace
from studio.workflow.report.columns import aligned
from studio.workflow.report.trace_findings import Findings, trace_verdict
from studio.workflow.report.trust import trust
from studio.workflow.report.verdict import Remedy, verdict, waiting_share

VERSION = 1
OUT_OF_MEMORY = "this machine ran out of memory while simulating. Use fewer microbatches, or a smaller model."

Stages = Sequence[tuple[str, Result]]
"""The titled results of an ablation, the baseline first."""


def problems_of(result: Result, failure: Problem | None) -> list[Problem]:
    """A strategy's account of its failure comes first, unless the nearest miss tells the same."""
    told = failure is None or any(problem.message == failure.message for problem in result.problems)
    return [*([] if told or failure is None else [failure]), *result.problems]


def as_json(
    result: Result,
    problems: Sequence[Problem],
    warnings: Sequence[str],
    stages: Stages = (),
    buckets: BucketSweep | None = None,
) -> dict[str, Any]:
    project, graph, placement = result.project, result.graph, result.placement
    found, (weight_bytes, matmul_flops) = Explanation(result), _totals(result)
    of_trace = Findings.of(result) if project.is_trace else None
    return {
        "version": VERSION,
        "valid": not problems,
        "fits": result.fits,
        "verdict": _verdict_text(result, problems, of_trace),
        "accuracy": trust(result).as_json(),
        "problems": [{"code": problem.code, "message": problem.message} for problem in problems],
        "warnings": [*warnings, *trace.caveats(result, buckets)],
        "ops": len(graph),
        "dims": dict(project.dims),
        "parameters": throughput.parameters(project.graph),
        "gpus": throughput.gpus(result),
        "tokens_per_s": throughput.tokens_per_s(result),
        "mfu": throughput.mfu(result),
        "weight_bytes": weight_bytes,
        "matmul_flops": round(matmul_flops),
        "unsized_tensors": int((graph.tensors.sizes == UNSIZED).sum()),
        "profile_coverage": project.profile.coverage if project.profile else 0.0,
        "microbatches": project.settings.microbatches,
        "makespan_us": result.makespan_us,
        "latency_us": result.latency_us,
        "bottleneck_us": result.bottleneck_us,
        "throughput_per_s": result.throughput,
        "throughput_with_jitter_per_s": throughput_with_jitter(result),
        "pipeline": result.pipeline or None,
        "bubble_share_of_step": result.bubble_share,
        "recorded_us": result.recorded_us,
        "partitions": [
            {
                "name": partition.name,
                "backend": figures.backend,
                "devices": list(figures.devices),
                "replication": partition.replication,
                "execution_units": partition.execution_units,
                "ops": [project.graph.names[op] for op in result.members[position]],
                "input_bytes": figures.input_bytes,
                "output_bytes": figures.output_bytes,
                "weight_bytes": figures.weight_bytes,
            }
            for position, (partition, figures) in enumerate(
                zip(project.plan.partitions, placement.partitions, strict=True)
            )
        ],
        "devices": [
            {
                "name": device.name,
                **vars(figures),
                **explanations.idle_json(found, position),
                "collectives": list(map(vars, throughput.collectives(result, position))),
            }
            for position, (device, figures) in enumerate(zip(project.cluster.devices, result.devices, strict=True))
        ],
        "critical_path": explanations.path_json(found),
        "order": result.order_name,
        **({"serving": serving.as_json(result, result.served)} if result.served else {}),
        **(trace.as_json(of_trace, buckets) if of_trace and of_trace.diagnosis else {}),
        **({"ablation": _ablation_figures(stages)} if stages else {}),
    }


def _totals(result: Result) -> tuple[int, float]:
    """The model's weights, and the matmul FLOPs of one microbatch. On a mesh the simulated graph is one rank's part."""
    if not result.project.settings.on_mesh:
        return result.graph.weight_bytes, result.graph.matmul_flops
    mesh = result.project.settings.mesh
    if result.served:  # Weights as they are stored and copied, and the work of the whole batch.
        flops = result.graph.flops * repeats(result.graph, result.project)
        matmul_flops = float(flops[result.graph.kinds.among(kinds.MATMUL_KINDS)].sum())
        return result.graph.weight_bytes * max(mesh.tensor, mesh.expert), matmul_flops * mesh.tensor
    return working_graph(result.project).weight_bytes, result.graph.matmul_flops * mesh.tensor * mesh.context


def _job_rows(result: Result) -> list[tuple[str, str]]:
    rows, rate, mfu = [], throughput.tokens_per_s(result), throughput.mfu(result)
    if result.project.settings.on_mesh:
        simulated = "; one is simulated for each stage" * result.project.settings.names_stages
        layout = spell_layout(result.project.settings, len(result.devices))
        rows.append(("Layout", f"{layout}, on {counted(throughput.gpus(result), 'GPU')}" + simulated))
    if rate and mfu:
        rows.insert(0, ("Tokens", f"{rate:,.0f} /s in the whole job, at {mfu:.1%} MFU"))
    return rows


def _ablation_figures(stages: Stages) -> list[dict[str, Any]]:
    baseline = stages[0][1].makespan_us
    return [
        {
            "title": title,
            "makespan_us": result.makespan_us,
            "exposed_comm_us": result.exposed_comm_us,
            "speedup": baseline / result.makespan_us if result.makespan_us else 1.0,
        }
        for title, result in stages
    ]


def ablation_rows(stages: Stages) -> list[Sequence[str]]:
    """With the headings first."""
    rows: list[Sequence[str]] = [("Optimization", "Step", "Exposed", "Speed-up")]
    for row in _ablation_figures(stages):
        times = map(TIME.format, (row["makespan_us"], row["exposed_comm_us"]))
        rows.append((row["title"], *times, f"{row['speedup']:.2f}×"))
    return rows


def time_sources(result: Result) -> str:
    """Where the op times come from, as shares of their sum."""
    totals = np.bincount(result.op_time_source, result.op_time_us, len(TimeSource))
    shares = [f"{totals[source] / totals.sum():.0%} {source.name.lower()}" for source in TimeSource if totals[source]]
    return ", ".join(shares) or "none"


def partition_rows(result: Result) -> list[Sequence[str]]:
    """The partition log, with its headings first."""
    rows: list[Sequence[str]] = [
        ("Partition", "Backend", "Devices", "Ops", "Time", "Inputs", "Outputs", "Weights", "Memory")
    ]
    for position, partition in enumerate(result.project.plan.partitions):
        figures, ops = result.placement.partitions[position], result.members[position]
        sizes = (figures.input_bytes, figures.output_bytes, figures.weight_bytes, figures.memory_bytes)
        time = TIME.format(result.source_time_us[ops].sum())
        rows.append(
            (
                partition.name,
                figures.backend,
                result.device_names(position),
                f"{len(ops):,}",
                time,
                *map(SIZE.format, sizes),
            )
        )
    return rows


def _device_lines(result: Result) -> list[str]:
    """One rank of many leaves the others' devices without work, and a single line tells of those."""
    used = {device for partition in result.placement.partitions for device in partition.devices}
    is_one_rank = bool(result.graph.is_collective.any())
    rows: list[Sequence[str]] = [("Device", "Compute", "Comm", "Exposed", "Load", "Memory", "Peak", "Capacity")]
    others = []
    for position, (device, figures) in enumerate(zip(result.project.cluster.devices, result.devices, strict=True)):
        if is_one_rank and position not in used:
            others.append(device.name)
            continue
        times = map(TIME.format, (figures.compute_us, figures.comm_us, figures.exposed_comm_us, figures.load_us))
        capacity = _capacity(device.memory)
        rows.append((device.name, *times, SIZE.format(figures.memory_bytes), SIZE.format(figures.peak_bytes), capacity))
    return aligned(rows, 1) + ([f"Not simulated: {listing(others, most=3)}."] if others else [])


def _stage_rows(result: Result) -> list[Sequence[str]]:
    """Times are over the whole step."""
    graph, devices = result.project.graph, result.project.cluster.devices
    rows: list[Sequence[str]] = [("Stage", "Holds", "Compute", "Comm", "Exposed", "Peak", "With reserve", "Capacity")]
    for position, (device, figures) in enumerate(zip(devices, result.devices, strict=True)):
        own = [at for at, partition in enumerate(result.placement.partitions) if position in partition.devices]
        holds = listing((describe(graph, result.members[at]) for at in own if len(result.members[at])), most=2)
        times = map(TIME.format, (figures.compute_us, figures.comm_us, figures.exposed_comm_us))
        sizes = map(SIZE.format, (figures.peak_bytes, figures.needed_bytes))
        rows.append((device.name, holds or "nothing", *times, *sizes, _capacity(device.memory)))
    return rows


def _capacity(memory: int) -> str:
    return format_memory(UNLIMITED) if memory == UNLIMITED else SIZE.format(memory)


def _peak_rows(result: Result) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("Peak of", "At", "Weights", "Optimizer", "Gradients", "Activations")]
    if result.served:
        rows = [("Peak of", "At", "Weights", "KV cache", "Activations")]
    for device, peak in zip(result.project.cluster.devices, result.devices, strict=True):
        if peak.peak_bytes:
            state = (peak.kv_bytes,) if result.served else (peak.optimizer_bytes, peak.peak_gradient_bytes)
            parts = (peak.weight_bytes, *state, peak.peak_activation_bytes)
            rows.append((device.name, TIME.format(peak.peak_at_us), *map(SIZE.format, parts)))
    return rows


def as_text(
    result: Result,
    problems: Sequence[Problem],
    stages: Stages = (),
    buckets: BucketSweep | None = None,
    remedies: Sequence[Remedy] | None = None,
) -> str:
    project, graph = result.project, result.graph
    found = Explanation(result)
    waits = explanations.idle_lines(found)
    of_trace = Findings.of(result) if project.is_trace else None
    lead = [_verdict_text(result, problems, of_trace), *_remedy_lines(result, remedies)]
    if of_trace and of_trace.diagnosis:
        ablation = [aligned(ablation_rows(stages), 1)] if stages else []
        invalid = [_validity(result, problems)] if problems else []
        title, figure_lines, ranks, *rest = trace.blocks(of_trace, buckets)
        return _joined([lead, title, figure_lines, ranks, waits, *rest, *ablation, *invalid])
    dims = f" at {spell_dims(project.dims)}" if project.dims else ""
    coverage = f"; {project.profile.coverage:.1%} of {project.profile.name} placed" if project.profile else ""
    microbatches = project.settings.microbatches
    basis = "microbatches over the whole step, with" if result.is_training else "at"
    replica = " for one replica" * (project.settings.data_parallel > 1)
    bubble = (
        f"{waiting_share(result):.1%} of the step, and {result.bubble_share:.1%} with exposed communication; "
        f"schedule: {PIPELINE_TITLES[result.pipeline]}"
    )
    weight_bytes, matmul_flops = _totals(result)
    step = f"{TIME.format(result.makespan_us)} for {microbatches} microbatch{'es' * (microbatches > 1)}"
    rate = f"{rounded(result.throughput)} /s{replica}, {basis} a bottleneck of {TIME.format(result.bottleneck_us)}"
    by_stage = project.settings.on_mesh and result.is_training
    if result.is_training:
        pace = [("Step", step), *_job_rows(result), *([] if by_stage else [("Throughput", rate)])]
    else:
        pace = [
            ("Latency", TIME.format(result.latency_us)),
            ("Throughput", rate),
            *_job_rows(result),
            ("Makespan", step),
        ]
    figures = [
        *pace,
        *([("Bubble", bubble)] if result.is_pipelined_training else []),
        *([("Critical path", explanations.path_text(found))] if found.path.length_us else []),
        ("Op times", time_sources(result) + coverage),
        ("Accuracy", trust(result).text),
    ]
    if result.served:
        figures, dims, waits = [*_job_rows(result), *serving.rows(result, result.served), figures[-1]], "", []
    heading = (
        f"{graph.name}{dims}: {counted(len(graph), 'op')}, {SIZE.format(weight_bytes)} of weights, "
        f"{WORK.format(matmul_flops)} in matmuls"
    )
    peaks = _peak_rows(result)
    blocks = (
        lead,
        [heading],
        aligned(figures, 2),
        *(
            [aligned(_stage_rows(result), 2)]
            if by_stage
            else [aligned(partition_rows(result), 3), _device_lines(result)]
        ),
        waits,
        *([aligned(peaks, 1)] if (result.is_training or result.served) and len(peaks) > 1 else []),
        *([aligned(ablation_rows(stages), 1)] if stages else []),
        _validity(result, problems),
    )
    return _joined(blocks)


def _verdict_text(result: Result, problems: Sequence[Problem], of_trace: Findings | None) -> str:
    if of_trace and not problems:
        return trace_verdict(of_trace)
    return verdict(result, next(iter(problems), None)).text


def _remedy_lines(result: Result, remedies: Sequence[Remedy] | None) -> list[str]:
    if remedies is None:
        return []
    project = result.project
    needs_more = all(remedy.project.cluster.gpus > project.cluster.gpus for remedy in remedies)
    search = "The command `layouts` also tries tensor, expert and data parallelism, which may take fewer GPUs."
    others = [search] * (needs_more and is_language_model(project) and (result.is_training or bool(result.served)))
    if not remedies:
        return [
            "More stages and recomputation do not make it fit.",
            *(others or ["Use smaller tensors, or more memory."]),
        ]
    measure = "step time" if result.is_training else "time per microbatch"
    heading = "What would help:" if result.served else f"What would help, and how it changes the {measure}:"
    return [heading, *(f"  {line}" for line in aligned([(it.title, it.price) for it in remedies], 2)), *others]


def remedies_json(remedies: Sequence[Remedy]) -> list[dict[str, Any]]:
    return [
        {
            "title": remedy.title,
            "makespan_us": remedy.result.makespan_us,
            "bottleneck_us": remedy.result.bottleneck_us,
            "peak_bytes": max(device.peak_bytes for device in remedy.result.devices),
        }
        for remedy in remedies
    ]


def _validity(result: Result, problems: Sequence[Problem]) -> list[str]:
    if not problems:
        return ["The plan is valid." if result.fits else "The plan does not fit in memory."]
    return ["The plan is invalid:", *(f"  {problem.message}" for problem in problems)]


def _joined(blocks: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(block) for block in blocks if block)
