"""Routing: the transfers that bring each tensor, once, to each device that reads it."""

from typing import NamedTuple

import numpy as np

from studio.engine.core.kernel import kernel, lean_kernel
from studio.model.arrays import NONE, Flags, Ints

DIRECT, UPLOAD, DOWNLOAD = range(3)
"""The legs of a transfer: from device to device, to the host, and from the host."""


class Routes(NamedTuple):
    hops: Ints
    """Rows of tensor, microbatch, sender, receiver and leg. Their tasks are numbered after those of the ops."""
    edges: Ints
    """Rows of a task and one that must wait for it."""
    copies: Ints
    """Rows of tensor, microbatch and device: one for each copy of a tensor that takes memory."""
    uses: Ints
    """Rows of a copy and a task that makes, reads or sends it."""


class _Router(NamedTuple):
    routes: Routes
    filled: Ints
    """How many rows of each table of `routes` are in use."""
    first_hop: int
    is_host: Flags
    via_host: bool
    holds: Ints
    """By device, the `stamp` of the latest value that it has a copy of."""
    copy_on: Ints
    """By device, the row of that copy."""
    arrival: Ints
    """By device, the task after which that copy is there."""


class _Value(NamedTuple):
    """A tensor in one microbatch."""

    tensor: int
    microbatch: int
    stamp: int
    made: int
    """The task that makes it, or `NONE` for an input or a weight."""
    home: int
    """The device of that task."""
    takes_room: bool


_HOPS, _EDGES, _COPIES, _USES = range(4)


@kernel
def route(
    task_of: Ints,
    device_of: Ints,
    once: Flags,
    maker: Ints,
    reader_starts: Ints,
    readers: Ints,
    travels: Flags,
    takes_room: Flags,
    is_host: Flags,
    via_host: bool,
) -> Routes:
    """`task_of` and `device_of` go by microbatch and op. Ops that run `once` do so in the last microbatch."""
    last, tensor_count = len(task_of) - 1, len(maker)
    router = _new_router(len(task_of) * (len(readers) + tensor_count), max(task_of[last]) + 1, is_host, via_host)
    for microbatch in range(last + 1):
        for tensor in range(tensor_count):
            op, stamp = maker[tensor], microbatch * tensor_count + tensor
            if op != NONE and once[op] and microbatch < last:
                continue
            made, home = (NONE, NONE) if op == NONE else (task_of[microbatch, op], device_of[microbatch, op])
            value, uploaded = _Value(tensor, microbatch, stamp, made, home, takes_room[tensor]), NONE
            if made != NONE:
                _add_copy(router, value, home)
                _add_use(router, value, home, made)
            for entry in range(reader_starts[tensor], reader_starts[tensor + 1]):
                reader = readers[entry]
                task, device = task_of[microbatch, reader], device_of[microbatch, reader]
                if once[reader] and microbatch < last:
                    _accumulate(router, value, task, task_of[last, op])
                    continue
                if router.holds[device] != stamp:
                    _add_copy(router, value, device)
                    if made != NONE and travels[tensor]:
                        uploaded = _transfer(router, value, device, uploaded)
                if made != NONE:
                    _add_edge(router, router.arrival[device], task)
                _add_use(router, value, device, task)
    hops, edges, copies, uses = router.routes
    filled = router.filled
    return Routes(hops[: filled[_HOPS]], edges[: filled[_EDGES]], copies[: filled[_COPIES]], uses[: filled[_USES]])


@kernel
def _new_router(most: int, first_hop: int, is_host: Flags, via_host: bool) -> _Router:
    """`most` is the number of times that a tensor is made or read."""
    routes = Routes(
        np.empty((most, 5), np.int64),
        np.empty((2 * most, 2), np.int64),
        np.empty((most, 3), np.int64),
        np.empty((3 * most, 2), np.int64),
    )
    holds = np.full(len(is_host), NONE)
    return _Router(routes, np.zeros(4, np.int64), first_hop, is_host, via_host, holds, holds.copy(), holds.copy())


@lean_kernel
def _accumulate(router: _Router, gradient: _Value, reader: int, last_made: int) -> None:
    """A gradient is summed where it is made: the first microbatch's buffer lives on, and only the last one travels."""
    if gradient.made != NONE:
        _add_edge(router, gradient.made, reader)
        if gradient.microbatch == 0:
            _add_use(router, gradient, gradient.home, last_made)


@lean_kernel
def _transfer(router: _Router, value: _Value, device: int, uploaded: int) -> int:
    """Bring the value to `device`. Returns the task that uploaded it to the host, which later readers share."""
    home = value.home
    if not router.via_host:
        router.arrival[device] = hop = _add_hop(router, value, DIRECT, home, device, value.made)
        _add_use(router, value, home, hop)
        _add_use(router, value, device, hop)
        return uploaded
    if uploaded == NONE and not router.is_host[home]:
        uploaded = _add_hop(router, value, UPLOAD, home, home, value.made)
        _add_use(router, value, home, uploaded)
    arrival = value.made if uploaded == NONE else uploaded
    if not router.is_host[device]:
        arrival = _add_hop(router, value, DOWNLOAD, device, device, arrival)
        if router.is_host[home]:
            _add_use(router, value, home, arrival)
    if arrival != value.made:
        _add_use(router, value, device, arrival)
    router.arrival[device] = arrival
    return uploaded


@lean_kernel
def _add_hop(router: _Router, value: _Value, leg: int, sender: int, receiver: int, after: int) -> int:
    hops, row = router.routes.hops, _next_row(router, _HOPS)
    hops[row, 0], hops[row, 1] = value.tensor, value.microbatch
    hops[row, 2], hops[row, 3], hops[row, 4] = sender, receiver, leg
    _add_edge(router, after, router.first_hop + row)
    return router.first_hop + row


@lean_kernel
def _add_edge(router: _Router, before: int, after: int) -> None:
    edges, row = router.routes.edges, _next_row(router, _EDGES)
    edges[row, 0], edges[row, 1] = before, after


@lean_kernel
def _add_copy(router: _Router, value: _Value, device: int) -> None:
    router.holds[device], router.arrival[device] = value.stamp, value.made
    if value.takes_room:
        copies, row = router.routes.copies, _next_row(router, _COPIES)
        copies[row, 0], copies[row, 1], copies[row, 2] = value.tensor, value.microbatch, device
        router.copy_on[device] = row


@lean_kernel
def _add_use(router: _Router, value: _Value, device: int, task: int) -> None:
    if value.takes_room:
        uses, row = router.routes.uses, _next_row(router, _USES)
        uses[row, 0], uses[row, 1] = router.copy_on[device], task


@lean_kernel
def _next_row(router: _Router, table: int) -> int:
    row: int = router.filled[table]
    router.filled[table] = row + 1
    return row
