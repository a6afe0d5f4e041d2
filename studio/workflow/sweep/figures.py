"""The table of figures that a sweep records at each point."""

from collections.abc import Callable
from dataclasses import dataclass

from studio.model.result import Result
from studio.model.units import SIZE, TIME, Measure, rounded
from studio.workflow.sweep.grid import Sweep


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    read: Callable[[Result], float]
    measure: Measure | None = None
    more_is_better: bool = False

    def format(self, amount: float) -> str:
        return self.measure.format(amount) if self.measure else rounded(amount)


def _per_microbatch_us(result: Result) -> float:
    return result.makespan_us / result.project.settings.microbatches


def _devices_used(result: Result) -> int:
    return len({device for partition in result.placement.partitions for device in partition.devices})


FIGURES = {
    figure.name: figure
    for figure in (
        Figure("makespan_us", "Makespan", lambda result: result.makespan_us, TIME),
        Figure("per_microbatch_us", "Per microbatch", _per_microbatch_us, TIME),
        Figure("latency_us", "Latency", lambda result: result.latency_us, TIME),
        Figure("bottleneck_us", "Bottleneck", lambda result: result.bottleneck_us, TIME),
        Figure("throughput_per_s", "Throughput /s", lambda result: result.throughput, more_is_better=True),
        Figure("bubble_percent", "Bubble, % of step", lambda result: 100 * result.bubble_share),
        Figure("exposed_comm_us", "Exposed comm", lambda result: result.exposed_comm_us, TIME),
        Figure("memory_bytes", "Partition memory", lambda result: max(result.placement.memory_bytes), SIZE),
        Figure("peak_bytes", "Peak memory", lambda result: max(each.peak_bytes for each in result.devices), SIZE),
        Figure("devices_used", "Devices used", _devices_used),
    )
}


def usual_figure(sweep: Sweep) -> Figure:
    """The one that most likely answers the question that the sweep asks."""
    if sweep.varies("settings", "microbatches"):
        return FIGURES["per_microbatch_us"]
    about_plans = sweep.varies("strategy") or sweep.varies("partitioning") or sweep.varies("count")
    return FIGURES["bottleneck_us" if about_plans else "makespan_us"]
