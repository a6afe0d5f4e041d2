"""Reads the values of a model's symbolic dimensions off tensor shapes seen in a run."""

from collections.abc import Iterator, Mapping, Sequence

from onnx import ValueInfoProto

from studio.formats.onnx.dims import fed_inputs
from studio.formats.onnx.protos import initializer_names, parse_model
from studio.model.source import Source

Shape = tuple[int, ...]


def dims_seen(source: Source, inputs_by_node: Mapping[str, Sequence[Shape]]) -> dict[str, int]:
    """`inputs_by_node` holds the input shapes of the nodes that ran, in order; it may omit weights."""
    graph = parse_model(source.content).graph
    weights = set(initializer_names(graph))
    declared = {value.name: value for value in (*fed_inputs(graph), *graph.value_info, *graph.output)}
    fed = {value.name for value in fed_inputs(graph)}
    sightings: list[tuple[str, Shape]] = []
    for node in graph.node:
        shapes = inputs_by_node.get(node.name, ())
        names = [name for name in node.input if name]
        if len(names) != len(shapes):  # Only the first is then sure to be in its place.
            names = [name for name in names[:1] if name not in weights]
        sightings += [(name, shape) for name, shape in zip(names, shapes, strict=False) if name in declared]

    found: dict[str, int] = {}
    for name, shape in sorted(sightings, key=lambda sighting: sighting[0] not in fed):
        found = (_bindings(declared[name], shape) or {}) | found
    for value in fed_inputs(graph):
        found = next(_by_fixed_lengths(value, inputs_by_node), {}) | found
    return {name: found[name] for name in source.dims if name in found}


def _by_fixed_lengths(value: ValueInfoProto, inputs_by_node: Mapping[str, Sequence[Shape]]) -> Iterator[dict[str, int]]:
    """Where the runtime renamed an input's readers, it is the first tensor that has its fixed lengths."""
    if any(dim.dim_value for dim in value.type.tensor_type.shape.dim):
        for shapes in inputs_by_node.values():
            if shapes and (bindings := _bindings(value, shapes[0])):
                yield bindings


def _bindings(value: ValueInfoProto, shape: Shape) -> dict[str, int] | None:
    dims = value.type.tensor_type.shape.dim
    if len(dims) != len(shape):
        return None
    pairs = list(zip(dims, shape, strict=True))
    if any(dim.HasField("dim_value") and dim.dim_value != length for dim, length in pairs):
        return None
    return {dim.dim_param: length for dim, length in pairs if dim.dim_param}
