"""Symbolic dimensions: which ones a model needs, and the value of an expression over them."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

from onnx import GraphProto, ValueInfoProto

from studio.formats.onnx.names import FreshNames
from studio.formats.onnx.protos import initializer_names

MAX_LENGTH = 2**62
_MAX_EXPRESSION_CHARACTERS = 400
_PLACEHOLDERS = {"", "?", "*", "-1", "None"}
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: Fraction,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "min": min,
    "max": max,
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "mod": operator.mod,
    "floordiv": operator.floordiv,
}


def fed_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Older models list their weights among the inputs too."""
    weights = set(initializer_names(graph))
    return [value for value in graph.input if value.name not in weights]


def name_dynamic_dims(graph: GraphProto) -> None:
    """Call each input dimension that has neither a length nor a name `<input>_dim<axis>`."""
    fresh = FreshNames(_dim_names(graph))
    for value in fed_inputs(graph):
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if dim.dim_value < 0 if dim.HasField("dim_value") else dim.dim_param in _PLACEHOLDERS:
                dim.dim_param = fresh.like(f"{value.name}_dim{axis}")


def free_dims(graph: GraphProto) -> tuple[str, ...]:
    """The input dimensions that need a value: all but those that are expressions over the others."""
    names = _dim_names(graph)
    plain = {name: 64 + position for position, name in enumerate(names) if name.isidentifier()}
    return tuple(name for name in names if name in plain or _evaluate(name, plain) is None)


def length_of(expression: str, dims: Mapping[str, int]) -> int | None:
    length = dims[expression] if expression in dims else _evaluate(expression, dims)
    return length if length is not None and 0 <= length <= MAX_LENGTH else None


def batch_axis(value: ValueInfoProto) -> int:
    names = [dim.dim_param.casefold() for dim in value.type.tensor_type.shape.dim]
    return next((axis for axis, name in enumerate(names) if "batch" in name or name in ("b", "n", "bs")), 0)


def _dim_names(graph: GraphProto) -> list[str]:
    names = (dim.dim_param for value in fed_inputs(graph) for dim in value.type.tensor_type.shape.dim)
    return list(dict.fromkeys(filter(None, names)))


def _evaluate(expression: str, dims: Mapping[str, int]) -> int | None:
    tree = parse_expression(expression)
    try:
        return None if tree is None else math.floor(_value(tree, dims))
    except (LookupError, TypeError, ZeroDivisionError, RecursionError):
        return None


@lru_cache(maxsize=1024)
def parse_expression(expression: str) -> ast.expr | None:
    if len(expression) > _MAX_EXPRESSION_CHARACTERS:
        return None
    try:
        return ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _value(tree: ast.expr, dims: Mapping[str, int]) -> Any:
    match tree:
        case ast.Constant(value=int(number)):
            return number
        case ast.Name(id=name):
            return dims[name]
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_value(operand, dims)
        case ast.BinOp(left=left, op=op, right=right):
            return _OPERATORS[type(op)](_value(left, dims), _value(right, dims))
        case ast.Call(func=ast.Name(id=name), args=arguments):
            return _FUNCTIONS[name.casefold()](*(_value(argument, dims) for argument in arguments))
    raise LookupError
