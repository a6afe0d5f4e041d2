"""From files and options to a project: `gather` reads them, and `assemble` puts them together."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from studio.engine.edit.devices import NodeOptions, with_nodes
from studio.engine.optimize.job import PartitionOptions
from studio.engine.optimize.strategies import DEFAULT_STRATEGY, partition
from studio.engine.sim.recorded import in_step
from studio.formats.io.files import read_file
from studio.formats.io.json import parse_json
from studio.formats.models import hf_config
from studio.formats.native import plan as plan_json
from studio.formats.native.bundle import Bundle
from studio.formats.native.presets import preset_cluster, preset_device
from studio.formats.profiles.nccl.runs import kind_named
from studio.formats.readers import Loaded, Measurements, Purpose, is_pytorch_trace, load, load_ranks, rank_reader
from studio.model.cluster import Cluster
from studio.model.errors import InputError, at, counted, listing
from studio.model.plan import Plan
from studio.model.progress import UNWATCHED, Progress
from studio.model.project import Project, Source
from studio.model.recipe import OverlapOptions
from studio.model.result import Problem
from studio.workflow.open.anchor import anchored
from studio.workflow.open.bundles import check_room, default_cluster, fitted, ranks_on, settings_for, with_room
from studio.workflow.open.dimensions import build_graph, check_dims, spell_dims, with_dims
from studio.workflow.open.measurements import Curve, attach_curves, attach_profiles, curves_of
from studio.workflow.open.mesh import note_unused_gpus, with_stages, with_usual_schedule
from studio.workflow.open.profiled import on_profiled_cpu
from studio.workflow.open.scenarios import switched
from studio.workloads import templates


@dataclass(frozen=True)
class Request:
    files: Sequence[str] = ()
    """Any mix of one model, template or project, profiles, curves, a device file and a plan."""
    devices: str | None = None
    profiles: Sequence[str] = ()
    profile_device: str | None = None
    plan: str | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    strategy: str | None = None
    options: PartitionOptions = field(default_factory=PartitionOptions)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `Settings` to change."""
    curves: Sequence[tuple[str, str]] = ()
    """Each a collective, as in `CURVE_KINDS`, and a file."""
    overlap: OverlapOptions | None = None
    """None leaves a saved recipe as it is."""
    scenario: str | None = None
    """One of the project's, to which the rest is then applied."""
    on_profiled_hardware: bool = False
    """A model that comes with a CPU's profile, and with no devices or plan, opens on that CPU."""
    nodes: NodeOptions = field(default_factory=NodeOptions)


@dataclass(frozen=True)
class Gathered:
    request: Request
    model: Loaded | None
    cluster: Cluster | None
    profiles: Sequence[Loaded]
    plan: Loaded | None
    notes: Sequence[str]
    curves: Sequence[Curve] = ()

    @property
    def bundle(self) -> Bundle | None:
        """A model that is not a project, with whatever its file brings along."""
        content = self.model.content if self.model else None
        return Bundle(content) if isinstance(content, Source) else content if isinstance(content, Bundle) else None

    @property
    def source(self) -> Source | None:
        return self.bundle.source if self.bundle else None

    def measured_dims(self) -> dict[str, int]:
        source = self.source
        found = (cast(Measurements, file.content).measured_dims(source) for file in self.profiles) if source else ()
        return {name: value for dims in found for name, value in dims.items()}

    def open_dims(self) -> list[str]:
        """Symbolic dimensions that neither the request nor a profile gives a value."""
        known = self.measured_dims() | dict(self.request.dims)
        return [name for name in self.source.dims if name not in known] if self.source else []


@dataclass(frozen=True)
class Opened:
    project: Project
    notes: Sequence[str] = ()
    failure: Problem | None = None
    """Why the strategy found no valid plan."""


def gather(request: Request, progress: Progress = UNWATCHED, model: Loaded | None = None) -> Gathered:
    """Raises `Cancelled` if `progress` is cancelled while a trace, a graph or a project is read.

    `model` is one that comes from no file.
    """
    notes: list[str] = []
    ranks = [name for name in request.files if rank_reader(Path(name))]
    wanted: list[tuple[str, Purpose | None]] = [(name, None) for name in request.files if name not in ranks]
    wanted += [(name, "profile") for name in request.profiles]
    wanted += [(request.plan, "plan")] if request.plan else []
    cluster = None
    if request.devices and os.path.exists(request.devices):  # noqa: PTH110 (Path raises on a long name)
        wanted.append((request.devices, "devices"))
    elif request.devices:
        with at(request.devices):
            cluster = preset_cluster(request.devices)
    files = [_load(name, notes, purpose, progress) for name, purpose in wanted]
    files += [model] if model else []
    if any(file.purpose == "model" for file in files) and all(is_pytorch_trace(Path(name)) for name in ranks):
        files += [load(Path(name), notes, "profile", progress) for name in ranks]
    elif ranks:
        files.append(load_ranks([Path(name) for name in ranks], notes, progress))

    def only(purpose: Purpose) -> Loaded | None:
        found = [file for file in files if file.purpose == purpose]
        if len(found) > 1:
            raise InputError(f"{listing(str(file.path) for file in found)}: give one {purpose} file at a time.")
        return found[0] if found else None

    if cluster is None and (device_file := only("devices")):
        cluster = cast(Cluster, device_file.content)
    profiles = [file for file in files if file.purpose == "profile"]
    model = only("model")
    if model and isinstance(model.content, Bundle):
        request = replace(request, dims={**model.content.dims, **request.dims})
    curves = [curve for file in files if file.purpose == "curve" for curve in curves_of(file, None, notes)]
    for collective, name in request.curves:
        curves += curves_of(load(Path(name), notes, "curve", progress), kind_named(collective), notes)
    return Gathered(request, model, cluster, profiles, only("plan"), notes, curves)


def _load(name: str, notes: list[str], purpose: Purpose | None, progress: Progress) -> Loaded:
    if purpose is None and templates.is_template(name):
        with at(name):
            return Loaded(Path(name), "model", templates.read(name))
    if purpose is None and name.startswith(hf_config.HUB_PREFIX):
        with at(name):
            repository = name.removeprefix(hf_config.HUB_PREFIX)
            document = parse_json(read_file(hf_config.download(repository)).text)
            return Loaded(Path(name), "model", hf_config.bundle_of(repository.rpartition("/")[2], document, notes))
    return load(Path(name), notes, purpose, progress)


def assemble(gathered: Gathered, current: Project | None = None) -> Opened:
    """Without a model among the files, they are applied to `current`. A new model takes over its devices,
    unless it brings its own.
    """
    opened, options = _planned(gathered, current), gathered.request.overlap
    project, notes = opened.project, list(opened.notes)
    if options is not None:
        from studio.engine.optimize.overlap.optimize import optimize

        project = optimize(project, options, notes)
    if "measured_step" in gathered.request.settings:
        project = anchored(project, notes)
    return Opened(project, notes, opened.failure)


def _planned(gathered: Gathered, current: Project | None) -> Opened:
    notes: list[str] = []
    project, strategy = prepare(gathered, current, notes)
    if strategy is None:
        return Opened(project, notes)
    with at(gathered.model.path if gathered.model else project.graph.name):
        outcome = partition(project, strategy, gathered.request.options)
    return Opened(outcome.project, [*notes, *outcome.notes], outcome.failure)


def is_one_rank(project: Project) -> bool:
    """Whether it stands for one of many ranks alike, and so stays whole unless a strategy is asked for."""
    return bool(project.graph.is_collective.any()) or project.settings.data_parallel > 1


def prepare(gathered: Gathered, current: Project | None, notes: list[str]) -> tuple[Project, str | None]:
    """The project before any optimizer has run, and the strategy that is to partition it, if any."""
    request = gathered.request
    notes += gathered.notes
    strategy = request.strategy
    has_plan = bool(gathered.plan or (gathered.bundle and (gathered.bundle.plan or gathered.bundle.ranks)))
    if gathered.bundle and request.scenario is not None:
        raise InputError("--scenario: only a .studio project has scenarios; store one with --save-scenario.")
    keeps_its_layout = False
    if gathered.bundle:
        project = _new_project(gathered, gathered.bundle, current, notes)
        strategy = strategy or (None if has_plan or is_one_rank(project) else DEFAULT_STRATEGY)
    else:
        stored = cast(Project, gathered.model.content) if gathered.model else current
        if stored is None:
            raise InputError(
                f"{listing([*request.files, *(name for _, name in request.curves)])}: "
                "no model among the files; give an ONNX file, a graph or a project."
            )
        stored = stored if request.scenario is None else switched(stored, request.scenario)
        project = with_dims(stored, request.dims, notes)
        project = replace(project, settings=replace(project.settings, **request.settings))
        keeps_its_layout = not request.options.stages and _takes_the_same_gpus(project, stored, gathered.cluster)
        if cluster := gathered.cluster:
            if keeps_its_layout:
                bare = replace(project, cluster=cluster, plan=Plan.whole(len(project.graph), cluster.devices[0].id))
                cluster = with_stages(bare, len(stored.cluster.devices), []).cluster
            project = _on_cluster(project, cluster)
            if project.plan is not stored.plan and not (strategy or gathered.plan):
                notes.append(
                    "the plan used devices that the new cluster lacks, so its partitions were given new ones, by "
                    "memory alone. Partition again to balance them."
                )
    if request.settings.get("train") is False and project.settings.trains:
        notes.append("--no-train had no effect, since data parallelism implies training; give --data-parallel 1 too.")
    project = with_nodes(project, request.nodes, notes)
    if project.recording or (gathered.bundle and gathered.bundle.ranks):
        with at(gathered.model.path if gathered.model else project.graph.name):
            project = _as_trace(project, gathered)
    if not project.is_trace:
        listed = project.cluster
        if keeps_its_layout:
            note_unused_gpus(listed, project.settings.mesh, notes)
        else:
            project = with_stages(project, request.options.stages, notes)
        if "pipeline" not in request.settings:
            project = replace(project, settings=with_usual_schedule(project.settings, request.options.virtual_stages))
        lost_its_plan = len(project.cluster.devices) != len(listed.devices) and not gathered.plan
        if lost_its_plan and not (gathered.bundle or request.options.stages or request.strategy):
            notes.append(f"the plan was made anew, for {counted(len(project.cluster.devices), 'stage')}; see --stages.")
        if lost_its_plan or (project.settings.on_mesh and gathered.bundle and not has_plan):
            strategy = strategy or DEFAULT_STRATEGY
    if gathered.profiles:
        project = attach_profiles(project, gathered.profiles, notes)
        is_new = gathered.bundle and not (gathered.cluster or gathered.bundle.cluster or has_plan)
        is_unsplit = request.options == PartitionOptions() and not project.settings.on_mesh
        if request.on_profiled_hardware and is_new and is_unsplit and project.profile and project.profile.is_of_cpu:
            project = on_profiled_cpu(project, project.profile)
    if gathered.curves:
        project = attach_curves(project, gathered.curves, notes)
    if request.profile_device:
        project = _tie_profile(project, request.profile_device)
    if gathered.plan:
        with at(gathered.plan.path):
            record = cast(plan_json.PlanRecord, gathered.plan.content)
            project = replace(project, plan=plan_json.from_record(record, project.graph, project.cluster))
    if strategy is None and request.options != PartitionOptions() and not has_plan:
        strategy = DEFAULT_STRATEGY
    if strategy is None or (strategy == "glow" and has_plan):  # Glow's dispatch looks for a given plan first.
        if (
            replace(request.options, stages=None if project.settings.on_mesh else request.options.stages)
            != PartitionOptions()
        ):
            notes.append("the given plan was kept, so the partitioning options had no effect.")
        return project, None
    return project, strategy


def _as_trace(project: Project, gathered: Gathered) -> Project:
    """Refuse what makes no sense for a trace, and replay it if a what-if is asked."""
    request, settings = gathered.request, project.settings
    if request.strategy or gathered.plan or request.options != PartitionOptions():
        raise InputError("a trace keeps its ranks, so it takes no plan and no partitioning options.")
    if settings.trains or settings.microbatches > 1:
        raise InputError("a trace is whole steps; leave out --train, --data-parallel and --microbatches.")
    if request.overlap and (request.overlap.overlap != "none" or request.overlap.fuses):
        raise InputError("a trace has no tensors to chunk or fuse; try --bucket in place of --overlap.")
    if gathered.cluster:
        check_room(len(project.ranks), gathered.cluster)
    if project.recording is None:
        return project
    in_step(project.recording, settings.step)
    asks_what_if = (
        gathered.cluster
        or request.nodes != NodeOptions()
        or request.settings.get("scales")
        or request.settings.get("bucket")
    )
    if asks_what_if and "replay" not in request.settings:
        return replace(project, settings=replace(settings, replay=True))
    return project


def _new_project(gathered: Gathered, bundle: Bundle, current: Project | None, notes: list[str]) -> Project:
    source, given = bundle.source, gathered.request.dims
    place = gathered.model.path if gathered.model else source.name
    check_dims(source, given)
    measured = {name: value for name, value in gathered.measured_dims().items() if name not in given}
    assumed = dict.fromkeys(gathered.open_dims(), 1)
    if measured:
        notes.append(f"took {spell_dims(measured)} from the profile.")
    if assumed:
        notes.append(f"assumed {spell_dims(assumed)}; set a dimension with --dim NAME=N.")
    dims = {name: (measured | assumed | dict(given))[name] for name in source.dims}
    with at(place):
        graph = bundle.graph or build_graph(source, dims, notes)
    cluster = gathered.cluster or bundle.cluster or (current.cluster if current else default_cluster(bundle.plan))
    plan = Plan.whole(len(graph), cluster.devices[0].id)
    if bundle.ranks:
        cluster = cluster if gathered.cluster or bundle.cluster else with_room(cluster, len(bundle.ranks.partitions))
        with at(place):
            plan = ranks_on(bundle.ranks, cluster)
    if bundle.plan and not gathered.plan:
        with at(place):
            plan = plan_json.from_record(fitted(bundle.plan, cluster, notes), graph, cluster)
    kept = source if source.dims or source.format in ("onnx", "pt2") else None  # Otherwise the graph says it all.
    settings = settings_for(bundle, gathered.request.settings, notes)
    return Project(graph, cluster, plan, settings, source=kept, dims=dims, recording=bundle.recording)


def _takes_the_same_gpus(project: Project, stored: Project, cluster: Cluster | None) -> bool:
    """If so, a mesh keeps its stages and its plan, however they came about."""
    if not (project.settings.on_mesh and stored.settings.on_mesh):
        return False
    new, old = project.settings.mesh, stored.settings.mesh
    new.check()
    is_as_large = cluster is None or cluster.gpus == stored.cluster.gpus
    return is_as_large and (new.tensor, new.context, new.data) == (old.tensor, old.context, old.data)


def _on_cluster(project: Project, cluster: Cluster) -> Project:
    """Partitions keep their positions in the list of devices; if one is gone, all are assigned anew."""
    old, plan = project.cluster, project.plan
    positions = [[old.position[device] for device in partition.devices] for partition in plan.partitions]
    if any(position >= len(cluster.devices) for held in positions for position in held):
        plan = replace(plan, partitions=tuple(replace(part, devices=(), backend="") for part in plan.partitions))
        return replace(project, cluster=cluster, plan=plan)
    # The new devices take over the old IDs, so that the plan itself stays as it is.
    ids = [device.id for device in old.devices]
    ids += np.arange(max(ids) + 1, max(ids) + 1 + len(cluster.devices)).tolist()
    renumbered = replace(
        cluster,
        devices=tuple(replace(device, id=ids[device.id]) for device in cluster.devices),
        overrides=tuple((ids[one], ids[other], link) for one, other, link in cluster.overrides),
    )
    return replace(project, cluster=renumbered)


def _tie_profile(project: Project, name: str) -> Project:
    with at(f"--profile-device {name}"):
        if project.profile is None:
            raise InputError("there is no profile to tie; give one with --profile.")
        device = next((device for device in project.cluster.devices if device.name == name), None)
        device = device or replace(preset_device(name), name=name)
    return replace(project, profile=replace(project.profile, device=device))
