"""The graph that ONNX Runtime really ran, as `SessionOptions.optimized_model_filepath` saves it."""

from collections.abc import Mapping
from typing import NamedTuple

from studio.formats.files import InputFile
from studio.formats.onnx import wire
from studio.model.errors import InputError


class Wiring(NamedTuple):
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


OptimisedGraph = Mapping[str, Wiring]
"""By node name. Fusion renames nodes, but a tensor that outlives it mostly keeps its name."""


def read_optimised(file: InputFile) -> OptimisedGraph:
    from studio.formats.onnx.protos import all_inputs, parse_model

    if not wire.looks_like_model(file.data):
        raise InputError("this is not an ONNX model; give the file that optimized_model_filepath names.")
    graph = parse_model(wire.without_weights(file.data, file.path.name, file.was_packed)).graph
    return {
        node.name: Wiring(tuple(filter(None, all_inputs(node))), tuple(filter(None, node.output)))
        for node in graph.node
        if node.name
    }
