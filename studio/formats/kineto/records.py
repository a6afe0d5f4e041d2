"""What is kept of one rank's trace. Times are microseconds from its `origin_ns`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from studio.model.arrays import NONE

Thread = int | str | None


class Edge(NamedTuple):
    on: "Node"
    lag_us: float = 0.0
    from_start: bool = False

    @property
    def allows(self) -> float:
        """When it let the waiter start, in the recording."""
        return (self.on.start if self.from_start else self.on.end) + self.lag_us


@dataclass(slots=True, eq=False)
class Node:
    """An op to be."""

    kind: str
    label: str
    lane: str
    start: float
    end: float
    turn: float = 0.0
    """Ops are sorted by this, and may wait only for earlier ones, so a replay cannot deadlock."""
    step: int = NONE
    edges: list[Edge] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Call:
    name: str
    thread: Thread
    start: float
    end: float
    correlation: int | None
    work: tuple["Work", ...] = ()


@dataclass(slots=True, eq=False)
class Message:
    """What is known about a communication kernel."""

    size: int | None = None
    group: str = ""
    group_size: int | None = None
    devices: dict[str, list[int]] | None = None
    """From `group_devices`."""
    backward: str = ""
    """For one of DDP's buckets, a name for its backward pass on its rank."""
    gradients: list[tuple[int, Node]] = field(default_factory=list)
    """The bytes that fill such a bucket, each lot with the op after which it is ready."""


@dataclass(slots=True, eq=False)
class Work(Node):
    stream: tuple[Thread, Thread] = (0, 0)
    """With its device first."""
    correlation: int | None = None
    call: Call | None = None
    message: Message | None = None


class Range(NamedTuple):
    start: float
    end: float
    thread: Thread
    name: str
    size: int | None = None


class Sync(NamedTuple):
    """A `cuda_sync` record, which names the streams that a call left unnamed."""

    stream: tuple[Thread, Thread]
    source: tuple[Thread, Thread]
    record_call: int | None


@dataclass(eq=False)
class RankTrace:
    path: Path
    rank: int | None = None
    world_size: int = 1
    origin_ns: int = 0
    device: dict[str, Any] = field(default_factory=dict)
    work: list[Work] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    syncs: dict[int | None, Sync] = field(default_factory=dict)
    steps: list[Range] = field(default_factory=list)
    collectives: list[Range] = field(default_factory=list)
    """The host's `nccl:*` ranges."""
    gradients: list[Range] = field(default_factory=list)
    autograd_threads: set[Thread] = field(default_factory=set)
