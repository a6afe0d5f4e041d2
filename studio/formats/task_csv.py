"""The timeline as a table, a row for each task."""

import csv
import io
from collections.abc import Iterator

import numpy as np

from studio.formats.tables import as_text
from studio.model.result import Result

COLUMNS = ("op", "kind", "device", "stream", "microbatch", "start_us", "end_us", "bytes")


def rows(result: Result) -> Iterator[tuple[str, str, str, str, int, float, float, int]]:
    """In order of start. A direct transfer is one row, on its sender."""
    timeline, tasks, devices = result.timeline, result.timeline.tasks, result.project.cluster.devices
    order = timeline.order[np.argsort(timeline.start[timeline.order], kind="stable")]
    columns = (tasks.stream, tasks.microbatch, timeline.start, timeline.end, tasks.bytes)
    for task, stream, microbatch, start, end, size in zip(
        order.tolist(), *(column[order].tolist() for column in columns), strict=True
    ):
        device, slot = divmod(stream, len(tasks.slots))
        name, kind = result.task_name(task), result.task_kind(task)
        yield name, kind, devices[device].name, tasks.slots[slot], microbatch, start, end, size


def dump(result: Result) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for *names, microbatch, start, end, size in rows(result):
        writer.writerow((*(as_text(str(name)) for name in names), microbatch, round(start, 6), round(end, 6), size))
    return text.getvalue().encode("utf-8-sig")
