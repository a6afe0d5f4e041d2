"""The rows of one rank of a trace: a row for each stream, with the recording above it during a replay."""

import re

import numpy as np

from studio.model.arrays import Ints, ints
from studio.model.result import Result
from studio.model.timeline import HOST_LANE, Activity
from studio.ui.timeline.rows import Row, RowKind

_KINDS = (RowKind.OPS, RowKind.COMMUNICATION, RowKind.HOST)


def rank_rows(result: Result, reference: Result | None, device: int, colors: dict[Result, Ints]) -> tuple[Row, ...]:
    """The busiest compute stream comes first, as it also shows the exposed communication.

    The other streams follow by number, and then the host's threads. `colors` are by task.
    """
    own, recorded = _lanes(result, device), _lanes(reference, device) if reference else {}
    # Sorting by the recording keeps the rows in place under a what-if.
    ranking = {name: _ranking(result, name, lane) for name, lane in own.items()}
    if reference:
        ranking |= {name: _ranking(reference, name, lane) for name, lane in recorded.items()}
    rows = []
    first = min(ranking, key=ranking.__getitem__, default="")
    for name in sorted(ranking, key=lambda name: (name != first, name.startswith(HOST_LANE), _by_number(name))):
        kind = _KINDS[ranking[name][0]]
        if reference and name in recorded:
            rows.append(_row(reference, kind, name, recorded[name], colors[reference], is_reference=True))
        rows.append(_row(result, kind, name, own.get(name, ints()), colors[result]))
    return tuple(rows) or (_row(result, RowKind.OPS, "no work", ints(), ints()),)


def _by_number(name: str) -> str:
    """Sorts stream 7 before stream 20."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _lanes(result: Result, device: int) -> dict[str, Ints]:
    """By the name of each stream, its tasks that can be seen. Waiting has a length but no duration."""
    timeline, slots = result.timeline, result.timeline.tasks.slots
    lanes = {name: timeline.lanes[device * len(slots) + slot] for slot, name in enumerate(slots)}
    lasting = {name: lane[timeline.end[lane] > timeline.start[lane]] for name, lane in lanes.items() if len(lane)}
    return {name: lane[np.argsort(timeline.start[lane], kind="stable")] for name, lane in lasting.items() if len(lane)}


def _ranking(result: Result, name: str, lane: Ints) -> tuple[int, float, float]:
    """Its kind's place in `_KINDS`, then its time of compute and of communication, the longest first."""
    timeline = result.timeline
    length = timeline.end[lane] - timeline.start[lane]
    compute = float(length[timeline.tasks.activity[lane] == Activity.COMPUTE].sum())
    comm = float(length[timeline.tasks.communicates[lane]].sum())
    kind = RowKind.HOST if name.startswith(HOST_LANE) else RowKind.OPS if compute > comm else RowKind.COMMUNICATION
    return _KINDS.index(kind), -compute if kind is RowKind.OPS else 0.0, -comm


def _row(result: Result, kind: RowKind, stream: str, lane: Ints, colors: Ints, is_reference: bool = False) -> Row:
    # A profiler's rounding lets neighbours overlap, and looking bars up needs their ends in order.
    start, end = result.timeline.start[lane], np.maximum.accumulate(result.timeline.end[lane])
    caption = f"recorded {stream.removeprefix('stream ')}" if is_reference else stream
    return Row(kind, caption, start, end, lane, lane, colors[lane], is_reference, stream)
