"""Reads the values of a model's symbolic dimensions off tensor shapes seen in a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from onnx import GraphProto, ValueInfoProto

from studio.formats.onnx.dims import fed_inputs
from studio.formats.onnx.protos import initializer_names, parse_model
from studio.model.source import Source

Shape = tuple[int, ...]
ShapesByNode = Mapping[str, Sequence[Shape]]


def dims_seen(source: Source, inputs: ShapesByNode, outputs: ShapesByNode) -> dict[str, int]:
    """The nodes come in the order in which they ran. Their `inputs` may omit weights."""
    found: dict[str, int] = {}
    for bindings in _evidence(parse_model(source.content).graph, inputs, outputs):
        found = bindings | found
    return {name: found[name] for name in source.dims if name in found}


def _evidence(graph: GraphProto, inputs: ShapesByNode, outputs: ShapesByNode) -> Iterator[dict[str, int]]:
    """The surest first."""
    weights = set(initializer_names(graph))
    seen: dict[str, Shape] = {}
    for node in graph.node:
        shapes = inputs.get(node.name, ())
        names = [name for name in node.input if name]
        if len(names) != len(shapes):  # Only the first is then sure to be in its place.
            names = [name for name in names[:1] if name not in weights]
        made = zip(node.output[:1], outputs.get(node.name, ()), strict=False)
        for name, shape in (*zip(names, shapes, strict=False), *made):
            seen.setdefault(name, shape)
    fed = fed_inputs(graph)
    for value in (*fed, *graph.output, *graph.value_info):
        if value.name in seen:
            yield _bindings(value, seen[value.name])
    for value in fed:
        yield _by_fixed_lengths(value, inputs.values())
    for value in graph.output:
        yield _by_fixed_lengths(value, reversed(list(outputs.values())))


def _by_fixed_lengths(value: ValueInfoProto, nodes: Iterable[Sequence[Shape]]) -> dict[str, int]:
    """Where the runtime renamed the nodes next to a tensor, take the nearest one that has its fixed lengths."""
    if not any(dim.dim_value for dim in value.type.tensor_type.shape.dim):
        return {}
    return next(filter(None, (_bindings(value, shapes[0]) for shapes in nodes if shapes)), {})


def _bindings(value: ValueInfoProto, shape: Shape) -> dict[str, int]:
    dims = value.type.tensor_type.shape.dim
    pairs = list(zip(dims, shape, strict=False))
    if len(dims) != len(shape) or any(dim.HasField("dim_value") and dim.dim_value != length for dim, length in pairs):
        return {}
    return {dim.dim_param: length for dim, length in pairs if dim.dim_param}
