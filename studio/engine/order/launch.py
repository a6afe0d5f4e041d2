"""One launch order for all tasks, found by a pass in which transfers do not contend."""

from typing import NamedTuple

import numpy as np

from studio.engine.core.kernel import kernel, lean_kernel
from studio.model.arrays import NONE, Flags, Floats, Ints, Ragged, offsets
from studio.model.timeline import Activity, Tasks


def launch_order(tasks: Tasks, sequence: Ints, queue: Ints) -> Ints:
    """Merge the tasks of `sequence`, a topological order of all but the transfers, with the transfers.

    Tasks with the same stream and `queue` entry keep their order. A free stream goes on with the queue that it was
    serving if it can, as a runtime finishes a partition once begun; else with the task that has been ready longest,
    and only then with one that was ready from the start.
    """
    stream = np.where(tasks.activity == Activity.TRANSFER, NONE, tasks.stream)
    follower = _followers(sequence, queue * (int(stream.max()) + 1) + stream[sequence], len(tasks))
    return _started(tasks.duration, stream, np.zeros(0), follower, tasks.successors)


def list_schedule(duration: Floats, stream: Ints, rank: Floats, successors: Ragged) -> Ints:
    """The order in which ops start if each stream, whenever it is free, takes its ready op of least rank."""
    return _started(duration, stream, rank, np.full(len(rank), NONE), successors)


def _started(duration: Floats, stream: Ints, rank: Floats, follower: Ints, successors: Ragged) -> Ints:
    missing = np.bincount(successors.items, minlength=len(duration))
    missing[follower[follower != NONE]] += 1
    heap_starts = offsets(np.bincount(stream[stream != NONE]))
    return _greedy_pass(duration, stream, rank, follower, missing, successors.starts, successors.items, heap_starts)


@kernel
def _followers(sequence: Ints, queue: Ints, task_count: int) -> Ints:
    """The next task of each task's queue."""
    follower = np.full(task_count, NONE)
    last = np.full(max(queue) + 1, NONE)
    for position in range(len(sequence)):
        if last[queue[position]] != NONE:
            follower[last[queue[position]]] = sequence[position]
        last[queue[position]] = sequence[position]
    return follower


@lean_kernel
def _push(keys: Floats, items: Ints, base: int, size: int, key: float, item: int) -> None:
    """Add to the min-heap of `size` entries that begins at `base`. Ties go to the lower item."""
    hole = size
    while hole:
        parent = base + (hole - 1) // 2
        if keys[parent] < key or (keys[parent] == key and items[parent] < item):
            break
        keys[base + hole], items[base + hole] = keys[parent], items[parent]
        hole = parent - base
    keys[base + hole], items[base + hole] = key, item


@lean_kernel
def _pop(keys: Floats, items: Ints, base: int, size: int) -> int:
    """Take the least item from such a heap, by moving the hole to a leaf and pushing the last entry from there."""
    least: int = items[base]
    hole, size = 0, size - 1
    while 2 * hole + 1 < size:
        child = base + 2 * hole + 1
        if child + 1 < base + size and (
            keys[child + 1] < keys[child] or (keys[child + 1] == keys[child] and items[child + 1] < items[child])
        ):
            child += 1
        keys[base + hole], items[base + hole] = keys[child], items[child]
        hole = child - base
    if size:
        _push(keys, items, base, hole, keys[base + size], items[base + size])
    return least


class _Pass(NamedTuple):
    # By task.
    duration: Floats
    stream: Ints
    rank: Floats
    follower: Ints
    missing: Ints
    order: Ints
    # A heap of the running tasks, by their ends. It starts at `heap_starts[0]`: a literal 0 would compile twice.
    end_times: Floats
    running: Ints
    # For each stream, a heap of its ready tasks, by rank.
    heap_starts: Ints
    ready_count: Ints
    ready_ranks: Floats
    ready: Ints
    # By stream.
    busy: Flags
    goes_on_with: Ints
    """The follower of the task that it finished last."""
    next_up: Ints
    """That follower, once it is ready."""
    to_visit: Ints
    """Streams that may be able to start a task."""
    counts: Ints


_LAUNCHED, _RUNNING, _TO_VISIT = range(3)


@kernel
def _greedy_pass(
    duration: Floats,
    stream: Ints,
    rank: Floats,
    follower: Ints,
    prerequisites: Ints,
    successor_starts: Ints,
    successors: Ints,
    heap_starts: Ints,
) -> Ints:
    """Tasks in the order in which they start. With no ranks, first come is first served."""
    count, streams = len(duration), len(heap_starts) - 1
    state = _Pass(
        duration,
        stream,
        rank,
        follower,
        prerequisites.copy(),
        np.empty(count, np.int64),
        np.empty(count),
        np.empty(count, np.int64),
        heap_starts,
        np.zeros(streams, np.int64),
        np.empty(count),
        np.empty(count, np.int64),
        np.zeros(streams, np.bool_),
        np.full(streams, NONE),
        np.full(streams, NONE),
        np.empty(2 * count, np.int64),
        np.zeros(3, np.int64),
    )
    now, counts = 0.0, state.counts
    for task in range(count):
        if not prerequisites[task]:
            _release(state, task, now)
    while True:
        # Streams choose only after all that ends at this instant has ended.
        if not counts[_RUNNING] or state.end_times[0] > now:
            _start_free_streams(state, now)
            if not counts[_RUNNING]:
                return state.order[: counts[_LAUNCHED]]
        now = state.end_times[0]
        done = _finish_earliest(state)
        last = successor_starts[done + 1]
        for entry in range(successor_starts[done], last + (follower[done] != NONE)):
            task = successors[entry] if entry < last else follower[done]
            state.missing[task] -= 1
            if not state.missing[task]:
                _release(state, task, now)


@lean_kernel
def _release(state: _Pass, task: int, now: float) -> None:
    """The task is ready. One with no stream starts at once."""
    lane = state.stream[task]
    if lane == NONE:
        _launch(state, task, now)
        return
    if state.goes_on_with[lane] == task:
        state.next_up[lane] = task
    else:
        key = state.rank[task] if len(state.rank) else now if now else np.inf
        _push(state.ready_ranks, state.ready, state.heap_starts[lane], state.ready_count[lane], key, task)
        state.ready_count[lane] += 1
    _visit_later(state, lane)


@lean_kernel
def _start_free_streams(state: _Pass, now: float) -> None:
    for position in range(state.counts[_TO_VISIT]):
        lane = state.to_visit[position]
        task = state.next_up[lane]
        if state.busy[lane] or (task == NONE and not state.ready_count[lane]):
            continue
        if task == NONE:
            task = _pop(state.ready_ranks, state.ready, state.heap_starts[lane], state.ready_count[lane])
            state.ready_count[lane] -= 1
        state.busy[lane], state.next_up[lane], state.goes_on_with[lane] = True, NONE, NONE
        _launch(state, task, now)
    state.counts[_TO_VISIT] = 0


@lean_kernel
def _launch(state: _Pass, task: int, now: float) -> None:
    state.order[state.counts[_LAUNCHED]] = task
    _push(
        state.end_times, state.running, state.heap_starts[0], state.counts[_RUNNING], now + state.duration[task], task
    )
    state.counts[_LAUNCHED] += 1
    state.counts[_RUNNING] += 1


@lean_kernel
def _finish_earliest(state: _Pass) -> int:
    done = _pop(state.end_times, state.running, state.heap_starts[0], state.counts[_RUNNING])
    state.counts[_RUNNING] -= 1
    lane = state.stream[done]
    if lane != NONE:
        state.busy[lane] = False
        state.goes_on_with[lane] = state.follower[done]
        _visit_later(state, lane)
    return done


@lean_kernel
def _visit_later(state: _Pass, lane: int) -> None:
    state.to_visit[state.counts[_TO_VISIT]] = lane
    state.counts[_TO_VISIT] += 1
