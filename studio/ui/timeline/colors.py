"""The colour of each bar, as a number: a partition's palette index, or one of the negative codes here."""

from typing import Literal

import numpy as np
from PySide6.QtGui import QColor

from studio.engine.dataflow import once_per_step
from studio.model.arrays import Ints
from studio.model.graph import Phase
from studio.model.result import Result
from studio.model.timeline import Activity
from studio.ui import theme
from studio.ui.steps import is_training

Coloring = Literal["partition", "phase", "microbatch", "activity"]

TRANSFER_COLOR, COLLECTIVE_COLOR, ALL_TO_ALL_COLOR, NEUTRAL_COLOR, _FIRST_PHASE_COLOR = range(-1, -6, -1)
PHASE_COLORS = {phase: _FIRST_PHASE_COLOR - phase for phase in Phase}
_PHASE_PALETTE = (0, 1, 2, 7)
"""The palette's pink is passed over, as it is too like exposed time."""
PALE = 2**20
"""Added to a palette index for a paler shade, by which a microbatch's forward pass differs from its backward one."""
WAITING_COLOR, COPY_COLOR, HOST_COLOR, DELAY_COLOR = range(-20, -24, -1)
KERNEL_COLOR = 0
_BY_ACTIVITY = {
    Activity.TRANSFER: TRANSFER_COLOR,
    Activity.WAITING: WAITING_COLOR,
    Activity.COPY: COPY_COLOR,
    Activity.HOST: HOST_COLOR,
    Activity.DELAY: DELAY_COLOR,
}
COMMUNICATION_COLORS = (TRANSFER_COLOR, COLLECTIVE_COLOR, ALL_TO_ALL_COLOR)
_THEME_ROLES = {
    TRANSFER_COLOR: "transfer",
    COLLECTIVE_COLOR: "collective",
    ALL_TO_ALL_COLOR: "all_to_all",
    WAITING_COLOR: "waiting",
    COPY_COLOR: "copy",
    HOST_COLOR: "host",
    DELAY_COLOR: "delay",
}


def usual_coloring(result: Result) -> Coloring:
    if result.pipeline and result.project.settings.microbatches > 1:
        return "microbatch"
    return "phase" if is_training(result.project) and len(result.placement.partitions) == 1 else "partition"


def task_colors(result: Result, lane: Ints, coloring: Coloring) -> Ints:
    tasks, graph = result.timeline.tasks, result.graph
    ops, activity = tasks.op[lane], tasks.activity[lane]
    if coloring == "phase":
        colors = _FIRST_PHASE_COLOR - graph.phases[ops].astype(np.int64)
    elif coloring == "microbatch":
        colors = tasks.microbatch[lane] + PALE * (result.is_training & (graph.phases[ops] == Phase.FORWARD))
        colors[once_per_step(graph)[ops]] = NEUTRAL_COLOR
    elif coloring == "activity":
        colors = np.full(len(lane), KERNEL_COLOR)
    else:
        palette = np.array([partition.color for partition in result.project.plan.partitions])
        colors = palette[result.placement.partition_of[ops]]
    for kind, color in _BY_ACTIVITY.items():
        colors[activity == kind] = color
    if (collective := activity == Activity.COLLECTIVE).any():
        exchanges = graph.kinds.among(["AllToAll"])[ops[collective]]
        colors[collective] = np.where(exchanges, ALL_TO_ALL_COLOR, COLLECTIVE_COLOR)
    return colors


def bar_color(index: int, tint: float = 0.0) -> QColor:
    if index >= PALE:
        return theme.partition_color(index - PALE, 0.55 + 0.45 * tint)
    if index >= 0:
        return theme.partition_color(index, tint)
    if index in _THEME_ROLES:
        return QColor(getattr(theme.now(), _THEME_ROLES[index]))
    if index == NEUTRAL_COLOR:
        return theme.mixed(theme.now().border, theme.now().paper, tint / 2)
    return theme.partition_color(_PHASE_PALETTE[_FIRST_PHASE_COLOR - index], tint)
