"""An area's tasks, added up by kind, layer, module or name. This runs on a worker."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from studio.engine.outline import layer_labels, layers
from studio.model.arrays import Floats, Ints
from studio.model.result import Result
from studio.model.timeline import Activity
from studio.ui.selection import Selection
from studio.ui.timeline.area import Area, ops_of
from studio.ui.timeline.chart import Chart
from studio.ui.timeline.colors import op_kinds

Grouping = Literal["kind", "layer", "module", "name"]
GROUPINGS: dict[Grouping, str] = {"kind": "Op kind", "layer": "Layer", "module": "Module", "name": "Name"}
_APART = {Activity.TRANSFER: "Transfer", Activity.WAITING: "Waiting for peers"}
"""Their time is not that of the op that they belong to."""


@dataclass(frozen=True, eq=False)
class Summary:
    """The groups are in the order of their names."""

    result: Result
    names: list[str]
    count: Ints
    total_us: Floats
    """Inside the area."""
    mean_us: Floats
    """Of the whole tasks."""
    tasks: Ints
    group: Ints
    """Of each of `tasks`."""

    @property
    def share(self) -> Floats:
        return self.total_us / (float(self.total_us.sum()) or 1.0)

    def selection(self, groups: Ints) -> Selection:
        tasks = self.tasks[np.isin(self.group, groups)]
        return Selection.of_task(self.result, int(tasks[0])) if len(tasks) == 1 else ops_of(self.result, tasks)


def summarise(chart: Chart, area: Area | None, grouping: Grouping) -> Summary:
    """With no area, all the devices' work. Tasks that take no time have no bar, and are left out."""
    result = area.result(chart) if area else chart.result
    timeline = result.timeline
    tasks = area.tasks(chart) if area else np.flatnonzero(timeline.tasks.is_device_work)
    tasks = tasks[timeline.end[tasks] > timeline.start[tasks]]
    start, end = timeline.start[tasks], timeline.end[tasks]
    inside = np.minimum(end, area.end_us) - np.maximum(start, area.start_us) if area else end - start
    codes, labels = _labels(result, tasks, grouping)
    used = np.flatnonzero(np.bincount(codes)).tolist()
    names = sorted({labels[code] for code in used}, key=lambda name: (name.casefold(), name))
    position, group_of = {name: at for at, name in enumerate(names)}, np.zeros(len(labels), np.int64)
    group_of[used] = [position[labels[code]] for code in used]
    group = group_of[codes]
    count, total, whole = (np.bincount(group, weights, len(names)) for weights in (None, inside, end - start))
    return Summary(result, names, count, total.astype(float), whole / np.maximum(count, 1), tasks, group)


def _labels(result: Result, tasks: Ints, grouping: Grouping) -> tuple[Ints, list[str]]:
    graph, source, columns = result.graph, result.project.graph, result.timeline.tasks
    ops = columns.op[tasks]
    if grouping == "name":
        tensor = columns.tensor[tasks]
        codes, names = np.where(tensor >= 0, len(graph) + tensor, ops), [*graph.names, *graph.tensors.names]
    elif grouping == "kind":
        kinds = op_kinds(result)
        codes, names = kinds.codes[ops], list(kinds.names)
    else:
        labels = layers(source) if grouping == "layer" else source.modules
        titles = layer_labels(source) if grouping == "layer" else labels.names
        codes, names = labels.codes[result.origin[ops]], [title or f"(no {grouping})" for title in titles]
    for activity, name in _APART.items():
        if not (grouping == "name" and activity == Activity.TRANSFER):
            codes[columns.activity[tasks] == activity] = len(names)
            names.append(name)
    return codes, names
