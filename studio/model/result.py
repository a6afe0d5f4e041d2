"""What `evaluate` finds out about a project. The window, the report and the exports all read this."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from studio.model import kinds
from studio.model.arrays import Flags, Floats, Ints, Ragged, ints
from studio.model.cluster import Device
from studio.model.graph import Graph
from studio.model.project import Project
from studio.model.serving import DECODE, Served
from studio.model.settings import Pipeline
from studio.model.timeline import Buffers, Timeline

ProblemCode = Literal["memory", "cycle", "unsupported", "devices", "colocation"]
_NOT_COMPUTE = kinds.COMMUNICATION | {kinds.MEMCPY, kinds.MEMSET, kinds.HOST, kinds.DELAY}


@dataclass(frozen=True, eq=False)
class Problem:
    """A reason why the plan is invalid."""

    code: ProblemCode
    message: str
    ops: Ints = field(default_factory=ints)
    edges: tuple[tuple[int, int], ...] = ()
    """Pairs of partitions."""


@dataclass(frozen=True)
class PartitionFigures:
    backend: str
    devices: tuple[int, ...]
    """Positions in the cluster."""
    input_bytes: int
    output_bytes: int
    weight_bytes: int
    memory_bytes: int
    """What it takes of each of its devices, with its contexts and replication."""


@dataclass(frozen=True)
class Crossing:
    """An edge of the partition graph."""

    source: int
    target: int
    bytes: int
    tensors: int


@dataclass(frozen=True, eq=False)
class Placement:
    partition_of: Ints
    """By op; a constant op is listed with its first reader."""
    partitions: tuple[PartitionFigures, ...]
    crossings: tuple[Crossing, ...]
    memory_bytes: tuple[int, ...]
    """Partition memory by device."""
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class DeviceFigures:
    compute_us: float
    comm_us: float
    exposed_comm_us: float
    load_us: float
    memory_bytes: int
    peak_bytes: int
    peak_at_us: float
    weight_bytes: int = 0
    optimizer_bytes: int = 0
    peak_gradient_bytes: int = 0
    peak_activation_bytes: int = 0
    kv_bytes: int = 0
    """These five make up `peak_bytes`."""
    needed_bytes: int = 0
    """The peak, with what the runtime reserves."""
    overflow_at_us: float | None = None
    """When the device first runs out of memory, if it does."""


@dataclass(frozen=True)
class Omitted:
    """The part of a long step that only repeats the timeline's steady state, and is not in the timeline."""

    microbatches: int = 0
    time_us: float = 0.0


@dataclass(frozen=True, eq=False)
class Result:
    project: Project
    graph: Graph
    """The graph that was simulated: the project's, with the settings applied."""
    origin: Ints
    """For each of its ops, the source op that it stands for. Plans and selections name those."""
    placement: Placement
    op_time_us: Floats
    """Each op's time on its partition's first device."""
    op_time_source: Ints
    op_order: Ints
    """The launch order within a microbatch."""
    order_name: str
    timeline: Timeline
    buffers: Buffers
    devices: tuple[DeviceFigures, ...]
    latency_us: float
    """When the first microbatch is done."""
    warnings: tuple[str, ...]
    pipeline: Pipeline = ""
    """The schedule that ran. Where it is not the one in the settings, a warning says why."""
    recorded_us: float | None = None
    """What `makespan_us` was in the recording, if there is one."""
    omitted: Omitted = field(default_factory=Omitted)
    served: Served | None = None

    @property
    def makespan_us(self) -> float:
        """For a recorded trace, from the first device event to the last; otherwise from time zero."""
        if self.project.recording is None:
            return self.timeline.makespan + self.omitted.time_us
        first, last = self.timeline.device_span
        return last - first

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.placement.problems

    @property
    def fits(self) -> bool:
        """Every device's peak, with what its runtime reserves, is within its memory."""
        return all(device.overflow_at_us is None for device in self.devices)

    @cached_property
    def source_partition(self) -> Ints:
        partitions = self.project.plan.assignment.astype(np.int64)  # A fused op has no simulated op of its own.
        partitions[self.origin[::-1]] = self.placement.partition_of[::-1]
        return partitions

    @cached_property
    def source_time_us(self) -> Floats:
        """By source op, the compute of all that stands for it in one microbatch. The rest runs beside that."""
        return self._by_source(~self.graph.kinds.among(_NOT_COMPUTE))

    @cached_property
    def source_comm_us(self) -> Floats:
        """Likewise, the time of the collectives."""
        return self._by_source(self.graph.is_collective)

    def _by_source(self, counts: Flags) -> Floats:
        times = self.op_time_us * counts
        if self.served:  # Over the whole batch, as the devices' loads are.
            times *= np.where(self.graph.having(DECODE), self.served.batch.steps, self.served.batch.chunks)
        return np.bincount(self.origin, times, len(self.project.graph)).astype(float)

    @cached_property
    def members(self) -> Ragged:
        """The source ops of each partition."""
        return Ragged.from_pairs(
            self.source_partition, np.arange(len(self.project.graph)), len(self.placement.partitions)
        )

    @property
    def bottleneck_us(self) -> float:
        return max(device.load_us for device in self.devices)

    @cached_property
    def is_training(self) -> bool:
        return bool(self.graph.phases.any())

    @property
    def throughput(self) -> float:
        """Microbatches per second: through a full pipeline, or in training, where each step drains it, over a step."""
        drains = self.is_training or self.served
        each_us = self.makespan_us / self.project.settings.microbatches if drains else self.bottleneck_us
        return 1e6 / each_us if each_us else 0.0

    @property
    def bubble_share(self) -> float:
        """The share of the step in which a device that has work computes nothing, as a mean over those devices."""
        busy = [device.compute_us for device in self.devices if device.compute_us]
        return max(1 - sum(busy) / len(busy) / (self.timeline.makespan + self.omitted.time_us), 0.0) if busy else 0.0

    @property
    def computing_devices(self) -> list[Device]:
        return [each for each, its in zip(self.project.cluster.devices, self.devices, strict=True) if its.compute_us]

    @property
    def is_pipelined_training(self) -> bool:
        return self.is_training and len(self.computing_devices) > 1

    @property
    def exposed_comm_us(self) -> float:
        """On the device where there is most."""
        return max(device.exposed_comm_us for device in self.devices)

    def source_ops(self, op: int) -> Ints:
        """All that a simulated op stands for, which is several for a fused one."""
        return np.array(self.graph.attributes.get(op, {}).get("source_ops") or [self.origin[op]])

    def task_name(self, task: int) -> str:
        tasks = self.timeline.tasks
        tensor = int(tasks.tensor[task])
        return self.graph.tensors.names[tensor] if tensor >= 0 else self.graph.names[int(tasks.op[task])]

    def task_kind(self, task: int) -> str:
        tasks = self.timeline.tasks
        return "Transfer" if tasks.tensor[task] >= 0 else self.graph.kinds[tasks.op[task]]

    def device_names(self, partition: int) -> str:
        devices = self.project.cluster.devices
        return ", ".join(devices[device].name for device in self.placement.partitions[partition].devices)
