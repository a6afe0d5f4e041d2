"""Floating-point operations of an op, from its kind and shapes. A multiply-add counts as two."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from studio.model import kinds
from studio.model.units import MAX_AMOUNT

Shape = tuple[int, ...]
Shapes = Sequence[Shape | None]
Attributes = Mapping[str, Any]

_NO_ARITHMETIC = kinds.VIEWS | kinds.COPIES | kinds.GATHERS | kinds.COMMUNICATION
_FLOPS_PER_ELEMENT = dict.fromkeys(kinds.SOFTMAXES | kinds.NORMALISATIONS, 5)
_SECOND_OPERAND = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}


def count_flops(kind: str, inputs: Shapes, outputs: Shapes, attributes: Attributes) -> float | None:
    """None where a shape that the count needs is unknown. Kinds with no rule count one per output element."""
    if kind in _NO_ARITHMETIC:
        return 0.0
    try:
        count = _count(kind, inputs, outputs, attributes)
    except (LookupError, ValueError, TypeError, ArithmeticError, AttributeError):
        return None  # Shapes or attributes that do not fit the kind.
    return float(count) if 0 <= count <= MAX_AMOUNT else None


def _known(shapes: Shapes, position: int) -> Shape:
    shape = shapes[position]
    if shape is None:
        raise LookupError
    return shape


def _count(kind: str, inputs: Shapes, outputs: Shapes, attributes: Attributes) -> int:
    if kind in kinds.RECURRENCES:
        steps, batch, _ = _known(inputs, 0)
        return 2 * steps * batch * (prod(_known(inputs, 1)) + prod(_known(inputs, 2)))
    made = prod(_known(outputs, 0))
    if kind == "Einsum":
        return _einsum(attributes["equation"], inputs)
    if kind in kinds.MATRIX_PRODUCTS:
        return 2 * made * _contracted_length(kind, _known(inputs, 0), attributes)
    if kind in kinds.CONVOLUTIONS:
        kernel = prod(_known(inputs, _SECOND_OPERAND.get(kind, 1))[1:])
        return 2 * kernel * (prod(_known(inputs, 0)) if kind == "ConvTranspose" else made)
    if kind in kinds.ATTENTIONS:
        return _attention(inputs, outputs)
    if kind in kinds.POOLS:
        return made * prod(map(int, attributes.get("kernel_shape", ())))
    if kind in kinds.REDUCTIONS:
        return prod(_known(inputs, 0))
    if kind in kinds.SPARSE_LENGTHS:
        return max(prod(shape) for shape in inputs[1:] if shape and len(shape) <= 2) * _known(outputs, 0)[-1]
    return made * _FLOPS_PER_ELEMENT.get(kind, 1)


def _contracted_length(kind: str, left: Shape, attributes: Attributes) -> int:
    if kind == "FullyConnected":
        return prod(left[1:])
    return left[-2] if attributes.get("transA") else left[-1]


def _einsum(equation: str, inputs: Shapes) -> int:
    lengths: dict[str | int, int] = {}
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for position, term in enumerate(terms):
        shape = _known(inputs, position)
        before, _, after = term.partition("...")
        broadcast = range(len(shape) - len(before) - len(after), 0, -1)
        axes: list[str | int] = [*before, *broadcast, *after]
        for axis, length in zip(axes, shape, strict=True):
            lengths[axis] = max(length, lengths.get(axis, 0))
    return prod(lengths.values()) * min(len(terms), 2)


def _attention(inputs: Shapes, outputs: Shapes) -> int:
    """Scores and weighted sum; and the projection too, where the second input is a packed weight matrix."""
    query, result = _known(inputs, 0), _known(outputs, 0)
    second = inputs[1] if len(inputs) > 1 else None
    packed = second is not None and len(second) == 2
    cache = outputs[1] if len(outputs) > 1 else None
    keys = (cache or (None if packed else second) or query)[-2]
    if second is not None and packed:
        return 2 * prod(query) * second[1] + 4 * prod(result) * keys
    return 2 * keys * (prod(query if second else result) + prod(result))
