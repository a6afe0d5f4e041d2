"""Shape rules for sequences of tensors, whose lengths the `onnx` library does not track."""

from onnx import TensorProto

from studio.formats.onnx.rules import Attributes, Inputs, Rule, given, shape_at
from studio.formats.onnx.values import INT64, MAX_SEQUENCE_ITEMS, Value


def _items(inputs: Inputs) -> list[Value]:
    items = given(inputs, 0).items
    if items is None:
        raise LookupError
    return list(items)


def _position(inputs: Inputs, position: int, default: int) -> int:
    return int(given(inputs, position).scalar) if position < len(inputs) and inputs[position] else default


def _construct(inputs: Inputs, _: Attributes) -> list[Value]:
    return [Value(items=tuple(value.without_data() for value in inputs if value))]


def _insert(inputs: Inputs, _: Attributes) -> list[Value]:
    items = _items(inputs)
    items.insert(_position(inputs, 2, len(items)), given(inputs, 1).without_data())
    return [Value(items=tuple(items))]


def _erase(inputs: Inputs, _: Attributes) -> list[Value]:
    items = _items(inputs)
    del items[_position(inputs, 1, -1)]
    return [Value(items=tuple(items))]


def _at(inputs: Inputs, _: Attributes) -> list[Value]:
    items = _items(inputs)
    return [items[0 if len(set(items)) == 1 else _position(inputs, 1, 0)]]


def _length(inputs: Inputs, _: Attributes) -> list[Value]:
    items = given(inputs, 0).items
    return [Value(TensorProto.INT64, ()) if items is None else INT64.holding(len(items))]


def _split(inputs: Inputs, attributes: Attributes) -> list[Value]:
    shape = shape_at(inputs, 0)
    axis = range(len(shape))[attributes.get("axis", 0)]
    has_split = len(inputs) > 1 and inputs[1] is not None
    split = given(inputs, 1).array if has_split else None
    if split is not None and split.ndim:
        lengths = split.tolist()
    else:
        step = _position(inputs, 1, 1)
        if shape[axis] > step * MAX_SEQUENCE_ITEMS:
            raise ValueError
        lengths = [min(step, shape[axis] - start) for start in range(0, shape[axis], step)]
    keeps_axis = has_split or attributes.get("keepdims", 1)
    shapes = ((*shape[:axis], *([length] if keeps_axis else []), *shape[axis + 1 :]) for length in lengths)
    return [Value(items=tuple(Value(given(inputs, 0).element_type, dims) for dims in shapes))]


def _concatenate(inputs: Inputs, attributes: Attributes) -> list[Value]:
    items, axis = _items(inputs), attributes["axis"]
    shape = list(shape_at(items, 0))
    if attributes.get("new_axis"):
        shape.insert(axis % (len(shape) + 1), len(items))
    else:
        shape[axis] = sum(shape_at(items, position)[axis] for position in range(len(items)))
    return [Value(items[0].element_type, tuple(shape))]


SEQUENCE_RULES: dict[str, Rule] = {
    "ConcatFromSequence": _concatenate,
    "SequenceAt": _at,
    "SequenceConstruct": _construct,
    "SequenceEmpty": _construct,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": _length,
    "SplitToSequence": _split,
}
