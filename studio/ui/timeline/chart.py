"""A result as rows of bars. This runs on the worker, so that painting only has to look things up."""

from dataclasses import dataclass

import numpy as np

from studio.engine.dataflow import once_per_step
from studio.engine.outline import layer_labels, layers
from studio.model import kinds
from studio.model.arrays import Flags, Ints
from studio.model.graph import Phase
from studio.model.result import Result
from studio.model.timeline import COMPUTE, Activity
from studio.ui.selection import Selection
from studio.ui.steps import is_trace, rank_count
from studio.ui.text import tails
from studio.ui.timeline.colors import NEUTRAL_COLOR, TRANSFER_COLOR, Coloring, task_colors, usual_coloring
from studio.ui.timeline.exposure import Exposure
from studio.ui.timeline.memory import MemoryTrack, memory_tracks
from studio.ui.timeline.rows import Row as Row
from studio.ui.timeline.rows import RowKind as RowKind
from studio.ui.timeline.trace_rows import rank_rows
from studio.ui.trace.findings import Findings

_PASS_LETTERS = "FBW"
_VAGUE_KINDS = (kinds.KERNEL, kinds.HOST)


@dataclass(frozen=True, eq=False)
class Chart:
    result: Result
    coloring: Coloring
    devices: dict[int, tuple[Row, ...]]
    """By position in the cluster. The idle devices beside one rank of many are left out."""
    exposed: dict[int, Exposure]
    colors: frozenset[int]
    """Those that tasks have."""
    ranks: int
    """How many ranks alike this stands for, or 0."""
    memory: dict[int, MemoryTrack]
    trace: Findings | None = None

    @property
    def end_us(self) -> float:
        """Of all that is drawn."""
        beside = self.trace.reference if self.trace else None
        return max(self.result.timeline.makespan, beside.timeline.makespan if beside else 0.0)

    def result_of(self, row: Row) -> Result:
        return self.trace.reference if row.is_reference and self.trace and self.trace.reference else self.result

    def source_ops(self, tasks: Ints) -> Ints:
        return self.result.origin[self.result.timeline.tasks.op[tasks]]

    def lane_of(self, task: int) -> tuple[int, str]:
        """Its device, and the name of its stream there."""
        tasks = self.result.timeline.tasks
        device, slot = divmod(int(tasks.stream[task]), len(tasks.slots))
        return device, tasks.slots[slot]

    def partition_at(self, row: Row, bar: int) -> int:
        return int(self.result.placement.partition_of[self.result.timeline.tasks.op[row.first[bar]]])

    def labels(self, row: Row, bar: int) -> tuple[str, ...]:
        """From the fullest to the shortest."""
        result, task = self.result_of(row), int(row.first[bar])
        if row.kind is RowKind.PARTITIONS:
            name = result.project.plan.partitions[self.partition_at(row, bar)].name
            if _shows_passes(result):
                which, turn = _passes(result, row.first[bar : bar + 1])[0], result.timeline.tasks.microbatch[task]
                if which == Phase.UPDATE:
                    return f"{name} update", "update", "U"
                return f"{name} {_PASS_LETTERS[which]}{turn}", f"{_PASS_LETTERS[which]}{turn}", str(turn)
            request = f"#{result.timeline.tasks.microbatch[task]}"
            return (f"{name} {request}", request) if result.project.settings.microbatches > 1 else (name,)
        if row.kind is RowKind.LAYERS:
            graph = result.project.graph
            return tails(layer_labels(graph)[layers(graph).codes[self.source_ops(row.first[bar])]])
        name, kind = result.task_name(task), result.task_kind(task)
        if self.trace:
            is_waiting = result.timeline.tasks.activity[task] == Activity.WAITING
            return ("waiting for peers", "waiting") if is_waiting else (name,) if kind in _VAGUE_KINDS else (name, kind)
        if "chunk_of" in result.graph.attributes.get(int(result.timeline.tasks.op[task]), {}) and "#" in name:
            number = name[name.rindex("#") :]
            return name, f"{kind} {number}", number
        return name, kind

    def selection_at(self, row: Row, bar: int) -> Selection:
        if row.is_reference:
            return Selection(Selection.of_task(self.result_of(row), int(row.first[bar])).ops)
        partition, task = self.partition_at(row, bar), int(row.first[bar])
        if row.kind is RowKind.PARTITIONS:
            return Selection.of_partition(self.result, partition)
        op = self.source_ops(row.first[bar : bar + 1])
        if row.kind is RowKind.LAYERS:
            layer_of, members = layers(self.result.project.graph).codes, self.result.members[partition]
            return Selection(members[layer_of[members] == layer_of[op]])
        return Selection.of_task(self.result, task)

    def selection_within(self, devices: list[int], start_us: float, end_us: float) -> Selection:
        """The ops that run on these devices in this time, those that take no time included."""
        timeline, tasks = self.result.timeline, self.result.timeline.tasks
        within = np.isin(tasks.device, devices) & (timeline.end >= start_us) & (timeline.start <= end_us)
        return Selection(np.unique(self.source_ops(np.flatnonzero(within & (tasks.activity != Activity.TRANSFER)))))

    def selection_in_rows(self, rows: list[Row], start_us: float, end_us: float) -> Selection:
        marks = np.zeros(len(self.result.project.graph), bool)
        for row in rows:
            result, tasks = self.result_of(row), row.first[(row.end >= start_us) & (row.start <= end_us)]
            marks[result.origin[result.timeline.tasks.op[tasks]]] = True
        return Selection(np.flatnonzero(marks))

    def marked(self, row: Row, bars: Ints, marks: Flags) -> Flags:
        result = self.result_of(row)
        ops, last_ops = result.timeline.tasks.op[row.first[bars]], result.timeline.tasks.op[row.last[bars]]
        ends = marks[result.origin[ops]] & marks[result.origin[last_ops]]
        if row.kind is RowKind.COMMUNICATION:
            for at in np.flatnonzero(result.graph.having("fused")[ops]).tolist():
                ends[at] = marks[result.source_ops(int(ops[at]))].any()
        return ends & np.not_equal(row.color[bars], TRANSFER_COLOR)


def build_chart(result: Result, coloring: Coloring | None = None) -> Chart:
    if is_trace(result.project):
        return _trace_chart(result)
    coloring, ranks = coloring or usual_coloring(result), rank_count(result)
    shown = sorted(result.placement.partitions[0].devices) if ranks else range(len(result.devices))
    devices = {device: _device_rows(result, device, coloring) for device in shown}
    exposed = {device: Exposure.of(result.timeline, device) for device in shown}
    return Chart(result, coloring, devices, exposed, _colors_in(devices), ranks, memory_tracks(result, list(shown)))


def _trace_chart(result: Result) -> Chart:
    findings = Findings.of(result)
    devices = {device: rank_rows(result, findings.reference, device) for device in range(len(findings.ranks))}
    exposed = {device: Exposure.of(result.timeline, device) for device in devices}
    return Chart(result, "activity", devices, exposed, _colors_in(devices), 0, {}, findings)


def _colors_in(devices: dict[int, tuple[Row, ...]]) -> frozenset[int]:
    return frozenset().union(*(row.colors for rows in devices.values() for row in rows))


def _shows_passes(result: Result) -> bool:
    return result.is_training and result.project.settings.microbatches > 1


def _passes(result: Result, lane: Ints) -> Ints:
    """As phases. Weight gradients are a pass of their own only where the schedule puts them off."""
    ops = result.timeline.tasks.op[lane]
    last = Phase.WEIGHT_GRAD if result.pipeline == "zero-bubble" else Phase.BACKWARD
    return np.where(once_per_step(result.graph)[ops], Phase.UPDATE, np.minimum(result.graph.phases[ops], last))


def _device_rows(result: Result, device: int, coloring: Coloring) -> tuple[Row, ...]:
    timeline, tasks = result.timeline, result.timeline.tasks
    lanes = [timeline.lanes[device * len(tasks.slots) + slot] for slot in range(len(tasks.slots))]
    lasting = [lane[tasks.duration[lane] > 0] for lane in lanes]
    computing = lasting[COMPUTE][tasks.activity[lasting[COMPUTE]] == Activity.COMPUTE]
    ops = tasks.op[computing]
    visit = tasks.microbatch[computing] * len(result.placement.partitions) + result.placement.partition_of[ops]
    if _shows_passes(result):
        visit = visit * len(Phase) + _passes(result, computing)
    colors = task_colors(result, computing, coloring)
    if coloring == "phase":
        colors[:] = NEUTRAL_COLOR  # A partition or a layer has ops of several phases.
    rows = [_runs(result, RowKind.PARTITIONS, computing, visit, colors)]
    blocks = layers(result.project.graph)
    if len(blocks.names) > 1:
        key = visit * len(blocks.names) + blocks.codes[result.origin[ops]]
        rows.append(_runs(result, RowKind.LAYERS, computing, key, colors))
    for slot, (name, lane) in enumerate(zip(tasks.slots, lasting, strict=True)):
        if slot == COMPUTE or len(lane):
            computes = slot == COMPUTE or (tasks.activity[lane] == Activity.COMPUTE).any()
            kind = RowKind.OPS if computes else RowKind.COMMUNICATION
            rows.append(
                Row(
                    kind,
                    name,
                    timeline.start[lane],
                    timeline.end[lane],
                    lane,
                    lane,
                    task_colors(result, lane, coloring),
                )
            )
    return tuple(rows)


def _runs(result: Result, kind: RowKind, lane: Ints, key: Ints, colors: Ints) -> Row:
    """One bar for each run of tasks with the same key; a wait ends a run."""
    start, end = result.timeline.start[lane], result.timeline.end[lane]
    begins = np.ones(len(lane), bool)
    begins[1:] = (key[1:] != key[:-1]) | (start[1:] > end[:-1])
    ends = np.roll(begins, -1)
    return Row(kind, kind.value, start[begins], end[ends], lane[begins], lane[ends], colors[begins])
