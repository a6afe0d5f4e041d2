"""What is known about a trace and its what-ifs, gathered in one value, and the verdict on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from studio.engine.evaluate import evaluate
from studio.engine.passes.scaling import ACTIVITY_TARGETS
from studio.engine.sim.metrics import busy_time, device_tasks
from studio.engine.trace.diagnosis import Bound, Diagnosis, bound_of, critical_path, diagnose, path_shares
from studio.engine.trace.host_ops import HostRow, host_table
from studio.engine.trace.kernels import KernelRow, kernel_table
from studio.engine.trace.parallelism import Parallelism, Pipeline, parallelism_of
from studio.engine.trace.replay import baseline, has_what_ifs
from studio.formats.native.presets import named_cluster
from studio.formats.traces.groups import group_title
from studio.model.cluster import Cluster
from studio.model.project import Project
from studio.model.result import DeviceFigures, Result
from studio.model.timeline import Activity
from studio.model.units import TIME

NOTABLE_LATENCY_SHARE = 0.005
SLOW_STAGE_RATIO = 1.15
BOUND_TITLES = {
    "host": "host",
    "compute": "compute",
    "communication": "communication",
    "delay": "unexplained delays",
    "latency": "launch latency",
}


@dataclass(frozen=True)
class Rank:
    number: int
    title: str
    figures: DeviceFigures
    waiting_us: float
    idle_us: float


@dataclass(frozen=True, eq=False)
class Findings:
    result: Result
    reference: Result | None
    """The recording, while a replay is shown."""
    replayed_us: float
    """With no what-if."""
    what_if_us: float | None
    diagnosis: Diagnosis | None
    """None for a format that records no times."""
    path_shares: dict[str, float]
    """Of the critical path of the replay that is shown, with its what-ifs, or else of the plain one."""
    bound: Bound
    host_ops: list[HostRow]
    """Both are of that path too."""
    parallelism: Parallelism
    ranks: tuple[Rank, ...]
    kernels: list[KernelRow]
    targets: frozenset[str]
    """The kinds of work that there are to scale."""
    has_buckets: bool

    @classmethod
    def of(cls, result: Result) -> "Findings":
        project = result.project
        if project.recording:
            plain, is_changed = baseline(project), has_what_ifs(project)
        else:
            plain = replace(project, settings=replace(project.settings, scales=()), cluster=plain_cluster(project))
            is_changed = (plain.settings, plain.cluster) != (project.settings, project.cluster)
        replayed = evaluate(plain) if is_changed or project.is_as_recorded else result
        reference = None
        if project.recording and project.settings.replay:
            reference = evaluate(replace(plain, settings=replace(plain.settings, replay=False)))
        activities = replayed.timeline.tasks.activity
        diagnosis = diagnose(project, replayed) if project.recording else None
        shown = replayed if project.is_as_recorded else result
        path = diagnosis.path if diagnosis and shown is replayed else critical_path(shown.timeline)
        return cls(
            result,
            reference,
            replayed.makespan_us,
            result.makespan_us if is_changed and not project.is_as_recorded else None,
            diagnosis,
            path_shares(path),
            bound_of(shown, path),
            host_table(shown, path),
            parallelism_of(result),
            tuple(
                Rank(
                    number, device_title(project, device), result.devices[device], *waiting_and_idle_us(result, device)
                )
                for device, number in enumerate(project.ranks)
            ),
            kernel_table(result),
            frozenset(what for what, activity in ACTIVITY_TARGETS.items() if activity in activities),
            bool(project.recording and project.graph.having("gradients").any()),
        )

    @property
    def straggler(self) -> int | None:
        """Its position among the ranks."""
        found = self.diagnosis
        return found.ranks.index(found.straggler.rank) if found and found.straggler else None


def waiting_and_idle_us(result: Result, device: int) -> tuple[float, float]:
    """A rank's waiting for its peers, which is part of its communication, and the time in which it does nothing."""
    timeline = result.timeline
    tasks = device_tasks(timeline, device)
    waiting, work = (
        tasks[timeline.tasks.activity[tasks] == Activity.WAITING],
        tasks[timeline.tasks.is_device_work[tasks]],
    )
    waiting_us, busy_us = (busy_time(timeline.start[each], timeline.end[each]) for each in (waiting, work))
    return waiting_us, max(result.makespan_us - busy_us, 0.0)


def device_title(project: Project, device: int) -> str:
    """Such as '3' for rank 3; or '0, gpu1' where that rank drives several devices."""
    rank = project.ranks[device]
    return (
        f"{rank}, {project.plan.partitions[device].name.partition('.')[2]}"
        if project.ranks.count(rank) > 1
        else str(rank)
    )


def slow_stage_text(pipeline: Pipeline) -> str:
    """Empty if the stages are balanced."""
    times = pipeline.compute_us
    stage = times.index(max(times))
    others = (sum(times) - times[stage]) / max(len(times) - 1, 1)
    if len(times) < 2 or times[stage] <= SLOW_STAGE_RATIO * others:
        return ""
    return (
        f"Stage {stage} ({group_title(pipeline.stages[stage])}) sets the pace: it computes for "
        f"{TIME.format(times[stage])}, and the others for {TIME.format(others)}."
    )


def with_latency(shares: Mapping[str, float]) -> dict[str, float]:
    """So that the shares of a critical path add up."""
    rest = 1 - sum(shares.values())
    return {**shares, "latency": rest} if any(shares.values()) and rest >= NOTABLE_LATENCY_SHARE else dict(shares)


def trace_verdict(findings: Findings) -> str:
    found = findings.diagnosis
    shares = ", ".join(
        f"{share:.0%} {BOUND_TITLES[name]}"
        for name, share in sorted(with_latency(findings.path_shares).items(), key=lambda each: -each[1])
        if share >= 0.005
    )
    is_what_if = findings.what_if_us is not None
    lead = "With the what-ifs, the" if is_what_if else "The"
    parts = [f"{lead} critical path is {shares}." if shares else "Nothing takes any time."]
    if findings.bound == "host" and findings.host_ops:
        top = findings.host_ops[0]
        parts.append(f"Its largest host op is {top.name[-40:]}, with {top.self_share:.0%}.")
    elif pipeline := findings.parallelism.pipeline:
        bubble = f"The {len(pipeline.stages)} pipeline stages have a bubble of {pipeline.bubble:.0%}."
        parts.append(slow_stage_text(pipeline) or bubble)
    if found and found.lead_in and not is_what_if:
        parts.append(
            f"It begins {TIME.format(found.lead_in.time_us)} in, when rank {found.lead_in.rank} starts the step."
        )
    if found and (late := found.straggler):
        rank = f"{'Without them, rank' if is_what_if else 'Rank'} {late.rank}"
        parts.append(f"{rank} is the straggler: the others wait {TIME.format(late.cost_us)} for it.")
    elif found and len(found.ranks) > 1 and len(parts) == 1:
        parts.append("No rank stands out as a straggler.")
    return " ".join(parts)


def plain_cluster(project: Project) -> Cluster:
    """With the link that the trace was recorded on, or else the one that it gets on opening."""
    if project.recording:
        return baseline(project).cluster
    return replace(project.cluster, link=named_cluster(["rank"]).link)
