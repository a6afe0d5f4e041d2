"""A result as rows of bars. This runs on the worker, so that painting only has to look things up."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from studio.engine.outline import layer_labels, layers
from studio.model.arrays import NONE, Flags, Floats, Ints
from studio.model.result import Result
from studio.model.timeline import COMPUTE, Activity
from studio.ui.selection import Selection
from studio.ui.text import tails

TRANSFER_COLOR, COLLECTIVE_COLOR = -1, -2
"""In `Row.color`, beside the partitions' palette indices."""


class RowKind(Enum):
    PARTITIONS = "partitions"
    LAYERS = "layers"
    OPS = "ops"
    COMMUNICATION = "communication"


@dataclass(frozen=True, eq=False)
class Row:
    """Bars in time order that do not overlap. Each stands for the tasks from `first` to `last` on one stream."""

    kind: RowKind
    caption: str
    start: Floats
    end: Floats
    first: Ints
    last: Ints
    color: Ints

    def bar_at(self, time_us: float, reach_us: float) -> int:
        """The bar under a time, or else the nearest within reach, or `NONE`."""
        after = int(np.searchsorted(self.end, time_us))
        near = [bar for bar in (after, after - 1) if 0 <= bar < len(self.end)]
        gaps = {bar: max(self.start[bar] - time_us, time_us - self.end[bar], 0.0) for bar in near}
        return min((bar for bar in near if gaps[bar] <= reach_us), key=gaps.__getitem__, default=NONE)


@dataclass(frozen=True, eq=False)
class Chart:
    result: Result
    devices: tuple[tuple[Row, ...], ...]
    communication_colors: frozenset[int]

    def source_ops(self, tasks: Ints) -> Ints:
        return self.result.origin[self.result.timeline.tasks.op[tasks]]

    def partition_at(self, row: Row, bar: int) -> int:
        return int(self.result.placement.partition_of[self.result.timeline.tasks.op[row.first[bar]]])

    def labels(self, row: Row, bar: int) -> tuple[str, ...]:
        """From the fullest to the shortest."""
        result, task = self.result, int(row.first[bar])
        if row.kind is RowKind.PARTITIONS:
            name = result.project.plan.partitions[self.partition_at(row, bar)].name
            request = f"#{result.timeline.tasks.microbatch[task]}"
            return (f"{name} {request}", request) if result.project.settings.microbatches > 1 else (name,)
        if row.kind is RowKind.LAYERS:
            graph = result.project.graph
            return tails(layer_labels(graph)[layers(graph).codes[self.source_ops(row.first[bar])]])
        return result.task_name(task), result.task_kind(task)

    def selection_at(self, row: Row, bar: int) -> Selection:
        partition, task = self.partition_at(row, bar), int(row.first[bar])
        if row.kind is RowKind.PARTITIONS:
            return Selection.of_partition(self.result, partition)
        op = self.source_ops(row.first[bar : bar + 1])
        if row.kind is RowKind.LAYERS:
            layer_of, members = layers(self.result.project.graph).codes, self.result.members[partition]
            return Selection(members[layer_of[members] == layer_of[op]])
        return Selection(op, task=task)

    def selection_within(self, devices: list[int], start_us: float, end_us: float) -> Selection:
        """The ops that run on these devices in this time, those that take no time included."""
        timeline, tasks = self.result.timeline, self.result.timeline.tasks
        within = np.isin(tasks.device, devices) & (timeline.end >= start_us) & (timeline.start <= end_us)
        return Selection(np.unique(self.source_ops(np.flatnonzero(within & (tasks.activity != Activity.TRANSFER)))))

    def marked(self, row: Row, bars: Ints, marks: Flags) -> Flags:
        ends = marks[self.source_ops(row.first[bars])] & marks[self.source_ops(row.last[bars])]
        return ends & np.not_equal(row.color[bars], TRANSFER_COLOR)


def build_chart(result: Result) -> Chart:
    devices = tuple(_device_rows(result, device) for device in range(len(result.devices)))
    colors = (TRANSFER_COLOR, COLLECTIVE_COLOR)
    used = (color for color in colors if any((row.color == color).any() for rows in devices for row in rows))
    return Chart(result, devices, frozenset(used))


def _device_rows(result: Result, device: int) -> tuple[Row, ...]:
    timeline, tasks = result.timeline, result.timeline.tasks
    lanes = [timeline.lanes[device * len(tasks.slots) + slot] for slot in range(len(tasks.slots))]
    lasting = [lane[tasks.duration[lane] > 0] for lane in lanes]
    computing = lasting[COMPUTE][tasks.activity[lasting[COMPUTE]] == Activity.COMPUTE]
    ops = tasks.op[computing]
    visit = tasks.microbatch[computing] * len(result.placement.partitions) + result.placement.partition_of[ops]
    rows = [_runs(result, RowKind.PARTITIONS, computing, visit)]
    blocks = layers(result.project.graph)
    if len(blocks.names) > 1:
        rows.append(
            _runs(result, RowKind.LAYERS, computing, visit * len(blocks.names) + blocks.codes[result.origin[ops]])
        )
    for slot, (name, lane) in enumerate(zip(tasks.slots, lasting, strict=True)):
        if slot == COMPUTE or len(lane):
            computes = slot == COMPUTE or (tasks.activity[lane] == Activity.COMPUTE).any()
            kind = RowKind.OPS if computes else RowKind.COMMUNICATION
            rows.append(Row(kind, name, timeline.start[lane], timeline.end[lane], lane, lane, _colors(result, lane)))
    return tuple(rows)


def _runs(result: Result, kind: RowKind, lane: Ints, key: Ints) -> Row:
    """One bar for each run of tasks with the same key; a wait ends a run."""
    start, end = result.timeline.start[lane], result.timeline.end[lane]
    begins = np.ones(len(lane), bool)
    begins[1:] = (key[1:] != key[:-1]) | (start[1:] > end[:-1])
    ends = np.roll(begins, -1)
    return Row(kind, kind.value, start[begins], end[ends], lane[begins], lane[ends], _colors(result, lane[begins]))


def _colors(result: Result, lane: Ints) -> Ints:
    tasks = result.timeline.tasks
    palette = np.array([partition.color for partition in result.project.plan.partitions])
    activity = tasks.activity[lane]
    of_communication = np.where(activity == Activity.TRANSFER, TRANSFER_COLOR, COLLECTIVE_COLOR)
    return np.where(
        activity == Activity.COMPUTE, palette[result.placement.partition_of[tasks.op[lane]]], of_communication
    )
