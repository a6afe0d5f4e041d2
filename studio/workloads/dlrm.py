"""A recommendation model: embedding tables and a bottom MLP, their pairwise products, and a top MLP."""

from collections.abc import Sequence
from dataclasses import dataclass

from studio.model.graph import Graph
from studio.model.options import Count, described
from studio.workloads.network import Network

BOTTOM_WIDTHS = (512, 256)
TOP_WIDTHS = (1024, 1024, 512, 256)


@dataclass(frozen=True)
class DlrmParameters:
    tables: int = described(26, Count("Tables", "Embedding tables, one for each sparse feature.", 4096))
    rows: int = described(1_000_000, Count("Rows", "In each table.", 2**32))
    width: int = described(128, Count("Width", "Of an embedding.", 2**14))
    lookups: int = described(20, Count("Lookups", "Rows of each table that are summed for one sample.", 2**14))
    features: int = described(13, Count("Dense features", "Inputs of the bottom MLP.", 2**16))
    batch: int = described(2048, Count("Batch", "Samples on each rank.", 2**24))


def build(parameters: DlrmParameters) -> Graph:
    batch, width, vectors = parameters.batch, parameters.width, parameters.tables + 1
    net = Network("dlrm", "float32")
    dense = _mlp(net, "bottom", net.input("dense", (batch, parameters.features)), (*BOTTOM_WIDTHS, width))
    pooled = [_lookup(net, number, parameters) for number in range(parameters.tables)]
    joined = net.op("interaction.join", "Concat", [dense, *pooled], (batch, vectors * width), axis=1)
    stacked = net.op("interaction.stack", "Reshape", [joined], (batch, vectors, width))
    turned = net.transpose("interaction.transpose", stacked, 0, 2, 1)
    products = net.op("interaction.products", "MatMul", [stacked, turned], (batch, vectors, vectors))
    flat = net.op("interaction.flatten", "Flatten", [products], (batch, vectors**2), axis=1)
    features = net.op("interaction.features", "Concat", [dense, flat], (batch, width + vectors**2), axis=1)
    score = net.linear("top.score", _mlp(net, "top", features, TOP_WIDTHS), 1)
    return net.finish(net.op("top.sigmoid", "Sigmoid", [score]))


def _mlp(net: Network, module: str, tensor: str, widths: Sequence[int]) -> str:
    for number, width in enumerate(widths):
        tensor = net.op(f"{module}.{number}.relu", "Relu", [net.linear(f"{module}.{number}", tensor, width)])
    return tensor


def _lookup(net: Network, number: int, parameters: DlrmParameters) -> str:
    reads = [
        net.weight(f"tables.{number}.weight", (parameters.rows, parameters.width)),
        net.input(f"indices.{number}", (parameters.batch * parameters.lookups,), "int64"),
        net.input(f"lengths.{number}", (parameters.batch,), "int32"),
    ]
    return net.op(f"tables.{number}.lookup", "SparseLengthsSum", reads, (parameters.batch, parameters.width))
