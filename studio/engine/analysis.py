"""Figures read off a timeline."""

import numpy as np

from studio.model.arrays import NONE, Floats, Ints
from studio.model.timeline import Activity, Tasks, Timeline


def busy_time(start: Floats, end: Floats) -> float:
    """The length of the union of the intervals."""
    by_start = np.argsort(start, kind="stable")
    start, reached = start[by_start], np.maximum.accumulate(end[by_start])
    return float((reached - np.maximum(start, np.concatenate((start[:1], reached[:-1])))).sum())


def device_tasks(timeline: Timeline, device: int) -> Ints:
    slots, lanes = len(timeline.tasks.slots), timeline.lanes
    return lanes.items[lanes.starts[device * slots] : lanes.starts[(device + 1) * slots]]


def busy_times(timeline: Timeline, device: int) -> tuple[float, float, float]:
    """Compute, communication, and the communication during which the device computes nothing."""
    tasks = device_tasks(timeline, device)
    tasks = tasks[(timeline.tasks.activity[tasks] == Activity.COMPUTE) | timeline.tasks.communicates[tasks]]
    computes = timeline.tasks.activity[tasks] == Activity.COMPUTE
    start, end = timeline.start[tasks], timeline.end[tasks]
    compute, comm = busy_time(start[computes], end[computes]), busy_time(start[~computes], end[~computes])
    return compute, comm, min(max(busy_time(start, end) - compute, 0.0), comm) if comm else 0.0


def loads(tasks: Tasks, device_count: int, microbatches: int) -> Floats:
    """By device, the busy time of its busiest stream per microbatch."""
    streams = device_count * len(tasks.slots)
    direct = tasks.peer_stream != NONE
    busy = np.bincount(tasks.stream, tasks.duration * tasks.is_device_work, streams)
    busy = busy + np.bincount(tasks.peer_stream[direct], tasks.duration[direct], streams)
    per_microbatch: Floats = busy.reshape(device_count, -1).max(axis=1) / microbatches
    return per_microbatch
