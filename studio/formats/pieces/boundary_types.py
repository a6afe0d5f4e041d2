"""The types that tensors need where they leave one piece and enter another."""

from collections.abc import Mapping

from onnx import ModelProto, TypeProto, ValueInfoProto, checker, helper, shape_inference

from studio.formats.onnx.shapes import Sizing
from studio.formats.onnx.values import UNKNOWN, Value
from studio.model.errors import InputError

Length = int | str | None
"""Fixed, an expression over the model's dimensions, or not known."""


class Types:
    def __init__(self, model: ModelProto, dims: Mapping[str, int]) -> None:
        graph = model.graph
        self._declared = {value.name: value for value in (*graph.output, *graph.input)}
        self._sized = Sizing(model, dims).values
        # What is known with no dimension given holds at all of them.
        self._unsized = _values(model, {}) if dims else self._sized
        self._larger = _values(model, {name: length + 1 for name, length in dims.items()}) if dims else self._sized
        self._inferred = {value.name: value.type for value in (*_inferred(model), *graph.output, *graph.input)}

    def shape_now(self, name: str) -> tuple[int, ...] | None:
        return self._sized.get(name, UNKNOWN).shape

    def lengths(self, name: str) -> list[Length] | None:
        """As they are at any dimensions; None if not even the rank is sure."""
        sized, larger, unsized = (each.get(name, UNKNOWN).dims for each in (self._sized, self._larger, self._unsized))
        if sized is None or (larger is not None and len(larger) != len(sized)):
            return None
        stated = self._inferred.get(name, TypeProto()).tensor_type.shape.dim
        lengths: list[Length] = [None] * len(sized)
        if len(stated) == len(sized):
            lengths = [None if dim.dim_param.startswith("unk__") else dim.dim_param or None for dim in stated]
        for axis, length in enumerate(unsized if unsized and len(unsized) == len(sized) else ()):
            if length is not None and length == sized[axis] and (larger is None or larger[axis] in (length, None)):
                lengths[axis] = length
        return lengths

    def info(self, name: str) -> ValueInfoProto:
        if name in self._declared:
            return self._declared[name]
        value, inferred = self._sized.get(name, UNKNOWN), self._inferred.get(name, TypeProto())
        if inferred.WhichOneof("value") not in (None, "tensor_type"):
            return helper.make_value_info(name, _without_item_shapes(inferred))
        if value.items:
            return helper.make_tensor_sequence_value_info(name, value.items[0].element_type, None)
        if element_type := inferred.tensor_type.elem_type or value.element_type:
            return helper.make_tensor_value_info(name, element_type, self.lengths(name))
        raise InputError(
            f"the element type of '{name}' is not known, so the model cannot be cut there. "
            "Move the cut, or store the types in the model with its runtime's shape inference."
        )


def _values(model: ModelProto, dims: Mapping[str, int]) -> Mapping[str, Value]:
    try:
        return Sizing(model, dims).values
    except InputError:
        return {}


def _inferred(model: ModelProto) -> list[ValueInfoProto]:
    try:
        return list(shape_inference.infer_shapes(model, data_prop=True).graph.value_info)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError):
        return list(model.graph.value_info)


def _without_item_shapes(stated: TypeProto) -> TypeProto:
    copy = TypeProto.FromString(stated.SerializeToString())
    if copy.HasField("sequence_type") and copy.sequence_type.elem_type.HasField("tensor_type"):
        copy.sequence_type.elem_type.tensor_type.ClearField("shape")
    return copy
