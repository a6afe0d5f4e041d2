"""What the report of `run` says about a recorded trace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from studio.engine.passes.scaling import ACTIVITY_TARGETS, scaled_ops
from studio.engine.trace.diagnosis import BUSY_SHARE, Bound, Diagnosis
from studio.engine.trace.host_ops import HostRow
from studio.engine.trace.kernels import KernelRow
from studio.engine.trace.parallelism import Parallelism
from studio.engine.trace.replay import TIE_SHARE, BucketSweep, changes_link, has_what_ifs, recorded_bandwidth
from studio.formats.traces.groups import group_title
from studio.model.errors import counted, listing, printable
from studio.model.host_stack import FrameKind
from studio.model.project import Project
from studio.model.result import Result
from studio.model.units import BANDWIDTH, SIZE, TIME
from studio.workflow.report.columns import aligned
from studio.workflow.report.trace_findings import BOUND_TITLES, Findings, Rank, slow_stage_text, with_latency

SHOWN_ROWS = 10
SHOWN_NAME_LENGTH = 56
NOTABLE_HOST_SHARE = 0.02


def _is_what_if(result: Result) -> bool:
    return result.project.settings.replay and has_what_ifs(result.project)


def as_json(findings: Findings, buckets: BucketSweep | None) -> dict[str, Any]:
    result, project, found = findings.result, findings.result.project, findings.diagnosis
    assert project.recording and found
    trace = {
        "shown": "what-if" if _is_what_if(result) else "replay" if project.settings.replay else "recorded",
        "steps": list(project.recording.steps),
        "step": project.settings.step,
        "world_size": found.world_size,
        "scope": found.scope or None,
        "replayed_us": found.replayed_us,
        "replay_error": found.error,
        "bound": found.bound,
        "critical_path_shares": found.path_shares,
        "delay_share": found.delay_share,
        "straggler": asdict(found.straggler) if found.straggler else None,
        "lead_in": asdict(found.lead_in) if found.lead_in else None,
        "link_bandwidth": recorded_bandwidth(project.graph),
        **_parallelism_json(findings.parallelism, project.ranks),
        "ranks": [
            {"rank": rank.number, "waiting_us": rank.waiting_us, "idle_us": rank.idle_us} for rank in findings.ranks
        ],
    }
    kernels = [
        {
            "name": row.name,
            "activity": row.activity.name.lower(),
            **{key: getattr(row, key) for key in ("count", "total_us", "mean_us", "longest_us", "share")},
            "launched_by": list(row.launched_by),
            "modules": list(row.modules),
        }
        for row in findings.kernels
    ]
    sweep = {"bucket_sweep": asdict(buckets) | {"bucket_cap_mb": buckets.best.cap_mb}} if buckets else {}
    host_ops = [asdict(row) | {"kind": row.kind.name.lower()} for row in findings.host_ops]
    return {"trace": trace, "kernels": kernels, "host_ops": host_ops, **sweep}


def _parallelism_json(found: Parallelism, ranks: Sequence[int]) -> dict[str, Any]:
    groups = [
        {
            "name": group.name,
            "parallelism": group.parallelism or None,
            "ranks": sorted({ranks[device] for device in group.devices}),
            "kinds": list(group.kinds),
            **{key: getattr(group, key) for key in ("size", "count", "bytes", "comm_us", "waiting_us", "exposed_us")},
        }
        for group in found.groups
    ]
    return {"parallelism": found.degrees, "pipeline": found.pipeline and asdict(found.pipeline), "groups": groups}


def parallelism_text(found: Parallelism) -> str:
    """Such as 'tensor 8, pipeline 4 (a bubble of 21%)'. Empty if the trace shows none."""
    bubble = f" (a bubble of {found.pipeline.bubble:.0%})" if found.pipeline else ""
    parts = (f"{name} {size or ''}".strip() + bubble * (name == "pipeline") for name, size in found.degrees.items())
    return ", ".join(parts)


def bound_text(bound: Bound, shares: Mapping[str, float]) -> str:
    """Says why, if the bound is not the largest part of the critical path."""
    title = BOUND_TITLES[bound]
    is_overruled = bound in ("compute", "communication") and shares["host"] > shares[bound]
    return f"{title}, as the device is busy for over {BUSY_SHARE:.0%} of the time" if is_overruled else title


def what_ifs(project: Project) -> list[str]:
    """Each change that the project asks of the replay, in a few words."""
    settings, bandwidth = project.settings, recorded_bandwidth(project.graph)
    changes = [str(scale) for scale in settings.scales]
    changes += [f"buckets of {SIZE.format(settings.bucket)}"] if settings.bucket else []
    if bandwidth and changes_link(project):
        changes.append(
            f"link at {BANDWIDTH.format(project.cluster.link.bandwidth)}, from {BANDWIDTH.format(bandwidth)}"
        )
    return changes


def diagnosis_rows(found: Diagnosis) -> list[tuple[str, str]]:
    parts = with_latency(found.path_shares).items()
    shares = ", ".join(f"{share:.0%} {BOUND_TITLES[name]}" for name, share in parts if name != "delay")
    rows = [
        ("Recorded", TIME.format(found.recorded_us)),
        ("Replayed", f"{TIME.format(found.replayed_us)}, an error of {found.error:+z.2%}"),
        ("Bound by", f"{bound_text(found.bound, found.path_shares)}; the critical path is {shares}"),
        ("Delays", f"{found.delay_share:.1%} of the critical path is stalls or late starts that nothing explains"),
    ]
    if lead := found.lead_in:
        rows.append(
            ("Lead-in", f"{TIME.format(lead.time_us)} before that path, until rank {lead.rank} begins the step")
        )
    if late := found.straggler:
        reason = f"last at {late.last_in} of {counted(late.collectives, 'collective')}"
        rows.append(("Straggler", f"rank {late.rank}: {reason}, holding the others for {TIME.format(late.cost_us)}"))
    elif len(found.ranks) > 1:
        rows.append(("Straggler", "none stands out"))
    if found.scope:
        rows.append(("Drawn from", f"{found.scope}, so communication includes waiting for ranks that are not here"))
    return rows


def shared_core_caveats(project: Project) -> list[str]:
    if not any(name.startswith("gloo") for name in project.graph.streams.names):
        return []
    return [
        "What-ifs assume that gloo has cores to itself. Where it shares them with compute, overlap gains nothing: "
        "a bucket size then matters less than predicted, and other what-ifs are rough."
    ]


def bucket_advice(buckets: BucketSweep) -> str:
    cap = f"bucket_cap_mb={buckets.best.cap_mb}" if buckets.best.cap_mb else "the default, with bucket_cap_mb unset"
    if buckets.gain <= TIE_SHARE:
        return f"No size is clearly faster than the recorded buckets. Of those tried, use {cap}."
    return f"Use {cap}: it takes {buckets.gain:.1%} less time than the recorded buckets."


def caveats(result: Result, buckets: BucketSweep | None) -> list[str]:
    """What the text says beside a what-if or a bucket size."""
    return shared_core_caveats(result.project) if result.project.recording and (buckets or _is_what_if(result)) else []


def _matches(result: Result, kernels: list[KernelRow]) -> Iterator[str]:
    """A pattern may catch more kernels than were meant."""
    project = result.project
    for scale in project.settings.scales:
        if not (scale.ops or scale.what in ACTIVITY_TARGETS or scale.rank is not None):
            named = np.zeros(len(project.graph), bool)
            named[result.origin[scaled_ops(scale, result.graph, result.origin, project)]] = True
            if names := [_shortened(row.name) for row in kernels if named[row.ops].any()]:
                yield f"'{printable(scale.what)}' matches {listing(names, most=3)}."


def blocks(findings: Findings, buckets: BucketSweep | None) -> list[list[str]]:
    result, project, found = findings.result, findings.result.project, findings.diagnosis
    assert project.recording and found
    steps, step = project.recording.steps, project.settings.step
    shown_steps = steps if step is None else (step,)
    covered = f"step{'s' * (len(shown_steps) > 1)} {listing(map(str, shown_steps), 8)}" if steps else "no step markers"
    shown = "replayed" if project.settings.replay else "as recorded"
    figures = diagnosis_rows(found)
    parallelism, host_rows = findings.parallelism, findings.host_ops
    figures += [("Parallelism", text)] if (text := parallelism_text(parallelism)) else []
    if parallelism.pipeline:
        figures.append(("Stages", "; ".join(map(group_title, parallelism.pipeline.stages))))
        figures += [("Balance", text)] if (text := slow_stage_text(parallelism.pipeline)) else []
    shared_cores = caveats(result, buckets)
    if _is_what_if(result):
        change = result.makespan_us / found.replayed_us - 1 if found.replayed_us else 0.0
        asked, scope = "; ".join(what_ifs(project)) or "other settings", f" ({found.scope})" * bool(found.scope)
        figures.append(("What if", f"{asked}: {TIME.format(result.makespan_us)}, {change:+z.1%} on the replay{scope}"))
        figures += [("", text) for text in (*_matches(result, findings.kernels), *shared_cores)]
    caveat = [f"Drawn from {found.scope}: waiting counts as each bucket's fixed cost, which favors large buckets."]
    caveat = caveat * bool(found.scope) + shared_cores
    return [
        [f"{result.graph.name}: {counted(len(set(found.ranks)), 'rank')}, {covered}, {shown}"],
        aligned(figures, 2),
        aligned(_rank_rows(findings.ranks), 1),
        *([aligned(_group_rows(parallelism), 3)] if parallelism.groups else []),
        aligned(_kernel_rows(findings.kernels), 3),
        *(
            [aligned(_host_rows(host_rows), 2)]
            if sum(row.self_share for row in host_rows) >= NOTABLE_HOST_SHARE
            else []
        ),
        *([aligned(_bucket_rows(buckets), 0), [bucket_advice(buckets), *caveat]] if buckets else []),
    ]


def _rank_rows(ranks: Sequence[Rank]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("Rank", "Compute", "Comm", "Exposed", "Waiting", "Idle")]
    for rank in ranks:
        figures = rank.figures
        times = map(TIME.format, (figures.compute_us, figures.comm_us, figures.exposed_comm_us))
        # Waiting shows only against a peer's trace.
        waiting = "unknown" if len(ranks) == 1 and figures.comm_us else TIME.format(rank.waiting_us)
        rows.append((rank.title, *times, waiting, TIME.format(rank.idle_us)))
    return rows


def _shortened(name: str, most: int = SHOWN_NAME_LENGTH) -> str:
    return printable(name if len(name) <= most else f"{name[: most - 3]}...")


def _group_rows(found: Parallelism) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("Group", "Parallelism", "Mostly", "Count", "Comm", "Waiting", "Exposed")]
    for group in found.groups[:SHOWN_ROWS]:
        comm, waiting, exposed = map(TIME.format, (group.comm_us, group.waiting_us, group.exposed_us))
        words = _shortened(group.name), group.parallelism or "unknown", "".join(group.kinds[:1])
        rows.append((*words, f"{group.count:,}", comm, waiting if len(group.devices) > 1 else "unknown", exposed))
    return rows


def _kernel_rows(table: list[KernelRow]) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("Kernel", "Activity", "Launched by", "Count", "Total", "Mean", "Share")]
    for row in table[:SHOWN_ROWS]:
        words = _shortened(row.name), row.activity.name.lower(), _shortened("".join(row.launched_by[:1]), 28)
        rows.append((*words, f"{row.count:,}", *map(TIME.format, (row.total_us, row.mean_us)), f"{row.share:.1%}"))
    return rows


def _host_rows(table: list[HostRow]) -> list[Sequence[str]]:
    """The largest self times, then the largest annotations and modules, whose time is mostly that of what they hold."""
    outer = (row for row in table[SHOWN_ROWS:] if row.kind in (FrameKind.ANNOTATION, FrameKind.MODULE))
    rows: list[Sequence[str]] = [("Host op on the critical path", "Kind", "Count", "Self", "Self share", "Total share")]
    for row in (*table[:SHOWN_ROWS], *sorted(outer, key=lambda row: -row.share)[: SHOWN_ROWS // 2]):
        figures = (
            f"{row.count:,}" * bool(row.count),
            TIME.format(row.self_us),
            f"{row.self_share:.1%}",
            f"{row.share:.1%}",
        )
        rows.append((_shortened(row.name), row.kind.name.lower(), *figures))
    return rows


def _bucket_rows(buckets: BucketSweep) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("bucket_cap_mb", "All-reduces", "Time", "Exposed")]
    for point in buckets.points:
        times = map(TIME.format, (point.makespan_us, point.exposed_comm_us))
        rows.append((str(point.cap_mb or "unset"), f"{point.all_reduces:,}", *times))
    return rows
