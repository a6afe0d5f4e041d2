"""A scenario as a project file holds it. The state that is on screen is stored as one too."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from studio.formats import devices, plan_json, recipe_records, trace_records
from studio.formats.documents import Record
from studio.model.arrays import Ragged, ints
from studio.model.cluster import Cluster
from studio.model.dtypes import canonical_dtype
from studio.model.errors import InputError, at, counted
from studio.model.graph import Graph
from studio.model.plan import Plan
from studio.model.profile import Profile
from studio.model.project import (
    MAX_CONTEXTS,
    MAX_MICROBATCHES,
    BucketRule,
    Optimizer,
    Order,
    Pipeline,
    Recompute,
    Settings,
    Times,
)
from studio.model.recipe import Recipe
from studio.model.scenario import Scenario

Position = Annotated[int, Meta(ge=0, lt=2**31)]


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
    bucket: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    bucket_rule: BucketRule = "lancet"
    delay_all_to_alls: bool = True
    slowdown: Annotated[float, Meta(ge=1, le=100)] = 1.0
    replay: bool = False
    step: Annotated[int, Meta(ge=0, le=2**62)] | None = None
    scales: tuple[trace_records.ScaleRecord, ...] = ()


class PlanRecord(Record):
    """Ops go by their position in the graph, so that no scenario repeats their names."""

    partitions: Annotated[list[plan_json.PartitionRecord], Meta(min_length=1)]
    assignment: list[Position]
    pinned: tuple[Position, ...] = ()


class ScenarioRecord(Record):
    settings: SettingsRecord
    devices: Any
    plan: PlanRecord
    dims: dict[str, Annotated[int, Meta(ge=1, lt=2**31)]] | None = None
    profile: Position | None = None
    """Among the project's profiles."""
    curves: tuple[recipe_records.SamplesRecord, ...] = ()
    recipe: recipe_records.RecipeRecord | None = None


def to_record(scenario: Scenario, graph: Graph, profiles: Sequence[Profile]) -> ScenarioRecord:
    settings = asdict(scenario.settings)
    settings["scales"] = tuple(map(trace_records.scale_to_record, scenario.settings.scales))
    return ScenarioRecord(
        SettingsRecord(**settings),
        devices.to_document(scenario.cluster),
        _plan_record(scenario.plan, graph, scenario.cluster),
        dict(scenario.dims) or None,
        profiles.index(scenario.profile) if scenario.profile else None,
        tuple(map(recipe_records.samples_to_record, scenario.curves)),
        recipe_records.recipe_to_record(scenario.recipe) if scenario.recipe != Recipe() else None,
    )


def from_record(record: ScenarioRecord, graph: Graph, profiles: Sequence[Profile]) -> Scenario:
    with at("devices"):
        cluster = devices.from_document(record.devices)
    with at("plan"):
        plan = _plan(record.plan, graph, cluster)
    with at("settings"):
        settings = _settings(record.settings)
    if record.profile is not None and record.profile >= len(profiles):
        raise InputError(f"there is no profile {record.profile}: the project has {len(profiles)}, numbered from 0.")
    return Scenario(
        cluster,
        plan,
        settings,
        None if record.profile is None else profiles[record.profile],
        record.dims or {},
        tuple(map(recipe_records.samples_from_record, record.curves)),
        recipe_records.recipe_from_record(record.recipe) if record.recipe else Recipe(),
    )


def _settings(record: SettingsRecord) -> Settings:
    values = {name: getattr(record, name) for name in record.__struct_fields__}
    values["precision"] = record.precision and canonical_dtype(record.precision)
    values["scales"] = tuple(map(trace_records.scale_from_record, record.scales))
    return Settings(**values)


def _plan_record(plan: Plan, graph: Graph, cluster: Cluster) -> PlanRecord:
    partitions = [replace(entry, ops=()) for entry in plan_json.to_record(plan, graph, cluster).partitions]
    assignment = np.where(graph.constant, 0, plan.assignment)
    return PlanRecord(partitions, assignment.tolist(), tuple(np.flatnonzero(plan.pinned).tolist()))


def _plan(record: PlanRecord, graph: Graph, cluster: Cluster) -> Plan:
    """By way of the plan file's record, which has the checks."""
    count = len(record.partitions)
    if len(record.assignment) != len(graph) or max(record.pinned, default=-1) >= len(graph):
        raise InputError("its ops are not the graph's.")
    if max(record.assignment, default=0) >= count:
        raise InputError(f"an op is in partition {max(record.assignment)}, of {counted(count, 'partition')}.")
    if any(entry.ops for entry in record.partitions):
        raise InputError("in a project, 'assignment' says where the ops are, and a partition lists none.")
    members = Ragged.from_pairs(ints(record.assignment), np.arange(len(graph)), count)
    partitions = [
        replace(entry, ops=tuple(graph.names[op] for op in members[position].tolist()))
        for position, entry in enumerate(record.partitions)
    ]
    pinned = tuple(graph.names[op] for op in record.pinned)
    named = plan_json.PlanRecord(plan_json.FORMAT, plan_json.VERSION, partitions, pinned)
    return plan_json.from_record(named, graph, cluster)
