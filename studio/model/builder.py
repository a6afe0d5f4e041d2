"""The one way into a `Graph`: records go in, are checked and sorted, and columns come out."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from studio.model.arrays import NONE, Ints, Labels, Ragged, ints, offsets
from studio.model.dtypes import byte_size
from studio.model.errors import InputError, listing, suggestion
from studio.model.flops import count_flops
from studio.model.graph import UNSIZED, Graph, Phase, Role, Tensors, Waits

MAX_TENSOR_BYTES = 2**50
MAX_TOTAL_BYTES = 2**56
"""Far above any real model, and low enough that sums of sizes stay within 64 bits."""
MAX_AXES = 64
MAX_LENGTH = 2**62


@dataclass(slots=True)
class Tensor:
    """With neither `shape` nor `size` (in bytes), a tensor is unsized."""

    name: str
    shape: tuple[int, ...] | None = None
    dtype: str = "float32"
    role: Role = Role.ACTIVATION
    size: int | None = None
    batch_axis: int = NONE
    transfer_us: float = math.nan


class Wait(NamedTuple):
    on: str
    lag_us: float = 0.0
    from_start: bool = False


@dataclass(slots=True)
class Op:
    """An absent optional input or output is the empty name. FLOPs left out are counted from the shapes."""

    name: str
    kind: str
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    module: str = ""
    phase: Phase = Phase.FORWARD
    flops: float | None = None
    time_us: float = math.nan
    backend_time_us: Mapping[str, float] | None = None
    constant: bool = False
    colocation: str = ""
    stream: str = ""
    waits: Sequence[Wait] = ()
    attributes: Mapping[str, Any] | None = None


@dataclass
class GraphBuilder:
    """Ops may come in any order. A tensor that is named but never added is empty, and only orders ops."""

    name: str
    ops: list[Op] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def from_graph(cls, graph: Graph) -> "GraphBuilder":
        """Fresh records of all that a graph holds, to write out or to change and build again."""
        return cls(graph.name, list(_op_records(graph)), {tensor.name: tensor for tensor in _tensor_records(graph)})

    def add_tensor(self, tensor: Tensor) -> str:
        self.tensors[tensor.name] = tensor
        return tensor.name

    def add_op(self, op: Op) -> None:
        self.ops.append(op)

    def build(self) -> Graph:
        if not self.ops:
            raise InputError("the graph has no ops.")
        ops = _sorted_topologically(self.ops)
        tensors = dict(self.tensors)
        for op in ops:
            for name in chain(op.inputs, op.outputs):
                if name and name not in tensors:
                    tensors[name] = Tensor(name, size=0)
        columns = _tensor_columns(list(tensors.values()))
        backends = sorted({backend for op in ops for backend in op.backend_time_us or ()})
        return Graph(
            name=self.name.encode(errors="replace").decode(),  # A file's name need not be UTF-8.
            tensors=columns,
            names=tuple(op.name for op in ops),
            kinds=Labels.of(op.kind for op in ops),
            inputs=_ragged([op.inputs for op in ops], columns.index),
            outputs=_ragged([op.outputs for op in ops], columns.index),
            modules=Labels.of(_inherited_modules(ops)),
            phases=ints(op.phase for op in ops),
            flops=np.array([_flops(op, tensors) for op in ops], float),
            time_us=np.array([op.time_us for op in ops], float),
            backend_time_us={
                backend: np.array([(op.backend_time_us or {}).get(backend, math.nan) for op in ops], float)
                for backend in backends
            },
            constant=np.array([op.constant or _is_splat(op, tensors) for op in ops], bool),
            colocation=Labels.of(op.colocation for op in ops),
            streams=Labels.of(op.stream for op in ops),
            waits=_wait_columns(ops),
            attributes={position: op.attributes for position, op in enumerate(ops) if op.attributes},
        )


def _ragged(rows: list[Sequence[str]], index: Mapping[str, int]) -> Ragged:
    present = [[index[name] for name in row if name] for row in rows]
    return Ragged(offsets(ints(map(len, present))), ints(chain.from_iterable(present)))


def _is_splat(op: Op, tensors: Mapping[str, Tensor]) -> bool:
    """A tensor filled with one value is made anew wherever it is read, like any constant."""
    return (
        op.kind == "Splat" and not op.inputs and all(tensors[name].role != Role.OUTPUT for name in op.outputs if name)
    )


def _flops(op: Op, tensors: Mapping[str, Tensor]) -> float:
    if op.flops is not None:
        return op.flops
    inputs, outputs = ([tensors[name].shape if name else None for name in side] for side in (op.inputs, op.outputs))
    counted = count_flops(op.kind, inputs, outputs, op.attributes or {})
    return math.nan if counted is None else counted


def _size(tensor: Tensor) -> int:
    shape = tensor.shape
    if shape and len(shape) > MAX_AXES:
        raise InputError(f"tensor '{tensor.name}' has {len(shape):,} axes; the limit is {MAX_AXES}.")
    if shape and (min(shape) < 0 or max(shape) > MAX_LENGTH):
        raise InputError(f"tensor '{tensor.name}' has a negative length in its shape, or one above the limit of 2^62.")
    size = byte_size(shape, tensor.dtype) if shape is not None else tensor.size
    if size is not None and not 0 <= size <= MAX_TENSOR_BYTES:
        raise InputError(f"tensor '{tensor.name}' would take {size:,} bytes; a size lies between 0 and 1 PiB.")
    return UNSIZED if size is None else size


def _tensor_columns(tensors: list[Tensor]) -> Tensors:
    sizes = list(map(_size, tensors))
    if sum(sizes) > MAX_TOTAL_BYTES:
        raise InputError(f"the tensors would take more than {MAX_TOTAL_BYTES // 2**50} PiB in all, which is the limit.")
    return Tensors(
        names=tuple(tensor.name for tensor in tensors),
        shapes=tuple(tensor.shape for tensor in tensors),
        dtypes=Labels.of(tensor.dtype for tensor in tensors),
        sizes=ints(sizes),
        roles=ints(tensor.role for tensor in tensors),
        batch_axes=ints(tensor.batch_axis for tensor in tensors),
        transfer_us=np.array([tensor.transfer_us for tensor in tensors], float),
    )


def _wait_columns(ops: list[Op]) -> Waits:
    waits = [(position, wait) for position, op in enumerate(ops) for wait in op.waits]
    index = {op.name: position for position, op in enumerate(ops)} if waits else {}
    return Waits(
        op=ints(position for position, _ in waits),
        on=ints(index[wait.on] for _, wait in waits),
        lag_us=np.array([wait.lag_us for _, wait in waits], float),
        from_start=np.array([wait.from_start for _, wait in waits], bool),
    )


def _inherited_modules(ops: list[Op]) -> Iterator[str]:
    made_in: dict[str, str] = {}
    for op in ops:
        module = op.module or next((made_in[name] for name in op.inputs if name in made_in), "")
        if module:
            made_in.update((name, module) for name in op.outputs if name)
        yield module


def _prerequisites(ops: list[Op]) -> list[list[int]]:
    index: dict[str, int] = {}
    maker: dict[str, int] = {}
    for position, op in enumerate(ops):
        if index.setdefault(op.name, position) != position:
            raise InputError(f"two ops are named '{op.name}'; give each op a name of its own.")
        for name in op.outputs:
            if name and maker.setdefault(name, position) != position:
                raise InputError(f"tensor '{name}' is made by both '{ops[maker[name]].name}' and '{op.name}'.")
    prerequisites = [[maker[name] for name in op.inputs if name in maker] for op in ops]
    for op, before in zip(ops, prerequisites, strict=True):
        for wait in op.waits:
            if wait.on not in index:
                raise InputError(f"'{op.name}' waits for '{wait.on}', which is no op.{suggestion(wait.on, index)}")
            before.append(index[wait.on])
    return prerequisites


def _sorted_topologically(ops: list[Op]) -> list[Op]:
    prerequisites = _prerequisites(ops)
    if all(max(before, default=NONE) < position for position, before in enumerate(prerequisites)):
        return ops
    missing = [len(before) for before in prerequisites]
    users: list[list[int]] = [[] for _ in ops]
    for position, before in enumerate(prerequisites):
        for earlier in before:
            users[earlier].append(position)
    ready = [position for position, count in enumerate(missing) if not count]
    order = []
    while ready:
        position = heapq.heappop(ready)
        order.append(ops[position])
        for user in users[position]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, user)
    if len(order) < len(ops):
        cycle = (f"'{ops[position].name}'" for position in _a_cycle(prerequisites, missing))
        raise InputError(f"the graph has a cycle through {listing(cycle, most=10)}; no op may depend on itself.")
    return order


def _a_cycle(prerequisites: list[list[int]], missing: list[int]) -> list[int]:
    """Every op left unsorted has an unsorted prerequisite, so walking back along those must close a loop."""
    position = next(position for position, count in enumerate(missing) if count)
    step_of: dict[int, int] = {}
    while position not in step_of:
        step_of[position] = len(step_of)
        position = next(earlier for earlier in prerequisites[position] if missing[earlier])
    return list(step_of)[step_of[position] :][::-1]


def _tensor_records(graph: Graph) -> Iterator[Tensor]:
    tensors = graph.tensors
    columns = (tensors.roles, tensors.sizes, tensors.batch_axes, tensors.transfer_us)
    for name, shape, dtype, role, size, axis, transfer_us in zip(
        tensors.names, tensors.shapes, tensors.dtypes.list(), *(column.tolist() for column in columns), strict=True
    ):
        stated = size if shape is None and size != UNSIZED else None
        yield Tensor(name, shape, dtype, Role(role), stated, axis, transfer_us)


def _op_records(graph: Graph) -> Iterator[Op]:
    def named(tensors: Ints) -> list[str]:
        return [graph.tensors.names[tensor] for tensor in tensors.tolist()]

    waits: dict[int, list[Wait]] = {}
    for waiter, on, lag_us, from_start in zip(*(column.tolist() for column in vars(graph.waits).values()), strict=True):
        waits.setdefault(waiter, []).append(Wait(graph.names[on], lag_us, from_start))
    for op, name in enumerate(graph.names):
        stated = {backend: float(times[op]) for backend, times in graph.backend_time_us.items()}
        yield Op(
            name,
            graph.kinds[op],
            named(graph.inputs[op]),
            named(graph.outputs[op]),
            module=graph.modules[op],
            phase=Phase(graph.phases[op]),
            flops=None if math.isnan(graph.flops[op]) else float(graph.flops[op]),
            time_us=float(graph.time_us[op]),
            backend_time_us={backend: time for backend, time in stated.items() if not math.isnan(time)} or None,
            constant=bool(graph.constant[op]),
            colocation=graph.colocation[op],
            stream=graph.streams[op],
            waits=waits.get(op, ()),
            attributes=graph.attributes.get(op),
        )
