"""The `.studio` project: gzipped JSON that needs no other file."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from studio.formats import devices, graph_json, plan_json, recipe_records, trace_records
from studio.formats.documents import Record, check_header, convert, declared_format, encode, parse_json
from studio.formats.files import InputFile, write_file
from studio.model.dtypes import canonical_dtype
from studio.model.errors import InputError, at
from studio.model.graph import Graph
from studio.model.profile import Profile
from studio.model.project import (
    MAX_CONTEXTS,
    MAX_MICROBATCHES,
    BucketRule,
    Optimizer,
    Order,
    Pipeline,
    Project,
    Recompute,
    Settings,
    Times,
)
from studio.model.recipe import Recipe
from studio.model.source import Source

FORMAT = "studio-project"
VERSION = 1


class SettingsRecord(Record, omit_defaults=False):
    precision: str = ""
    microbatches: Annotated[int, Meta(ge=1, le=MAX_MICROBATCHES)] = 1
    contexts: Annotated[int, Meta(ge=1, le=MAX_CONTEXTS)] = 1
    times: Times = "scaled"
    train: bool = False
    data_parallel: Annotated[int, Meta(ge=1, le=2**20)] = 1
    sharded_optimizer: bool = False
    optimizer: Optimizer = "adam"
    pipeline: Pipeline = ""
    recompute: Recompute = ""
    order: Order = "source"
    bucket: Annotated[int, Meta(ge=0)] | None = None
    bucket_rule: BucketRule = "lancet"
    delay_all_to_alls: bool = True
    slowdown: Annotated[float, Meta(ge=1, le=100)] = 1.0
    replay: bool = False
    step: Annotated[int, Meta(ge=0)] | None = None
    scales: tuple[trace_records.ScaleRecord, ...] = ()


class SourceRecord(Record):
    format: str
    name: str
    dims: dict[str, int]
    folder: str
    content: bytes


class ProfileRecord(Record):
    name: str
    coverage: float
    time_us: list[graph_json.Amount | None]
    device: devices.DeviceRecord | None = None
    graph: Any = None
    """Only where it was measured at other dimensions than the project's."""


class ProjectRecord(Record):
    format: str
    version: int
    settings: SettingsRecord
    devices: Any
    plan: Any
    graph: Any
    profile: ProfileRecord | None = None
    source: SourceRecord | None = None
    curves: tuple[recipe_records.SamplesRecord, ...] = ()
    recipe: recipe_records.RecipeRecord | None = None
    recording: trace_records.RecordingRecord | None = None


def sniff(file: InputFile) -> bool:
    return declared_format(file) == FORMAT


def read(file: InputFile, notes: list[str]) -> Project:
    document = parse_json(file.text)
    check_header(document, FORMAT, VERSION)
    record = convert(document, ProjectRecord)
    with at("graph"):
        graph = _graph(record.graph)
    with at("devices"):
        cluster = devices.from_document(record.devices)
    with at("plan"):
        plan = plan_json.from_record(plan_json.read_record(record.plan), graph, cluster)
    with at("profile"):
        profile = _profile(record.profile, graph) if record.profile else None
    stored = record.source
    source = Source(stored.format, stored.name, stored.content, tuple(stored.dims), stored.folder) if stored else None
    curves = tuple(map(recipe_records.samples_from_record, record.curves))
    recipe = recipe_records.recipe_from_record(record.recipe) if record.recipe else Recipe()
    dims = stored.dims if stored else {}
    with at("recording"):
        recording = trace_records.recording_from_record(record.recording, graph) if record.recording else None
    return Project(graph, cluster, plan, _settings(record.settings), profile, source, dims, curves, recipe, recording)


def _settings(record: SettingsRecord) -> Settings:
    values = {name: getattr(record, name) for name in record.__struct_fields__}
    values["precision"] = record.precision and canonical_dtype(record.precision)
    values["scales"] = tuple(map(trace_records.scale_from_record, record.scales))
    return Settings(**values)


def _graph(document: Any) -> Graph:
    record = graph_json.read_record(document)
    return graph_json.from_record(record, record.name, {})


def _profile(record: ProfileRecord, graph: Graph) -> Profile:
    measured = _graph(record.graph) if record.graph else graph
    if len(record.time_us) != len(graph) or measured.names != graph.names:
        raise InputError("its ops are not the graph's.")
    device = devices.device_from_record(record.device) if record.device else None
    return Profile(record.name, measured, np.array(record.time_us, float), record.coverage, device)


def _profile_record(profile: Profile, graph: Graph) -> ProfileRecord:
    return ProfileRecord(
        profile.name,
        profile.coverage,
        [None if math.isnan(time) else time for time in profile.time_us.tolist()],
        devices.device_to_record(profile.device) if profile.device else None,
        None if profile.graph is graph else graph_json.to_record(profile.graph),
    )


def save(project: Project, path: Path) -> None:
    source, settings = project.source, asdict(project.settings)
    settings["scales"] = tuple(map(trace_records.scale_to_record, project.settings.scales))
    record = ProjectRecord(
        FORMAT,
        VERSION,
        SettingsRecord(**settings),
        devices.to_document(project.cluster),
        plan_json.to_record(project.plan, project.graph, project.cluster),
        graph_json.to_record(project.graph),
        _profile_record(project.profile, project.graph) if project.profile else None,
        SourceRecord(source.format, source.name, dict(project.dims), source.folder, source.content) if source else None,
        tuple(map(recipe_records.samples_to_record, project.curves)),
        recipe_records.recipe_to_record(project.recipe) if project.recipe != Recipe() else None,
        trace_records.recording_to_record(project.recording) if project.recording else None,
    )
    write_file(path, encode(record), pack=True)
