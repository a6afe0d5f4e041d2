"""Making a `Graph` from a record for each op and tensor, and such records from a graph."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple

from studio.model.arrays import NONE
from studio.model.batches import Tell, batches, part, untold
from studio.model.draft import Draft, OpColumns, TensorColumns, TensorIndex, op_batches, tensor_batches
from studio.model.finishing import MAX_AXES, MAX_TENSOR_BYTES, finish
from studio.model.graph import Graph, Phase, Role

__all__ = ["MAX_AXES", "MAX_TENSOR_BYTES", "GraphBuilder", "Op", "Tensor", "Wait"]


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

    def build(self, tell: Tell = untold) -> Graph:
        draft, tensors = Draft(self.name), list(self.tensors.values())
        for rows in batches(len(tensors), part(tell, 0, 0.1)):
            draft.add(TensorColumns(*_columns(tensors[rows], Tensor)))
        index = TensorIndex(draft)
        for rows in batches(len(self.ops), part(tell, 0.1, 0.5)):
            ops = OpColumns(*_columns(self.ops[rows], Op))
            ops.inputs, ops.outputs = index.sides(self.ops[rows])
            draft.add(ops)
        draft.place_waits()
        return finish(draft, part(tell, 0.5, 1))


def _columns(records: Sequence[Any], kind: type[Op | Tensor]) -> Iterator[list[Any]]:
    return (list(map(attrgetter(each.name), records)) for each in fields(kind))


def _or_nan(values: list[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _tensor_records(graph: Graph) -> Iterator[Tensor]:
    roles = list(Role)
    for batch in tensor_batches(graph):
        changed: dict[str, Any] = {
            "roles": [roles[role] for role in batch.roles],
            "transfer_us": _or_nan(batch.transfer_us),
        }
        yield from map(Tensor, *(vars(batch) | changed).values())


def _op_records(graph: Graph) -> Iterator[Op]:
    phases, tensor_name = list(Phase), graph.tensors.names.__getitem__
    for batch in op_batches(graph):
        changed: dict[str, Any] = {
            "inputs": [list(map(tensor_name, row)) for row in batch.inputs],
            "outputs": [list(map(tensor_name, row)) for row in batch.outputs],
            "phases": [phases[phase] for phase in batch.phases],
            "time_us": _or_nan(batch.time_us),
            "waits": [
                own and [Wait(graph.names[on], lag, from_start) for on, lag, from_start in own] for own in batch.waits
            ],
        }
        yield from map(Op, *(vars(batch) | changed).values())
