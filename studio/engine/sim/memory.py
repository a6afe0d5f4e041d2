"""Memory over the simulated timeline: weights and optimizer state, plus the gradients and activations alive."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from studio.engine.core.dataflow import dataflow, once_per_step
from studio.engine.core.kernel import kernel
from studio.engine.core.memo import per_graph
from studio.engine.place.footprint import held_bytes, stated_by_tensor
from studio.engine.sim.lowering import Lowered
from studio.engine.sim.torch_pipelining import Kept
from studio.model import kinds
from studio.model.arrays import NONE, Flags, Floats, Ints, unique_pairs
from studio.model.graph import Graph, Phase
from studio.model.plan import Plan
from studio.model.result import Placement
from studio.model.timeline import Buffers, Timeline


@dataclass(frozen=True, eq=False)
class LiveBytes:
    """Step curves of one device: the times at which something changes, and the bytes from each on."""

    times: Floats
    total: Ints
    gradients: Ints

    def step_at(self, time_us: float) -> int:
        return max(int(np.searchsorted(self.times, time_us, "right")) - 1, 0)


def lifetimes(graph: Graph, lowered: Lowered, timeline: Timeline, kept: Kept | None = None) -> Buffers:
    """A copy lives from the start of the first task that touches it, or a view of it, to the end of the last.

    A weight's gradient is one buffer on each device, from when it is first made to the end of the step.
    """
    copies, uses, tasks = lowered.routes.copies, lowered.routes.uses, timeline.tasks
    op_of = np.where(tasks.tensor == NONE, tasks.op, NONE)
    owner = _owners(copies, uses, op_of, graph.producer, viewed_tensors(graph), graph.tensors.is_weight)
    born, died = _spans(np.concatenate((uses, kept.uses)) if kept else uses, owner, timeline.start, timeline.end)
    if kept:
        born[kept.always], died[kept.always] = 0.0, timeline.makespan
    own = np.flatnonzero(owner == np.arange(len(owner)))
    tensor, device, born, died = copies[own, 0], copies[own, 2], born[own], died[own]
    if not graph.phases.any():
        return Buffers(tensor, device, born, died, np.zeros(len(tensor), bool))
    accumulator, in_place = accumulators(graph)
    adds = accumulator[tensor] != NONE
    others, width = ~adds & ~in_place[tensor], int(device.max(initial=0)) + 1
    sums, sum_of = np.unique(accumulator[tensor[adds]] * width + device[adds], return_inverse=True)
    first = np.full(len(sums), np.inf)
    np.minimum.at(first, sum_of, born[adds])
    if graph.having("resident_gradients").any():  # Mixed-precision frameworks allocate them before the step.
        first[:] = 0.0
    is_temporary_gradient = (graph.phases == Phase.WEIGHT_GRAD) & graph.having("derived_from")
    return Buffers(
        np.concatenate((tensor[others], sums // width)),
        np.concatenate((device[others], sums % width)),
        np.concatenate((born[others], first)),
        np.concatenate((died[others], np.full(len(sums), timeline.makespan))),
        np.concatenate(
            (
                is_temporary_gradient[graph.producer[tensor[others]]] & (graph.producer[tensor[others]] != NONE),
                np.ones(len(sums), bool),
            )
        ),
    )


@per_graph
def accumulators(graph: Graph) -> tuple[Ints, Flags]:
    """By tensor: the gradient that it is added to, or `NONE`; and whether it only overwrites a gradient or a weight."""
    flow, once = dataflow(graph), once_per_step(graph)
    is_made, phase = flow.maker != NONE, graph.phases[flow.maker]
    is_final = (np.diff(flow.readers.starts) == 0) & (phase == Phase.WEIGHT_GRAD)
    is_final[flow.reads.items[once[flow.reads.rows]]] = True
    is_gradient = is_made & is_final & (phase != Phase.FORWARD) & ~once[flow.maker]
    accumulator = np.where(is_gradient, np.arange(len(is_made)), NONE)
    for op in np.flatnonzero(graph.having("once") & graph.kinds.among(["Sum"])).tolist():
        parts = graph.inputs[op][is_gradient[graph.inputs[op]]]
        if len(graph.outputs[op]):
            accumulator[parts] = graph.outputs[op][0]
    in_place = is_made & (once & (graph.is_collective | graph.having("derived_from")))[flow.maker]
    in_place[graph.outputs.items[graph.outputs.starts[1:][graph.having("scratch")] - 1]] = False
    return accumulator, in_place


@per_graph
def viewed_tensors(graph: Graph) -> Ints:
    """By tensor, the tensor whose buffer it shares, or `NONE`. A weight's gradient always has a buffer of its own."""
    viewed, sizes = np.full(len(graph.tensors), NONE), graph.tensors.bytes
    made, op = graph.outputs.items, graph.outputs.rows
    is_view = graph.having("view")
    shares = (graph.kinds.among(kinds.ALIASES) | is_view | graph.having("in_place")) & (
        np.diff(graph.inputs.starts) > 0
    )
    made, op = made[shares[op]], op[shares[op]]
    source = graph.inputs.items[graph.inputs.starts[op]]
    alike = (sizes[made] == sizes[source]) | (is_view[op] & (sizes[source] > 0))
    viewed[made[alike]] = source[alike]
    if graph.phases.any():
        viewed[accumulators(graph)[0] != NONE] = NONE
    return viewed


@kernel
def _owners(copies: Ints, uses: Ints, op_of: Ints, producer: Ints, viewed: Ints, is_weight: Flags) -> Ints:
    """By copy, the copy whose buffer it is in: itself, that of a view's input, or `NONE` for a view of a weight."""
    owner, read_by = np.arange(len(copies)), np.full(len(op_of), NONE)
    input_of = np.full(max(op_of) + 2, NONE)  # By op; the last entry is for transfers.
    for tensor in range(len(viewed)):
        if viewed[tensor] != NONE:
            input_of[producer[tensor]] = viewed[tensor]
    for row in range(len(uses)):
        if input_of[op_of[uses[row, 1]]] == copies[uses[row, 0], 0]:
            read_by[uses[row, 1]] = uses[row, 0]
    for row in range(len(uses)):
        copy, task = uses[row, 0], uses[row, 1]
        tensor = copies[copy, 0]
        makes_view = viewed[tensor] != NONE and op_of[task] == producer[tensor]
        if makes_view and (read_by[task] != NONE or is_weight[viewed[tensor]]):
            owner[copy] = read_by[task]
    for copy in range(len(owner)):
        while owner[copy] != NONE and owner[owner[copy]] != owner[copy]:
            owner[copy] = owner[owner[copy]]
    return owner


@kernel
def _spans(uses: Ints, owner: Ints, start: Floats, end: Floats) -> tuple[Floats, Floats]:
    born, died = np.full(len(owner), np.inf), np.zeros(len(owner))
    for row in range(len(uses)):
        copy, task = owner[uses[row, 0]], uses[row, 1]
        if copy != NONE:
            born[copy], died[copy] = min(born[copy], start[task]), max(died[copy], end[task])
    return born, died


def resident_bytes(graph: Graph, plan: Plan, placement: Placement, device_count: int) -> list[tuple[int, int]]:
    """By device, its weights and their optimizer state. A weight that several of its partitions read counts once."""
    reader, weight = _weight_readers(graph)
    partition, weight = unique_pairs(placement.partition_of[reader], weight)
    starts = partition.searchsorted(np.arange(len(plan.partitions) + 1))
    copies: dict[int, dict[int, list[Ints]]] = {}
    for position, figures in enumerate(placement.partitions):
        for device in set(figures.devices):
            by_count = copies.setdefault(device, {}).setdefault(plan.partitions[position].replication, [])
            by_count.append(weight[starts[position] : starts[position + 1]])
    held, state = [(0, 0)] * device_count, optimizer_state(graph)
    for device, by_replication in copies.items():
        counts = np.zeros(len(graph.tensors), np.int64)
        for replication, weights in sorted(by_replication.items()):
            counts[np.concatenate(weights)] = replication
        held[device] = int(counts @ held_bytes(graph)), int(counts @ state)
    return held


@per_graph
def _weight_readers(graph: Graph) -> tuple[Ints, Ints]:
    reads = dataflow(graph).reads
    entries = np.flatnonzero(graph.tensors.is_weight[reads.items])
    return reads.rows[entries], reads.items[entries]


@per_graph
def optimizer_state(graph: Graph) -> Ints:
    """By tensor, the bytes that the optimizer keeps for it, as its update states. In serving, the KV cache."""
    return stated_by_tensor(graph, "state_bytes", np.zeros(len(graph.tensors), np.int64))


_curves: WeakKeyDictionary[Buffers, dict[int, LiveBytes]] = WeakKeyDictionary()


def live_bytes(graph: Graph, buffers: Buffers, device: int) -> LiveBytes:
    """Kept as long as the buffers are, since the timeline draws the curves in which `evaluate` found the peaks."""
    known = _curves.setdefault(buffers, {})
    if device not in known:
        known[device] = _live_bytes(graph, buffers, device)
    return known[device]


def _live_bytes(graph: Graph, buffers: Buffers, device: int) -> LiveBytes:
    here = np.flatnonzero(buffers.device == device)
    size, is_gradient = graph.tensors.bytes[buffers.tensor[here]], buffers.is_gradient[here]
    times = np.concatenate(([0.0], buffers.died[here], buffers.born[here]))
    by_time = np.argsort(times, kind="stable")
    times = times[by_time]
    settled = np.ones(len(times), bool)  # Frees come first, so an instant's last sum is its largest.
    settled[:-1] = times[1:] > times[:-1]

    def curve(sizes: Ints) -> Ints:
        sums: Ints = np.concatenate(([0], -sizes, sizes))[by_time].cumsum()[settled]
        return sums

    total = curve(size)
    return LiveBytes(times[settled], total, curve(size * is_gradient) if is_gradient.any() else np.zeros_like(total))


def _alive(buffers: Buffers, device: int, time_us: float) -> Flags:
    alive: Flags = (buffers.device == device) & (buffers.born <= time_us) & (time_us < buffers.died)
    return alive


def alive_at(graph: Graph, buffers: Buffers, device: int, time_us: float) -> list[tuple[int, int, int]]:
    """Each tensor, its copies (one for each microbatch in flight) and their bytes together; largest first."""
    tensors, copies = np.unique(buffers.tensor[_alive(buffers, device, time_us)], return_counts=True)
    sizes = graph.tensors.bytes[tensors] * copies
    by_size = np.argsort(-sizes, kind="stable").tolist()
    return [(int(tensors[row]), int(copies[row]), int(sizes[row])) for row in by_size]
