"""Nodes that give the result of a `Shape` or `Size` without the tensor that it measures."""

import ast
from collections.abc import Sequence
from math import prod

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from studio.formats.onnx.dims import fed_inputs, parse_expression
from studio.formats.onnx.names import FreshNames
from studio.formats.onnx.protos import defined_names, nested_graphs
from studio.formats.pieces.boundary_types import Length

_KINDS: dict[type, str] = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.FloorDiv: "Div"}


def measured(node: NodeProto, lengths: Sequence[Length]) -> Sequence[Length]:
    bounds = {attribute.name: attribute.i for attribute in node.attribute}
    return lengths[bounds.get("start") : bounds.get("end")]


def as_constant(node: NodeProto, lengths: Sequence[int]) -> NodeProto:
    value = np.array(prod(lengths) if node.op_type == "Size" else lengths, np.int64)
    constant = helper.make_node("Constant", [], node.output, node.name, value=numpy_helper.from_array(value))
    constant.metadata_props.extend(node.metadata_props)
    return constant


class ShapesFromInputs:
    """Computes lengths such as `batch*sequence` from the shapes of the model's inputs."""

    def __init__(self, graph: GraphProto) -> None:
        self._axes = {
            dim.dim_param: (value.name, axis)
            for value in reversed(fed_inputs(graph))
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
            if dim.dim_param
        }
        taken = [name for each in (graph, *nested_graphs(graph.node)) for name in defined_names(each)]
        self._fresh = FreshNames([*taken, *(node.name for node in graph.node)])
        self._nodes: list[NodeProto] = []

    def nodes_for(self, node: NodeProto, lengths: Sequence[Length]) -> list[NodeProto] | None:
        self._nodes = []
        try:
            shape = self._add("Concat", [self._length(length) for length in lengths], axis=0)
        except LookupError:
            return None
        if node.op_type == "Size":
            return [*self._nodes, helper.make_node("ReduceProd", [shape], node.output, node.name, keepdims=0)]
        return [*self._nodes, helper.make_node("Identity", [shape], node.output, node.name)]

    def _length(self, length: Length) -> str:
        if isinstance(length, int):
            return self._add("Constant", [], value=numpy_helper.from_array(np.array([length], np.int64)))
        if length in self._axes:
            tensor, axis = self._axes[length]
            return self._add("Gather", [self._add("Shape", [tensor]), self._length(axis)])
        return self._expression(parse_expression(length) if length else None)

    def _expression(self, tree: ast.expr | None) -> str:
        match tree:
            case ast.Constant(value=int(number)):
                return self._length(number)
            case ast.Name(id=name) if name in self._axes:
                return self._length(name)
            case ast.BinOp(left=left, op=op, right=right):
                return self._add(_KINDS[type(op)], [self._expression(left), self._expression(right)])
        raise LookupError

    def _add(self, kind: str, inputs: list[str], **attributes: object) -> str:
        name = self._fresh.like(f"length_{kind}")
        node = helper.make_node(kind, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self._nodes.append(node)
        return name
