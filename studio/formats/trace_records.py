"""A trace's recording and its what-ifs, as a project file holds them."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from studio.formats.documents import Record
from studio.model.arrays import NONE, Labels, ints
from studio.model.errors import InputError
from studio.model.graph import Graph
from studio.model.recording import Recording
from studio.model.scale import MAX_FACTOR, Scale

Time = Annotated[float, Meta(ge=0, le=1e30)]
Index = Annotated[int, Meta(ge=0, le=2**62)]


class ScaleRecord(Record):
    what: str
    factor: Annotated[float, Meta(ge=0, le=MAX_FACTOR)]
    ops: tuple[str, ...] = ()


class RecordingRecord(Record):
    ranks: Annotated[tuple[Index, ...], Meta(min_length=1)]
    world_size: Index
    steps: tuple[Index, ...]
    labels: tuple[str, ...]
    label: list[Index]
    step: list[Annotated[int, Meta(ge=NONE, le=2**62)]]
    start_us: list[Time]
    end_us: list[Time]


def scale_to_record(scale: Scale) -> ScaleRecord:
    return ScaleRecord(scale.what, scale.factor, scale.ops)


def scale_from_record(record: ScaleRecord) -> Scale:
    return Scale(record.what, record.factor, record.ops)


def recording_to_record(it: Recording) -> RecordingRecord:
    columns = (it.labels.codes, it.step, it.start, it.end)
    return RecordingRecord(it.ranks, it.world_size, it.steps, it.labels.names, *(each.tolist() for each in columns))


def recording_from_record(record: RecordingRecord, graph: Graph) -> Recording:
    lengths = {len(column) for column in (record.label, record.step, record.start_us, record.end_us)}
    if lengths != {len(graph)} or max(record.label) >= len(record.labels):
        raise InputError("its ops are not the graph's.")
    start, end = np.array(record.start_us, float), np.array(record.end_us, float)
    if (end < start).any():
        raise InputError(f"'{graph.names[(end < start).argmax()]}' ends before it starts.")
    labels = Labels(ints(record.label), record.labels)
    return Recording(start, end, ints(record.step), labels, record.steps, record.ranks, record.world_size)
