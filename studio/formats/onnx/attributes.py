"""A node's small attributes, as plain JSON."""

import math
from collections.abc import Sequence
from typing import Any

from onnx import AttributeProto, NodeProto

from studio.formats.onnx.values import Value
from studio.formats.op_attributes import fits
from studio.model import kinds

MAX_ITEMS = 64
MAX_TEXT_BYTES = 256

_INPUTS_AS_ATTRIBUTES = {
    **{kind: {1: "axes"} for kind in (*kinds.REDUCTIONS, "Squeeze", "Unsqueeze")},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "Pad": {1: "pads", 3: "axes"},
    "Tile": {1: "repeats"},
    "CumSum": {1: "axis"},
    "TopK": {1: "k"},
}
"""Settings that newer opsets pass as inputs. Recording them as attributes gives later passes one place to look."""
_SINGLE_NUMBERS = {"axis", "k"}


def plain_attributes(node: NodeProto, inputs: Sequence[Value | None]) -> dict[str, Any]:
    attributes = {attribute.name: _plain(attribute) for attribute in node.attribute}
    for position, name in _INPUTS_AS_ATTRIBUTES.get(node.op_type, {}).items():
        value = inputs[position] if position < len(inputs) else None
        array = None if value is None else value.array
        if array is not None and array.dtype.kind == "i" and array.size <= MAX_ITEMS:
            attributes[name] = array.item() if name in _SINGLE_NUMBERS and array.size == 1 else array.ravel().tolist()
    return {name: value for name, value in attributes.items() if value is not None and fits(name, value)}


def _plain(attribute: AttributeProto) -> Any:
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.FLOAT if math.isfinite(attribute.f):
            return _short(attribute.f)
        case AttributeProto.STRING if len(attribute.s) <= MAX_TEXT_BYTES:
            return attribute.s.decode(errors="replace")
        case AttributeProto.INTS if len(attribute.ints) <= MAX_ITEMS:
            return list(attribute.ints)
        case AttributeProto.FLOATS if len(attribute.floats) <= MAX_ITEMS and all(map(math.isfinite, attribute.floats)):
            return [_short(number) for number in attribute.floats]
    return None


def _short(single: float) -> float:
    """Without the digits that widening from single precision adds."""
    return float(f"{single:.7g}")
