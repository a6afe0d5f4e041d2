"""The headline figures, and how to tell their change."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtGui import QColor

from studio.model.result import Result
from studio.model.units import SIZE, TIME, rounded
from studio.ui import theme
from studio.ui.steps import is_training

NOTICEABLE_CHANGE = 0.0005


@dataclass(frozen=True)
class Figure:
    title: str
    meaning: str
    value: Callable[[Result], float]
    format: Callable[[float], str]
    more_is_better: bool = False

    def text(self, result: Result) -> str:
        return self.format(self.value(result))

    def change(self, before: Result, after: Result) -> tuple[str, QColor]:
        return change_between(self.value(before), self.value(after), self.more_is_better)


@dataclass(frozen=True)
class Reading:
    """What a tile of the headline says."""

    title: str
    meaning: str
    value: str
    remark: tuple[str, QColor] | None = None


def change_between(old: float, new: float, more_is_better: bool = False) -> tuple[str, QColor]:
    if abs(new - old) <= NOTICEABLE_CHANGE * old:
        return "no change", theme.now().muted
    color = theme.now().good if (new > old) == more_is_better else theme.now().bad
    if not old:
        return "▲ from 0", color
    size = f"{rounded(new / old)}×" if new >= 3 * old else f"{abs(new / old - 1):.1%}"
    return f"{'▲' if new > old else '▼'} {size}", color


_EXPOSED = Figure(
    "Exposed comm",
    "Communication while the device computes nothing, on the device where there is most.",
    lambda result: result.exposed_comm_us,
    TIME.format,
)
FIGURES = (
    Figure("Latency", "When the first request is done.", lambda result: result.latency_us, TIME.format),
    Figure(
        "Throughput",
        "Requests per second through a full pipeline: one over the load of the busiest stream.",
        lambda result: result.throughput,
        lambda rate: f"{rounded(rate)} /s",
        more_is_better=True,
    ),
    Figure(
        "Makespan", "When all that the timeline shows is done.", lambda result: result.timeline.makespan, TIME.format
    ),
    _EXPOSED,
    Figure(
        "Memory",
        "Weights, inputs and outputs of the partitions on the device that holds most.",
        lambda result: max(result.placement.memory_bytes),
        SIZE.format,
    ),
)
TRAINING_FIGURES = (
    Figure(
        "Step time", "When every microbatch and update is done.", lambda result: result.timeline.makespan, TIME.format
    ),
    _EXPOSED,
    Figure(
        "Communication",
        "All of it, hidden or exposed, on the device where there is most.",
        lambda result: max(device.comm_us for device in result.devices),
        TIME.format,
    ),
    Figure(
        "Compute",
        "On the device where there is most. No overlap makes the step shorter than this.",
        lambda result: max(device.compute_us for device in result.devices),
        TIME.format,
    ),
    Figure(
        "Peak memory",
        "Weights, gradients, optimizer state and live tensors, on the device that needs most.",
        lambda result: max(device.peak_bytes for device in result.devices),
        SIZE.format,
    ),
)
PIPELINE_FIGURES = (
    TRAINING_FIGURES[0],
    Figure(
        "Bubble (of step)",
        "The share of the step in which a device computes nothing, as a mean over the devices with work.",
        lambda result: result.bubble_share,
        lambda share: f"{share:.1%}",
    ),
    Figure(
        "Throughput",
        "Microbatches per second over the whole step.",
        lambda result: result.throughput,
        lambda rate: f"{rounded(rate)} /s",
        more_is_better=True,
    ),
    _EXPOSED,
    TRAINING_FIGURES[-1],
)


def figures_of(result: Result | None) -> tuple[Figure, ...]:
    """The two that matter most come first."""
    if result and result.is_pipelined_training:
        return PIPELINE_FIGURES
    return TRAINING_FIGURES if result and is_training(result.project) else FIGURES
