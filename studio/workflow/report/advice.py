"""Advice in words: suggested moves, and remarks on an edit or a setting that did less than expected."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from studio.engine.cost.op_times import costs
from studio.engine.optimize.job import Objective
from studio.engine.optimize.search.incumbent import MEASURES, judged_by, measure
from studio.engine.optimize.search.suggestions import Suggestion
from studio.engine.passes.scaling import scaled_ops
from studio.engine.sim.metrics import throughput_with_jitter
from studio.model import kinds
from studio.model.cluster import Cluster
from studio.model.errors import listing
from studio.model.graph import Phase
from studio.model.project import Project
from studio.model.result import Result
from studio.model.settings import FOR_SERVING, PIPELINE_TITLES, Settings
from studio.model.timeline import TimeSource
from studio.model.units import TIME, rounded
from studio.workflow.export.launch import is_language_model

_NOTABLE_LOSS = 0.02
_LEAST_USUAL_BUCKET = 1024


def ignored_speeds(result: Result, previous: Result | None) -> Iterator[str]:
    """Making a device or a link faster must never silently do nothing."""
    if previous is not None:
        yield from _ignored_rates(result, previous)
        yield from _ignored_links(result, previous)


def warnings_of(result: Result) -> list[str]:
    """What a report with no window warns of."""
    return [*result.warnings, *plan_caveats(result), *idle_settings(result), *doubts_about_profile(result)]


def plan_caveats(result: Result) -> Iterator[str]:
    """What the figures do not show: idle devices, other replicas, and schedules that PyTorch runs otherwise."""
    project, replicas = result.project, result.project.settings.data_parallel
    if project.is_trace:
        return
    used = {device for figures in result.placement.partitions for device in figures.devices}
    idle = [device.name for at, device in enumerate(project.cluster.devices) if at not in used and not device.host]
    if idle and (project.settings.on_mesh or not result.graph.is_collective.any()):
        yield f"The plan uses {len(used)} of {len(project.cluster.devices)} devices, and not {listing(idle, most=3)}."
    if replicas > 1 and not project.settings.on_mesh:  # A mesh has its tokens a second, of the whole job.
        yield (
            f"The throughput is that of one replica; all {replicas:,} together do "
            f"{rounded(result.throughput * replicas)} microbatches a second."
        )
    yield from _unusual_training(result)
    yield from _unlike_pytorch(result)


def _unusual_training(result: Result) -> Iterator[str]:
    """A language model's defaults are those of any graph, and nobody trains one that way."""
    project, settings = result.project, result.project.settings
    if not (settings.trains and is_language_model(project)):
        return
    if settings.optimizer == "adam" and not settings.mixed_precision and project.graph.weight_dtype != "float32":
        yield (
            "Gradients and Adam's moments are 16-bit here, with no master weights: 8 bytes a parameter. Most jobs keep "
            "them in float32, and need 18 (--mixed-precision bfloat16)."
        )
    stages = len(result.computing_devices)
    if settings.data_parallel == 1 and settings.microbatches == 1 < stages:
        yield (
            f"The model is cut into {stages} pipeline stages, of which one works at a time. Give --microbatches, "
            "--data-parallel or --tensor-parallel, or let `layouts` (the Layouts panel) choose."
        )


def _unlike_pytorch(result: Result) -> Iterator[str]:
    """The rules are those of `torch.distributed.pipelining`."""
    stages = [devices for devices, _ in groupby(figures.devices for figures in result.placement.partitions)]
    ranks, microbatches, title = (
        len(set(stages)),
        result.project.settings.microbatches,
        PIPELINE_TITLES[result.pipeline],
    )
    rounds = max(microbatches // ranks, 1)
    in_rounds = result.pipeline in ("interleaved", "zero-bubble")
    multiple = f"Use a multiple of {ranks} microbatches."
    if ranks == 1:
        return
    if result.pipeline in ("gpipe", "1f1b") and len(stages) > ranks:
        yield f"PyTorch's {title} takes one stage on each device, and would refuse this plan. Use interleaved 1F1B."
    elif result.pipeline == "1f1b" and microbatches < ranks:
        yield f"PyTorch's {title} would refuse fewer microbatches ({microbatches}) than stages ({ranks})."
    elif in_rounds and microbatches % rounds:
        yield f"PyTorch would refuse {microbatches} microbatches, which do not make {rounds} equal rounds. {multiple}"
    elif result.pipeline == "interleaved" and microbatches % ranks:
        yield (
            f"PyTorch would take the microbatches in rounds of {microbatches // rounds}, not of {ranks} as here, so "
            f"its time and memory will differ. {multiple}"
        )


def doubts_about_profile(result: Result) -> list[str]:
    return [*_cpu_times_on_gpus(result), *_lost_to_jitter(result)]


def _cpu_times_on_gpus(result: Result) -> Iterator[str]:
    project, profile = result.project, result.project.profile
    gpu = next((each for each in result.computing_devices if each.is_gpu), None)
    if gpu and profile and profile.is_of_cpu and not profile.device and project.settings.times != "estimated":
        yield (
            f"These are a CPU's times, not those of {gpu.name}. To scale them, name that CPU under the model's "
            "Measured on, or with --profile-device."
        )


def _lost_to_jitter(result: Result) -> Iterator[str]:
    profile, rate = result.project.profile, throughput_with_jitter(result)
    if profile and rate < (1 - _NOTABLE_LOSS) * result.throughput:
        yield (
            f"Expect a throughput of {rounded(rate)} /s: the profile's runs vary by {profile.jitter:.0%}, "
            "and devices without overlap wait for each other at every request."
        )


def idle_settings(result: Result) -> Iterator[str]:
    """Settings and curves that find nothing to act on in this step."""
    project, graph, settings = result.project, result.graph, result.project.settings
    yield from _idle_what_ifs(result)
    yield from _misspelled_kinds(project)
    has_own_backward = bool((project.graph.phases != Phase.FORWARD).any())
    added = np.count_nonzero(graph.is_collective & graph.having("derived_from"))
    if settings.data_parallel > 1 and not added and not settings.serve:
        yield "Data parallelism added nothing: the graph has no weight gradient that is not already reduced."
    elif settings.train and has_own_backward and not added:
        yield "No backward pass was derived, since the graph gives its own phases."
    if not settings.serve and (
        given := [name for name in FOR_SERVING if getattr(settings, name) != getattr(Settings, name)]
    ):
        yield f"Without --serve, nothing is changed by {listing('--' + name.replace('_', '-') for name in given)}."
    if settings.sharded_optimizer and (settings.data_parallel == 1 or has_own_backward):
        yield "The optimizer is not sharded: that takes a forward graph and two or more data-parallel replicas."
    if settings.bucket and project.is_trace and not project.graph.having("gradients").any():
        yield "The bucket size changes nothing, since the trace shows no DDP all-reduce of known size."
    elif settings.bucket and not graph.kinds.among(["AllReduce", "ReduceScatter"]).any():
        yield "The bucket size changes nothing, since there are no gradient reductions."
    elif settings.bucket and settings.bucket < _LEAST_USUAL_BUCKET:
        yield f"The bucket size is in bytes. For bucket_cap_mb={settings.bucket}, give {settings.bucket}MiB."
    elif not settings.bucket and settings.bucket_rule != "lancet":
        yield "The bucket rule changes nothing without a bucket size."
    for kind in dict.fromkeys(samples.kind for samples in project.curves):
        if not graph.kinds.among([kind]).any():
            yield f"The curve for {kind} changes nothing, since the step has no {kind}."
        elif project.recording:
            yield f"The curve for {kind} changes nothing, since a trace keeps its recorded times."


def _misspelled_kinds(project: Project) -> Iterator[str]:
    """A device's lists serve many models, so a kind that this one lacks is suspect only if it is near one it has."""
    present = frozenset(project.graph.kinds.names)
    owners: dict[tuple[str, frozenset[str]], str] = {}
    for device in project.cluster.devices:
        owners.setdefault(("supported", device.supported), device.name)
        owners.setdefault(("unsupported", device.unsupported), device.name)
    for (key, listed), name in owners.items():
        for kind in sorted(listed - present):
            # Two known kinds differ, however alike they look. Glow's SoftMax is listed along with Softmax.
            meant = kinds.meant_by(kind, present - kinds.KNOWN if kind in kinds.KNOWN else present)
            if meant and meant not in listed:
                yield f"{name} lists '{kind}' as {key}, but no op is of that kind. Did you mean '{meant}'?"


def _idle_what_ifs(result: Result) -> Iterator[str]:
    project, settings = result.project, result.project.settings
    if project.recording is None and settings.step is not None:
        yield "The step changes nothing, since only a profiler trace has steps."
    if project.recording is None and settings.replay and project.graph.tensors.names:
        yield "Replaying changes nothing, since only a profiler trace has a recording; all else is always simulated."
    if project.recording and not all(device.name.startswith("rank") for device in project.cluster.devices):
        yield "A trace's kernels keep their times on any device, so only the links count; scale compute for the rest."
    if project.is_as_recorded and (settings.scales or settings.bucket):
        yield "The trace is shown as recorded; what-ifs apply only to its replay."
    for scale in settings.scales:
        if project.is_trace and scale.rank is not None and scale.rank not in project.ranks:
            yield f"Scaling '{scale.what}' changes nothing, since the trace has no rank {scale.rank}."
        elif not scaled_ops(scale, result.graph, result.origin, project).any() and not (
            scale.what == "comm" and result.timeline.tasks.communicates.any()
        ):
            yield f"Scaling '{scale.what}' changes nothing, since it names no op."


def _ignored_links(result: Result, previous: Result) -> Iterator[str]:
    def links(cluster: Cluster) -> tuple[object, ...]:
        return cluster.link, cluster.network, cluster.overrides

    tasks = result.timeline.tasks
    is_edit = result.project.graph is previous.project.graph
    if not is_edit or links(result.project.cluster) == links(previous.project.cluster):
        return
    if not np.array_equal(tasks.duration, previous.timeline.tasks.duration):
        return
    graph, curves = result.graph, costs(result.project.graph, result.project).comm.curves
    measured = [kind for kind in curves if graph.kinds.among([kind]).any()]
    if measured:
        yield f"No time changed: the times of {listing(measured)} come from measurements or a curve, not from the link."
    elif (result.op_time_source[graph.is_collective] <= TimeSource.STATED).any():
        yield "No time changed: the collectives' times are given, and they hold on any link."
    elif graph.is_collective.any() or (tasks.tensor >= 0).any():
        yield "No time changed: that link does not bound any transfer or collective."
    else:
        yield "No time changed, since nothing is sent between devices."


def _ignored_rates(result: Result, previous: Result) -> Iterator[str]:
    old = {device.id: device.speed for device in previous.project.cluster.devices}
    devices = result.project.cluster.devices
    changed = [position for position, device in enumerate(devices) if old.get(device.id, device.speed) != device.speed]
    if not changed:
        return
    profile, old_profile = result.project.profile, previous.project.profile
    if profile and profile.device and old_profile and not old_profile.device:
        yield f"The profile is now tied to {profile.device.name} as it was, so that its times follow a device's speed."
    if not np.array_equal(result.op_time_us, previous.op_time_us):
        return
    tasks = result.timeline.tasks
    sources = tasks.time_source[np.isin(tasks.device, changed) & (tasks.tensor < 0) & (tasks.duration > 0)]
    name = devices[changed[0]].name
    if not len(sources):
        yield f"No time changed, since nothing runs on {name}."
    elif result.project.settings.times == "measured" and (sources == TimeSource.MEASURED).any():
        yield "No time changed: measured times are used as they are. Set Op times to Scaled to follow a device's speed."
    elif profile and profile.is_of_cpu and not profile.device and (sources == TimeSource.MEASURED).any():
        yield f"No time changed: the times are a CPU's, and hold on {name} until Measured on names that CPU."
    elif (sources == TimeSource.STATED).any():
        yield "No time changed: the graph states its op times, and they hold at any speed."
    else:
        yield f"No time changed: that rate does not bound any op on {name}."


def suggestions_text(result: Result, suggestions: Sequence[Suggestion], objective: Objective) -> str:
    now = measure(result, objective)
    current = f"the {MEASURES[judged_by(result.project, objective)]} of {TIME.format(now)}"
    if not suggestions:
        return f"No single move was found that shortens {current}. --strategy search tries many at once."
    rows = (f"  {-each.gain:6.1%}  {TIME.format(now * (1 - each.gain)):>8}  {each.title}" for each in suggestions)
    return "\n".join((f"Moves that would shorten {current}, each by itself:", *rows))


def suggestions_json(result: Result, suggestions: Sequence[Suggestion]) -> list[dict[str, object]]:
    """`device` is a position in the cluster's list, as in the report."""
    graph = result.project.graph
    return [
        {
            "title": each.title,
            "ops": [graph.names[op] for op in each.ops.tolist()],
            "device": each.device,
            "gain": each.gain,
        }
        for each in suggestions
    ]
