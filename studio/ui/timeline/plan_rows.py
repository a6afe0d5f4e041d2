"""The rows of a plan's devices: partitions, layers and ops for the compute stream, then the other streams."""

from collections.abc import Sequence

import numpy as np

from studio.engine.outline import layers
from studio.model.arrays import Ints
from studio.model.graph import Phase
from studio.model.result import Result
from studio.model.timeline import COMPUTE, Activity
from studio.ui.timeline.colors import BY_OP, NEUTRAL_COLOR, Coloring
from studio.ui.timeline.labels import passes, shows_passes
from studio.ui.timeline.rows import Row, RowKind


def plan_rows(result: Result, devices: Sequence[int], colors: Ints, coloring: Coloring) -> dict[int, tuple[Row, ...]]:
    """All streams are worked on at once, and each row is a slice of that. `colors` is by task."""
    timeline, tasks, slots = result.timeline, result.timeline.tasks, result.timeline.tasks.slots
    lasts = np.flatnonzero(tasks.duration[timeline.lanes.items] > 0)
    lane, stream = timeline.lanes.items[lasts], timeline.lanes.rows[lasts]
    cuts = lasts.searchsorted(timeline.lanes.starts).tolist()
    start, end, color = timeline.start[lane], timeline.end[lane], colors[lane]
    computes = tasks.activity[lane] == Activity.COMPUTE

    own = np.flatnonzero(computes & (stream % len(slots) == COMPUTE))
    computing, ops = lane[own], tasks.op[lane[own]]
    visit = tasks.microbatch[computing] * len(result.placement.partitions) + result.placement.partition_of[ops]
    if shows_passes(result):
        visit = visit * len(Phase) + passes(result, computing)
    begins = np.ones(len(own), bool)  # A wait, or another device, ends a run.
    begins[1:] = (visit[1:] != visit[:-1]) | (start[own[1:]] > end[own[:-1]]) | (stream[own[1:]] != stream[own[:-1]])
    runs = {RowKind.PARTITIONS: begins}
    if len((blocks := layers(result.project.graph)).names) > 1:
        block = blocks.codes[result.origin[ops]]
        runs[RowKind.LAYERS] = begins | (block != np.concatenate((block[:1], block[:-1])))

    rows: dict[int, list[Row]] = {device: [] for device in devices}
    for kind, begins in runs.items():
        first, last = own[begins], own[np.concatenate((begins[1:], begins[:1]))]
        shades = np.full(len(first), NEUTRAL_COLOR) if coloring in BY_OP else color[first]
        whole = Row(kind, kind.value, start[first], end[last], lane[first], lane[last], shades, stream=slots[COMPUTE])
        parts = first.searchsorted(cuts).tolist()
        for device in devices:
            at = device * len(slots) + COMPUTE
            rows[device].append(whole.part(slice(parts[at], parts[at + 1])))
    for device in devices:
        for slot, name in enumerate(slots):
            part = slice(cuts[device * len(slots) + slot], cuts[device * len(slots) + slot + 1])
            if slot == COMPUTE or part.stop > part.start:
                kind = RowKind.OPS if slot == COMPUTE or computes[part].any() else RowKind.COMMUNICATION
                rows[device].append(
                    Row(kind, name, start[part], end[part], lane[part], lane[part], color[part], stream=name)
                )
    return {device: tuple(own_rows) for device, own_rows in rows.items()}
