"""The timeline as a table, a row for each task."""

import csv
import io

import numpy as np

from studio.formats.tables import as_text
from studio.model.result import Result

COLUMNS = ("op", "kind", "device", "stream", "microbatch", "start_us", "end_us", "bytes")


def dump(result: Result) -> bytes:
    """In order of start. A direct transfer is one row, on its sender."""
    timeline, tasks = result.timeline, result.timeline.tasks
    rows = timeline.order[np.argsort(timeline.start[timeline.order], kind="stable")]
    devices = [as_text(device.name) for device in result.project.cluster.devices]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    columns = (
        rows,
        tasks.stream[rows],
        tasks.microbatch[rows],
        timeline.start[rows],
        timeline.end[rows],
        tasks.bytes[rows],
    )
    for task, stream, microbatch, start, end, size in zip(*(column.tolist() for column in columns), strict=True):
        device, slot = divmod(stream, len(tasks.slots))
        names = as_text(result.task_name(task)), as_text(result.task_kind(task))
        writer.writerow(
            (*names, devices[device], as_text(tasks.slots[slot]), microbatch, round(start, 6), round(end, 6), size)
        )
    return text.getvalue().encode("utf-8-sig")
