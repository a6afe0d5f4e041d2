"""A timeline's device work, summed up by kernel."""

import re
from dataclasses import dataclass

import numpy as np

from studio.engine.memo import per_graph
from studio.model.arrays import Ints, Labels, Ragged
from studio.model.graph import Graph
from studio.model.result import Result
from studio.model.timeline import Activity

_NODE_NAME = re.compile(r"rank\d+/(.+):\d+(?::wait)?", re.DOTALL)


@dataclass(frozen=True, eq=False)
class KernelRow:
    name: str
    activity: Activity
    """A collective has one row for its transfers and, where ranks were matched, one for its waiting."""
    count: int
    total_us: float
    longest_us: float
    share: float
    """Of all rows' time."""
    ops: Ints
    """Source ops, to select or to scale."""

    @property
    def mean_us(self) -> float:
        return self.total_us / self.count


def kernel_table(result: Result) -> list[KernelRow]:
    """Over all ranks, the longest total first."""
    project, timeline, tasks = result.project, result.timeline, result.timeline.tasks
    labels: Labels = project.recording.labels if project.recording else _labels(project.graph)
    work = np.flatnonzero(tasks.is_device_work & (tasks.activity != Activity.TRANSFER))
    source, time_us = result.origin[tasks.op[work]], (timeline.end - timeline.start)[work]
    keys, row_of = np.unique(labels.codes[source] * len(Activity) + tasks.activity[work], return_inverse=True)
    members, all_us = Ragged.from_pairs(row_of, np.arange(len(work)), len(keys)), float(time_us.sum()) or 1.0
    rows = []
    for row, key in enumerate(keys.tolist()):
        (label, activity), times = divmod(key, len(Activity)), time_us[members[row]]
        total_us, ops = float(times.sum()), np.unique(source[members[row]])
        rows.append(
            KernelRow(
                labels.names[label],
                Activity(activity),
                len(times),
                total_us,
                float(times.max()),
                total_us / all_us,
                ops,
            )
        )
    return sorted(rows, key=lambda each: -each.total_us)


@per_graph
def _labels(graph: Graph) -> Labels:
    """With no recording, a Chakra node goes by its name, less its rank and ID, and any other op by its kind."""
    found = map(_NODE_NAME.fullmatch, graph.names)
    return Labels.of(node[1] if node else kind for node, kind in zip(found, graph.kinds.list(), strict=True))
