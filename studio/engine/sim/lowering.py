"""From placed ops to tasks: one for each op and microbatch, and the transfers between them."""

from dataclasses import dataclass

import numpy as np

from studio.engine.core.dataflow import dataflow, once_per_step
from studio.engine.core.memo import per_graph
from studio.engine.cost.collectives import message_bytes
from studio.engine.place.step import Step, stream_slots
from studio.engine.sim.routing import DIRECT, DOWNLOAD, Routes, route
from studio.model import kinds
from studio.model.arrays import NONE, Flags, Floats, Ints, Ragged, offsets
from studio.model.cluster import Cluster
from studio.model.errors import InputError
from studio.model.graph import Graph, Waits
from studio.model.result import Placement
from studio.model.timeline import COMPUTE, RECEIVE, SEND, Activity, Tasks, TimeSource

MAX_TASKS = 20_000_000

_ACTIVITIES = {
    **dict.fromkeys(kinds.COMMUNICATION, Activity.COLLECTIVE),
    kinds.ARRIVAL: Activity.WAITING,
    kinds.MEMCPY: Activity.COPY,
    kinds.MEMSET: Activity.COPY,
    kinds.HOST: Activity.HOST,
    kinds.DELAY: Activity.DELAY,
}


@dataclass(frozen=True, eq=False)
class Lowered:
    tasks: Tasks
    task_of: Ints
    """By microbatch and op. Transfers are numbered after all of these."""
    sequence: Ints
    """Those tasks, microbatch by microbatch, each in launch order."""
    routes: Routes


def lower(step: Step, cluster: Cluster, microbatches: int, order: Ints) -> Lowered:
    """`order` is the launch order of one microbatch's ops."""
    graph, placement, costs = step.graph, step.placement, step.work.costs
    if len(graph) * microbatches > MAX_TASKS:
        raise InputError(
            f"{microbatches:,} microbatches of {len(graph):,} ops are more than the {MAX_TASKS:,} tasks "
            "that can be simulated; use fewer microbatches."
        )
    flow = dataflow(graph)
    slots, slot_of = stream_slots(graph)
    serving = [
        [part.devices[turn % len(part.devices)] for part in placement.partitions] for turn in range(microbatches)
    ]
    device_of = np.array(serving)[:, placement.partition_of]
    once = once_per_step(graph)
    runs = ~once | (np.arange(microbatches) == microbatches - 1)[:, None]
    task_of = runs.cumsum().reshape(runs.shape) - 1
    task_of[:, once], device_of[:, once] = task_of[-1, once], device_of[-1, once]
    turn, op = np.nonzero(runs)
    device = device_of[runs]
    duration = costs.time_us[costs.type_of[device], op]
    overlaps = np.array([each.overlap for each in cluster.devices])
    slot = np.where(graph.is_collective[op] & ~overlaps[device], COMPUTE, slot_of[op])

    routes = route(
        task_of,
        device_of,
        once,
        flow.maker,
        flow.readers.starts,
        flow.readers.items,
        (graph.tensors.sizes != 0) | ~np.isnan(graph.tensors.transfer_us),
        (graph.tensors.bytes > 0) & ~graph.tensors.is_weight,
        np.array([each.host for each in cluster.devices]),
        cluster.transport == "host",
    )
    hops = routes.hops
    tensor, microbatch, sender, receiver, leg = hops.T
    stream, peer_stream = _transfer_streams(overlaps, len(slots), sender, receiver, leg)
    stated = graph.tensors.transfer_us[tensor]
    estimated = _link_us(cluster, sender, receiver, graph.tensors.bytes[tensor])
    transfer_source = np.where(graph.tensors.sizes[tensor] < 0, TimeSource.UNKNOWN, TimeSource.ESTIMATED)
    successors, lag = _dependencies(
        graph, _with_host_waits(graph, order, placement), task_of, routes.edges, op, duration, len(op) + len(hops)
    )
    tasks = Tasks(
        slots=slots,
        op=np.concatenate((op, flow.maker[tensor])),
        tensor=np.concatenate((np.full(len(op), NONE), tensor)),
        bytes=np.concatenate((message_bytes(graph)[op], graph.tensors.bytes[tensor])),
        activity=np.concatenate((activities(graph)[op], np.full(len(hops), Activity.TRANSFER))),
        microbatch=np.concatenate((turn, microbatch)),
        duration=np.concatenate((duration, np.where(np.isnan(stated), estimated, stated))),
        time_source=np.concatenate(
            (costs.source[costs.type_of[device], op], np.where(np.isnan(stated), transfer_source, TimeSource.STATED))
        ),
        stream=np.concatenate((device * len(slots) + slot, stream)),
        peer_stream=np.concatenate((np.full(len(op), NONE), peer_stream)),
        successors=successors,
        lag=lag,
    )
    return Lowered(tasks, task_of, task_of[:, order][runs[:, order]], routes)


@per_graph
def activities(graph: Graph) -> Ints:
    by_kind = [_ACTIVITIES.get(kind, Activity.COMPUTE) for kind in graph.kinds.names]
    return np.array(by_kind, np.int64)[graph.kinds.codes]


def _transfer_streams(overlaps: Flags, slot_count: int, sender: Ints, receiver: Ints, leg: Ints) -> tuple[Ints, Ints]:
    outgoing = sender * slot_count + np.where(overlaps[sender], SEND, COMPUTE)
    incoming = receiver * slot_count + np.where(overlaps[receiver], RECEIVE, COMPUTE)
    return np.where(leg == DOWNLOAD, incoming, outgoing), np.where(leg == DIRECT, incoming, NONE)


def _link_us(cluster: Cluster, sender: Ints, receiver: Ints, size: Ints) -> Floats:
    count = len(cluster.devices)
    pairs, pair_of = np.unique(sender * count + receiver, return_inverse=True)
    links = [cluster.link_between(cluster.devices[pair // count], cluster.devices[pair % count]) for pair in pairs]
    latency, bandwidth = np.array([(link.latency, link.bandwidth) for link in links]).reshape(-1, 2).T
    times: Floats = latency[pair_of] + size / bandwidth[pair_of] * 1e6
    return times


def _with_host_waits(graph: Graph, order: Ints, placement: Placement) -> Waits:
    """The host learns the size of a data-dependent all-to-all only as it starts, and launches no compute till then."""
    dynamic = (graph.having("dynamic") & graph.is_collective)[order]
    if not dynamic.any():
        return graph.waits
    computes, partition = ~(graph.is_collective | graph.constant)[order], placement.partition_of[order]
    pairs = []
    for part in np.unique(partition[dynamic]):
        blockers, later = np.flatnonzero(dynamic & (partition == part)), np.flatnonzero(computes & (partition == part))
        following = np.searchsorted(later, blockers)
        pairs.append((order[later[following[following < len(later)]]], order[blockers[following < len(later)]]))
    op, on = (np.concatenate(side) for side in zip(*pairs, strict=True))
    kept = once_per_step(graph)[op] >= once_per_step(graph)[on]
    added = Waits(op[kept], on[kept], np.zeros(kept.sum()), np.ones(kept.sum(), bool))
    return Waits(*map(np.concatenate, zip(vars(graph.waits).values(), vars(added).values(), strict=True)))


def _dependencies(
    graph: Graph, waits: Waits, task_of: Ints, edges: Ints, op: Ints, duration: Floats, count: int
) -> tuple[Ragged, Floats]:
    """Tensor edges, stated waits, and each constant op ahead of its first reader."""
    anchor = dataflow(graph).anchor
    constants = np.flatnonzero(anchor > np.arange(len(graph)))
    awaited = task_of[:, waits.on]
    before = np.concatenate((awaited.ravel(), task_of[:, constants].ravel(), edges[:, 0]))
    after = np.concatenate((task_of[:, waits.op].ravel(), task_of[:, anchor[constants]].ravel(), edges[:, 1]))
    lag = np.zeros(len(before))
    lag[: awaited.size] = (waits.lag_us - waits.from_start * duration[awaited]).ravel()
    if graph.having("overlapped").any():
        lag[len(lag) - len(edges) :] = -_overlap_us(graph, edges, op, duration)
    by_task = np.argsort(before, kind="stable")
    return Ragged(offsets(np.bincount(before, minlength=count)), after[by_task]), lag[by_task]


def _overlap_us(graph: Graph, edges: Ints, op: Ints, duration: Floats) -> Floats:
    """By edge, how long its two tasks run side by side.

    An overlapped collective and the matmul beside it go piece by piece, one for each rank, so all but one piece of
    the shorter is hidden: a gather under the op that reads it, and a reduction under the op that feeds it.
    """
    hidden = np.zeros(len(graph))
    for each in np.flatnonzero(graph.having("overlapped") & graph.is_collective).tolist():
        hidden[each] = 1 - 1 / graph.attributes[each].get("group_size", 1)
    gathers, is_matmul = graph.kinds.among(["AllGather"]), graph.kinds.among(kinds.MATMUL_KINDS)
    overlap, between_ops = np.zeros(len(edges)), np.flatnonzero(np.maximum(*edges.T) < len(op))
    before, after = edges[between_ops].T
    share = (hidden * gathers)[op[before]] * is_matmul[op[after]] + is_matmul[op[before]] * (hidden * ~gathers)[
        op[after]
    ]
    overlap[between_ops] = share * np.minimum(duration[before], duration[after])
    return overlap
