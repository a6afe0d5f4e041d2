"""From placed ops to tasks: one for each op and microbatch, and the transfers between them."""

from dataclasses import dataclass

import numpy as np

from studio.engine.cost.collectives import message_bytes
from studio.engine.cost.times import Costs
from studio.engine.dataflow import dataflow
from studio.engine.kernel import kernel
from studio.engine.memo import per_graph
from studio.model.arrays import NONE, Flags, Floats, Ints, Ragged, offsets
from studio.model.cluster import Cluster
from studio.model.errors import InputError
from studio.model.graph import Graph
from studio.model.result import Placement
from studio.model.timeline import COMPUTE, RECEIVE, SEND, USUAL_SLOTS, Activity, Tasks, TimeSource

MAX_TASKS = 20_000_000
_DIRECT, _UPLOAD, _DOWNLOAD = range(3)


@dataclass(frozen=True, eq=False)
class Lowered:
    tasks: Tasks
    task_of: Ints
    """By microbatch and op. Transfers are numbered after all of these."""
    stays: Ints
    """A (tensor, device) row for each stay of a tensor on a device."""
    uses: Ints
    """(stay, task) rows: the task makes, reads or sends that copy."""


def lower(graph: Graph, cluster: Cluster, placement: Placement, costs: Costs, microbatches: int) -> Lowered:
    if len(graph) * microbatches > MAX_TASKS:
        raise InputError(
            f"{microbatches:,} microbatches of {len(graph):,} ops are more than the {MAX_TASKS:,} tasks "
            "that can be simulated; use fewer microbatches."
        )
    flow = dataflow(graph)
    slots, slot_of = _stream_slots(graph)
    serving = [
        [part.devices[turn % len(part.devices)] for part in placement.partitions] for turn in range(microbatches)
    ]
    device_of = np.array(serving)[:, placement.partition_of]
    task_of = np.arange(device_of.size).reshape(device_of.shape)
    op = np.tile(np.arange(len(graph)), microbatches)
    device = device_of.ravel()
    duration = costs.time_us[costs.type_of[device], op]

    hops, edges, stays, uses = _route(
        task_of,
        device_of,
        flow.maker,
        flow.readers.starts,
        flow.readers.items,
        (graph.tensors.sizes != 0) | ~np.isnan(graph.tensors.transfer_us),
        (graph.tensors.bytes > 0) & ~graph.tensors.is_weight,
        np.array([each.host for each in cluster.devices]),
        cluster.transport == "host",
    )
    tensor, microbatch, sender, receiver, leg = hops.T
    stream, peer_stream = _transfer_streams(cluster, len(slots), sender, receiver, leg)
    stated = graph.tensors.transfer_us[tensor]
    estimated = _link_us(cluster, sender, receiver, graph.tensors.bytes[tensor])
    transfer_source = np.where(graph.tensors.sizes[tensor] < 0, TimeSource.UNKNOWN, TimeSource.ESTIMATED)
    successors, lag = _dependencies(graph, task_of, edges, duration, len(op) + len(hops))
    tasks = Tasks(
        slots=slots,
        op=np.concatenate((op, flow.maker[tensor])),
        tensor=np.concatenate((np.full(len(op), NONE), tensor)),
        bytes=np.concatenate((message_bytes(graph)[op], graph.tensors.bytes[tensor])),
        activity=np.concatenate(
            (
                np.where(graph.is_collective, Activity.COLLECTIVE, Activity.COMPUTE)[op],
                np.full(len(hops), Activity.TRANSFER),
            )
        ),
        microbatch=np.concatenate((np.repeat(np.arange(microbatches), len(graph)), microbatch)),
        duration=np.concatenate((duration, np.where(np.isnan(stated), estimated, stated))),
        time_source=np.concatenate(
            (costs.source[costs.type_of[device], op], np.where(np.isnan(stated), transfer_source, TimeSource.STATED))
        ),
        stream=np.concatenate((device * len(slots) + slot_of[op], stream)),
        peer_stream=np.concatenate((np.full(len(op), NONE), peer_stream)),
        successors=successors,
        lag=lag,
    )
    return Lowered(tasks, task_of, stays, uses)


@per_graph
def _stream_slots(graph: Graph) -> tuple[tuple[str, ...], Ints]:
    slots = {name: slot for slot, name in enumerate(USUAL_SLOTS)}
    slot_of = np.full(len(graph), COMPUTE)
    for code, name in enumerate(graph.streams.names):
        ops = (graph.streams.codes == code) & (graph.is_collective | bool(name))
        if ops.any():
            slot_of[ops] = slots.setdefault(name or "collective", len(slots))
    return tuple(slots), slot_of


def _transfer_streams(cluster: Cluster, slot_count: int, sender: Ints, receiver: Ints, leg: Ints) -> tuple[Ints, Ints]:
    overlaps = np.array([device.overlap for device in cluster.devices])
    outgoing = sender * slot_count + np.where(overlaps[sender], SEND, COMPUTE)
    incoming = receiver * slot_count + np.where(overlaps[receiver], RECEIVE, COMPUTE)
    return np.where(leg == _DOWNLOAD, incoming, outgoing), np.where(leg == _DIRECT, incoming, NONE)


def _link_us(cluster: Cluster, sender: Ints, receiver: Ints, size: Ints) -> Floats:
    count = len(cluster.devices)
    pairs, pair_of = np.unique(sender * count + receiver, return_inverse=True)
    links = [cluster.link_between(cluster.devices[pair // count], cluster.devices[pair % count]) for pair in pairs]
    latency, bandwidth = np.array([(link.latency, link.bandwidth) for link in links]).reshape(-1, 2).T
    times: Floats = latency[pair_of] + size / bandwidth[pair_of] * 1e6
    return times


def _dependencies(graph: Graph, task_of: Ints, edges: Ints, duration: Floats, count: int) -> tuple[Ragged, Floats]:
    """Tensor edges, stated waits, and each constant op ahead of its first reader."""
    waits, anchor = graph.waits, dataflow(graph).anchor
    constants = np.flatnonzero(anchor > np.arange(len(graph)))
    awaited = task_of[:, waits.on]
    before = np.concatenate((awaited.ravel(), task_of[:, constants].ravel(), edges[:, 0]))
    after = np.concatenate((task_of[:, waits.op].ravel(), task_of[:, anchor[constants]].ravel(), edges[:, 1]))
    lag = np.zeros(len(before))
    lag[: awaited.size] = (waits.lag_us - waits.from_start * duration[awaited]).ravel()
    by_task = np.argsort(before, kind="stable")
    return Ragged(offsets(np.bincount(before, minlength=count)), after[by_task]), lag[by_task]


@kernel
def _route(
    task_of: Ints,
    device_of: Ints,
    maker: Ints,
    reader_starts: Ints,
    readers: Ints,
    travels: Flags,
    takes_room: Flags,
    is_host: Flags,
    via_host: bool,
) -> tuple[Ints, Ints, Ints, Ints]:
    """Bring each tensor to each device that reads it, once.

    Returns rows of hops (tensor, microbatch, sender, receiver, leg), edges (before, after), stays and uses.
    """
    microbatches, most = len(task_of), len(task_of) * (len(readers) + len(maker))
    hops, edges = np.empty((most, 5), np.int64), np.empty((2 * most, 2), np.int64)
    stays, uses = np.empty((most, 2), np.int64), np.empty((3 * most, 2), np.int64)
    hop_count = edge_count = stay_count = use_count = 0
    seen = np.full(len(is_host), NONE)
    arrival = np.empty(len(is_host), np.int64)
    stay_on = np.empty(len(is_host), np.int64)

    for microbatch in range(microbatches):
        for tensor in range(len(maker)):
            stamp = microbatch * len(maker) + tensor
            made = home = uploaded = NONE
            if maker[tensor] != NONE:
                made, home = task_of[microbatch, maker[tensor]], device_of[microbatch, maker[tensor]]
            # The first round is for the maker's own device, where the tensor is even if nothing reads it.
            for entry in range(reader_starts[tensor] - (made != NONE), reader_starts[tensor + 1]):
                reads = entry >= reader_starts[tensor]
                task = task_of[microbatch, readers[entry]] if reads else made
                device = device_of[microbatch, readers[entry]] if reads else home
                if seen[device] != stamp:
                    seen[device], arrival[device], stay_on[device] = stamp, made, stay_count
                    if takes_room[tensor]:
                        stays[stay_count, 0], stays[stay_count, 1] = tensor, device
                        stay_count += 1
                    crosses = made != NONE and device != home and travels[tensor]
                    for leg in range(_DOWNLOAD + 1 if crosses else 0):
                        if via_host == (leg == _DIRECT) or (leg == _DOWNLOAD and is_host[device]):
                            continue
                        if leg == _UPLOAD and (uploaded != NONE or is_host[home]):
                            arrival[device] = made if uploaded == NONE else uploaded
                            continue
                        hop = task_of.size + hop_count
                        sender, receiver = device if leg == _DOWNLOAD else home, home if leg == _UPLOAD else device
                        hops[hop_count, 0], hops[hop_count, 1], hops[hop_count, 4] = tensor, microbatch, leg
                        hops[hop_count, 2], hops[hop_count, 3] = sender, receiver
                        edges[edge_count, 0], edges[edge_count, 1] = arrival[device], hop
                        hop_count, edge_count, arrival[device] = hop_count + 1, edge_count + 1, hop
                        if leg == _UPLOAD:
                            uploaded = hop
                        if takes_room[tensor]:
                            source = home if is_host[home] else sender  # A download reads a host device's own copy.
                            uses[use_count, 0], uses[use_count, 1] = stay_on[source], hop
                            uses[use_count + 1, 0], uses[use_count + 1, 1] = stay_on[receiver], hop
                            use_count += 1 if source == receiver else 2
                    if crosses and takes_room[tensor] and is_host[device] and uploaded != NONE:
                        uses[use_count, 0], uses[use_count, 1] = stay_on[device], uploaded
                        use_count += 1
                if reads and made != NONE:
                    edges[edge_count, 0], edges[edge_count, 1] = arrival[device], task
                    edge_count += 1
                if takes_room[tensor]:
                    uses[use_count, 0], uses[use_count, 1] = stay_on[device], task
                    use_count += 1
    return hops[:hop_count], edges[:edge_count], stays[:stay_count], uses[:use_count]
