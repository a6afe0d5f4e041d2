"""Lancet names an op by its key, `operator;arguments`, and numbers the later ops of one key: `key_1`, `key_2`."""

import re

from studio.model.curve import CURVE_KINDS
from studio.model.graph import Graph

_COLLECTIVE_OPERATORS = {
    "AllReduce": "raf_op_nccl__allreduce",
    "AllGather": "raf_op_nccl__allgather",
    "ReduceScatter": "raf_op_nccl__reduce_scatter",
    "AllToAll": "raf_op_nccl__all_to_all",
}
_NAMESPACE = re.compile(r"raf[._]op[._](?:(?:tvm|cuda|cublas|cudnn|cutlass|nccl)[._])?_?")
_KINDS = {
    **{f"matmul{layout}": "MatMul" for layout in ("", "_nt", "_tn", "_tt")},
    **{f"batch_matmul{layout}": "BatchMatMul" for layout in ("", "_nt", "_tn", "_tt")},
    "dense": "Gemm",
    "multiply": "Mul",
    "subtract": "Sub",
    "divide": "Div",
    "layer_norm": "LayerNormalization",
    "expand_dims": "Unsqueeze",
    "batch_flatten": "Flatten",
}


def operator_of(name: str) -> str:
    return name.partition(";")[0]


def is_lancets(name: str) -> bool:
    return _NAMESPACE.match(name) is not None


def unnumbered(name: str) -> str:
    return re.sub(r"_[1-9]\d*$", "", name)


def collective_kind(name: str) -> str | None:
    letters = re.sub("[^a-z]", "", operator_of(name).lower())
    return next((kind for spelled, kind in CURVE_KINDS.items() if spelled in letters), None)


def is_dynamic(name: str) -> bool:
    """An all-to-all whose size depends on the data."""
    return bool(re.search("all_?to_?allv", operator_of(name).lower()))


def compute_kind(name: str) -> str:
    """Our name for the operator if we have one, else its own in our style."""
    operator = operator_of(name) if ";" in name else unnumbered(name)
    if re.fullmatch(r"Tuple(GetItem)?(_\d+)?", operator):
        return "Identity"
    if namespace := _NAMESPACE.match(operator):
        operator = operator[namespace.end() :]
        operator = _KINDS.get(operator) or operator.title().replace("_", "")
    return operator if operator and operator not in _COLLECTIVE_OPERATORS else "Compute"


def key_of(graph: Graph, op: int) -> str:
    """A name that came from Lancet stays. Any other gets an operator in front, as nothing else tells the kind."""
    name, kind = re.sub(r"[\x00-\x1f\x85\u2028\u2029]", " ", graph.names[op]).strip(), graph.kinds[op]
    if kind not in _COLLECTIVE_OPERATORS:
        return name if compute_kind(name) == kind and name != kind else f"{kind};{name}"
    dynamic = kind == "AllToAll" and bool(graph.attributes.get(op, {}).get("dynamic"))
    if is_lancets(name) and collective_kind(name) == kind and is_dynamic(name) == dynamic:
        return name
    return f"{_COLLECTIVE_OPERATORS[kind]}{'v' * dynamic};{name}"
