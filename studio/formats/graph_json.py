"""Our graph file. It holds all that a `Graph` holds, and its shapes may be symbolic."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta

from studio.formats import op_attributes
from studio.formats.documents import Record, check_header, convert, declared_format, encode
from studio.formats.files import InputFile
from studio.formats.json_text import parse_json
from studio.model import kinds
from studio.model.arrays import NONE
from studio.model.builder import MAX_AXES, GraphBuilder, Op, Tensor, Wait
from studio.model.dtypes import canonical_dtype
from studio.model.errors import InputError, at, counted, listing, suggestion
from studio.model.graph import Graph, Phase, Role
from studio.model.source import Source

FORMAT = "studio-graph"
VERSION = 1
_MAX_FACTORS = 16

Amount = Annotated[float, Meta(ge=0, le=1e30)]
Name = Annotated[str, Meta(min_length=1)]


class TensorRecord(Record):
    """With neither `shape` nor `bytes`, the size is unknown."""

    shape: Annotated[list[int | str], Meta(max_length=MAX_AXES)] | None = None
    dtype: str = "float32"
    bytes: int | None = None
    role: Literal["activation", "input", "weight", "output"] = "activation"
    batch_axis: Annotated[int, Meta(ge=0, le=64)] | None = None
    transfer_us: Amount | None = None


class WaitRecord(Record):
    op: str
    lag_us: Amount = 0.0
    from_start: bool = False


class OpRecord(Record):
    name: Name
    kind: Name
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    module: str = ""
    phase: Literal["forward", "backward", "weight_grad", "update"] = "forward"
    flops: Amount | None = None
    time_us: Amount | None = None
    backend_time_us: dict[str, Amount] | None = None
    constant: bool = False
    colocation: str = ""
    stream: str = ""
    waits: tuple[WaitRecord, ...] = ()
    attributes: dict[str, Any] | None = None


class GraphRecord(Record, kw_only=True):
    format: str
    version: int
    name: str = ""
    tensors: dict[str, TensorRecord] | None = None
    ops: list[OpRecord]


def sniff(file: InputFile) -> bool:
    return declared_format(file) == FORMAT


def read_source(file: InputFile, notes: list[str]) -> Source:
    content = file.text.encode()
    record = read_record(parse_json(content))
    notes += _likely_slips(record)
    lengths = (length for tensor in (record.tensors or {}).values() for length in tensor.shape or ())
    dims = {factor: None for length in lengths for factor in _factors(length) if not factor.isdecimal()}
    return Source(FORMAT, record.name or file.stem.removesuffix(".graph"), content, tuple(dims))


def _likely_slips(record: GraphRecord) -> Iterator[str]:
    """Any name is allowed for a tensor, a kind and an attribute, so a misspelt one would just mean something else."""
    known = {"", *(record.tensors or ()), *(name for op in record.ops for name in op.outputs)}
    if unmade := list({name: None for op in record.ops for name in op.inputs if name not in known}):
        yield (
            f"{counted(len(unmade), 'input')} neither listed nor made by any op, and so taken as empty: "
            f"{listing(unmade)}.{suggestion(unmade[0], known)}"
        )
    with_rules = kinds.MATMUL_KINDS | kinds.COLLECTIVES | kinds.VIEWS | kinds.LOOKUPS
    by_letters = {kind.lower(): kind for kind in with_rules}
    for kind in dict.fromkeys(op.kind for op in record.ops):
        if (meant := by_letters.get(re.sub(r"[-_ ]", "", kind.lower()), kind)) != kind:
            yield f"the kind '{kind}' is not known, and costs one FLOP per element. Did you mean '{meant}'?"
    for key in dict.fromkeys(key for op in record.ops for key in op.attributes or ()):
        if key not in op_attributes.TYPES and (hint := suggestion(key, op_attributes.TYPES, closeness=0.85)):
            yield f"the attribute '{key}' has no effect.{hint}"


def build_graph(source: Source, dims: Mapping[str, int], notes: list[str]) -> Graph:
    return from_record(read_record(parse_json(source.content)), source.name, dims)


def read_record(document: Any) -> GraphRecord:
    check_header(document, FORMAT, VERSION)
    try:
        return convert({"format": FORMAT, "version": VERSION} | document, GraphRecord)
    except InputError as error:
        if str(error).startswith("tensors[...]"):  # msgspec does not tell which key of a mapping is at fault.
            for name, tensor in document["tensors"].items():
                with at(f"tensor '{name}'"):
                    convert(tensor, TensorRecord)
        raise


def from_record(record: GraphRecord, name: str, dims: Mapping[str, int]) -> Graph:
    builder = GraphBuilder(name, list(map(_op, record.ops)))
    for tensor_name, tensor in (record.tensors or {}).items():
        builder.add_tensor(_tensor(tensor_name, tensor, dims))
    graph = builder.build()
    for op, attributes in graph.attributes.items():
        if unknown := [maker for _, maker in attributes.get("gradients", ()) if maker not in graph.index]:
            raise InputError(f"op '{graph.names[op]}': its gradients name '{unknown[0]}', which is no op.")
    return graph


def _factors(length: int | str) -> list[str]:
    """A symbolic length is a name, or a product such as `4*batch`."""
    if isinstance(length, int):
        return []
    factors = [factor.strip() for factor in length.split("*")]
    if len(factors) > _MAX_FACTORS or not all(re.fullmatch(r"\w{1,64}", factor) for factor in factors):
        raise InputError(f"'{length}' in a shape is neither a number, a name, nor a product such as '4*batch'.")
    return factors


def _length(length: int | str, dims: Mapping[str, int]) -> int:
    if isinstance(length, int):
        return length
    if unknown := [factor for factor in _factors(length) if not factor.isdecimal() and factor not in dims]:
        raise InputError(f"the dimension '{unknown[0]}' has no value.")
    return math.prod(int(factor) if factor.isdecimal() else dims[factor] for factor in _factors(length))


def _tensor(name: str, record: TensorRecord, dims: Mapping[str, int]) -> Tensor:
    with at(f"tensor '{name}'"):
        shape = None if record.shape is None else tuple(_length(length, dims) for length in record.shape)
        if shape is not None and record.bytes is not None:
            raise InputError("give either its shape or its bytes, not both.")
        if shape is not None and record.batch_axis is not None and record.batch_axis >= len(shape):
            raise InputError(f"batch_axis is {record.batch_axis}, but the shape has {len(shape)} axes.")
        return Tensor(
            name,
            shape,
            canonical_dtype(record.dtype),
            Role[record.role.upper()],
            record.bytes,
            NONE if record.batch_axis is None else record.batch_axis,
            math.nan if record.transfer_us is None else record.transfer_us,
        )


def _op(record: OpRecord) -> Op:
    attributes = record.attributes
    if attributes:
        with at(f"op '{record.name}'"):
            attributes = op_attributes.checked(attributes)
    return Op(
        record.name,
        record.kind,
        record.inputs,
        record.outputs,
        module=record.module,
        phase=Phase[record.phase.upper()],
        flops=record.flops,
        time_us=math.nan if record.time_us is None else record.time_us,
        backend_time_us=record.backend_time_us,
        constant=record.constant,
        colocation=record.colocation,
        stream=record.stream,
        waits=[Wait(wait.op, wait.lag_us, wait.from_start) for wait in record.waits],
        attributes=attributes,
    )


def to_record(graph: Graph) -> GraphRecord:
    builder = GraphBuilder.from_graph(graph)
    tensors = {name: _tensor_record(tensor) for name, tensor in builder.tensors.items()}
    return GraphRecord(
        format=FORMAT, version=VERSION, name=graph.name, tensors=tensors, ops=list(map(_op_record, builder.ops))
    )


def _stated(value: float) -> float | None:
    return None if math.isnan(value) else value


def _tensor_record(tensor: Tensor) -> TensorRecord:
    role: Any = tensor.role.name.lower()
    shape: list[int | str] | None = None if tensor.shape is None else list(tensor.shape)
    axis = None if tensor.batch_axis == NONE else tensor.batch_axis
    return TensorRecord(shape, tensor.dtype, tensor.size, role, axis, _stated(tensor.transfer_us))


def _op_record(op: Op) -> OpRecord:
    phase: Any = op.phase.name.lower()
    return OpRecord(
        op.name,
        op.kind,
        tuple(op.inputs),
        tuple(op.outputs),
        module=op.module,
        phase=phase,
        flops=op.flops,
        time_us=_stated(op.time_us),
        backend_time_us=dict(op.backend_time_us) if op.backend_time_us else None,
        constant=op.constant,
        colocation=op.colocation,
        stream=op.stream,
        waits=tuple(WaitRecord(*wait) for wait in op.waits),
        attributes=dict(op.attributes) if op.attributes else None,
    )


def dump(graph: Graph) -> bytes:
    return encode(to_record(graph))
