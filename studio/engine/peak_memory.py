"""Memory over the simulated timeline: what is always there, plus the tensors that are alive."""

import numpy as np

from studio.engine.kernel import kernel
from studio.engine.lowering import Lowered
from studio.model.arrays import Floats, Ints
from studio.model.graph import Graph
from studio.model.plan import Plan
from studio.model.result import Placement
from studio.model.timeline import Buffers, Timeline


def lifetimes(lowered: Lowered, timeline: Timeline) -> Buffers:
    """A copy lives from the start of the first task that touches it to the end of the last."""
    born, died = _spans(lowered.uses, timeline.start, timeline.end, len(lowered.stays))
    return Buffers(lowered.stays[:, 0].copy(), lowered.stays[:, 1].copy(), born, died)


@kernel
def _spans(uses: Ints, start: Floats, end: Floats, stay_count: int) -> tuple[Floats, Floats]:
    born, died = np.full(stay_count, np.inf), np.zeros(stay_count)
    for row in range(len(uses)):
        stay, task = uses[row, 0], uses[row, 1]
        born[stay], died[stay] = min(born[stay], start[task]), max(died[stay], end[task])
    return born, died


def resident_bytes(plan: Plan, placement: Placement, device: int) -> int:
    pairs = zip(plan.partitions, placement.partitions, strict=True)
    return sum(
        figures.weight_bytes * partition.replication for partition, figures in pairs if device in figures.devices
    )


def live_bytes(graph: Graph, buffers: Buffers, device: int) -> tuple[Floats, Ints]:
    """A step curve: the times at which the live bytes change, and their sum from each on."""
    here = np.flatnonzero(buffers.device == device)
    size = graph.tensors.bytes[buffers.tensor[here]]
    times = np.concatenate(([0.0], buffers.died[here], buffers.born[here]))
    by_time = np.argsort(times, kind="stable")
    times, total = times[by_time], np.concatenate(([0], -size, size))[by_time].cumsum()
    settled = np.diff(times, append=np.inf) > 0  # Frees come first, so an instant's last sum is its largest.
    return times[settled], total[settled]


def alive_at(graph: Graph, buffers: Buffers, device: int, time_us: float) -> Ints:
    """Tensors, largest first; one that is alive for several microbatches is repeated."""
    tensors = buffers.tensor[(buffers.device == device) & (buffers.born <= time_us) & (time_us < buffers.died)]
    by_size: Ints = tensors[np.argsort(-graph.tensors.bytes[tensors], kind="stable")]
    return by_size
