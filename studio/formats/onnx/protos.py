"""Ways around a model's messages."""

from collections.abc import Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto

from studio.model.errors import InputError


def parse_model(content: bytes) -> ModelProto:
    try:
        return ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError) as error:
        raise InputError("the ONNX data is damaged or nested too deeply; export or copy the model again.") from error


def domain_of(name: str) -> str:
    """The standard domain has two spellings."""
    return "" if name == "ai.onnx" else name


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_graphs(nodes: Iterable[NodeProto]) -> list[GraphProto]:
    """The bodies of these nodes at any depth, outer ones first."""
    graphs = [body for node in nodes for body in bodies(node)]
    position = 0
    while position < len(graphs):
        graphs.extend([body for node in graphs[position].node for body in bodies(node)])
        position += 1
    return graphs


def nested_nodes(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """These nodes, and those of their bodies at any depth."""
    return [*nodes, *(node for graph in nested_graphs(nodes) for node in graph.node)]


def initializer_names(graph: GraphProto) -> list[str]:
    return [tensor.name for tensor in graph.initializer] + [sparse.values.name for sparse in graph.sparse_initializer]


def defined_names(graph: GraphProto) -> set[str]:
    made = (name for node in graph.node for name in node.output)
    return {*(value.name for value in graph.input), *initializer_names(graph), *made}


def all_inputs(node: NodeProto) -> list[str]:
    """The node's own inputs, then the outer tensors that its bodies read."""
    inputs = list(node.input)
    for body in bodies(node):
        read = [name for inner in body.node for name in all_inputs(inner)] + [value.name for value in body.output]
        known = defined_names(body) | {"", *inputs}
        inputs += [name for name in dict.fromkeys(read) if name not in known]
    return inputs


def execution_order(nodes: Sequence[NodeProto]) -> Sequence[int]:
    """The format demands sorted nodes, but edited models do not always comply and runtimes let them pass."""
    maker = {name: position for position, node in enumerate(nodes) for name in node.output if name}
    needs = [[maker[name] for name in all_inputs(node) if name in maker] for node in nodes]
    if all(earlier < position for position, before in enumerate(needs) for earlier in before):
        return range(len(nodes))
    try:
        return list(TopologicalSorter(dict(enumerate(needs))).static_order())
    except CycleError:
        return range(len(nodes))  # The graph builder names the cycle.
