"""A decoder-only transformer with GPT-2's layout."""

from collections.abc import Callable
from dataclasses import dataclass

from studio.model.errors import InputError
from studio.model.graph import Graph
from studio.model.options import Count, described
from studio.workloads.network import Network

EXPANSION = 4
"""How many times wider than the hidden size a feed-forward layer is."""
POSITIONS = 1024
"""Rows of the position table, unless the sequence is longer."""

HEADS = Count("Heads", "Attention heads. They must divide the hidden size.", 1024)
SEQUENCE = Count("Sequence", "Tokens in each sample.", 2**20)
BATCH = Count("Batch", "Samples on each rank.", 2**20)

FeedForward = Callable[[Network, int, str], str]
"""Adds the feed-forward part of the layer with the given number."""


@dataclass(frozen=True)
class TransformerParameters:
    layers: int = described(12, Count("Layers", "Transformer blocks.", 1024))
    hidden: int = described(768, Count("Hidden size", "The width of each token.", 2**17))
    heads: int = described(12, HEADS)
    sequence: int = described(1024, SEQUENCE)
    batch: int = described(8, BATCH)
    vocabulary: int = described(50257, Count("Vocabulary", "Rows of the token table, which the head shares.", 2**24))

    def __post_init__(self) -> None:
        if self.hidden % self.heads:
            fitting = (heads for heads in range(1, HEADS.most + 1) if not self.hidden % heads)
            nearest = min(fitting, key=lambda heads: abs(heads - self.heads))
            raise InputError(f"heads={self.heads} does not divide hidden={self.hidden}; heads={nearest} would.")


def build(parameters: TransformerParameters) -> Graph:
    return decoder("transformer", parameters, dense_feed_forward)


def decoder(name: str, parameters: TransformerParameters, feed_forward: FeedForward) -> Graph:
    batch, sequence, hidden = parameters.batch, parameters.sequence, parameters.hidden
    net = Network(name, "float16")
    token_table = net.weight("embed.tokens.weight", (parameters.vocabulary, hidden))
    position_table = net.weight("embed.positions.weight", (max(POSITIONS, sequence), hidden))
    embedded = []
    for ids, table in (("tokens", token_table), ("positions", position_table)):
        reads = [table, net.input(ids, (batch, sequence), "int64")]
        embedded.append(net.op(f"embed.{ids}.gather", "Gather", reads, (batch, sequence, hidden), axis=0))
    state = net.op("embed.add", "Add", embedded)
    mask = net.input("mask", (batch, 1, sequence, sequence))
    for number in range(parameters.layers):
        layer = f"layers.{number}"
        attended = _attention(net, f"{layer}.attn", net.layer_norm(f"{layer}.ln_1", state), mask, parameters.heads)
        state = net.op(f"{layer}.residual_1", "Add", [state, attended])
        fed = feed_forward(net, number, net.layer_norm(f"{layer}.ln_2", state))
        state = net.op(f"{layer}.residual_2", "Add", [state, fed])
    rows = net.op("head.rows", "Reshape", [net.layer_norm("ln_f", state)], (batch * sequence, hidden))
    logits = net.op("head.logits", "Gemm", [rows, token_table], (batch * sequence, parameters.vocabulary), transB=1)
    return net.finish(logits)


def dense_feed_forward(net: Network, number: int, tokens: str) -> str:
    module, hidden = f"layers.{number}.mlp", net.shape(tokens)[-1]
    wide = net.op(f"{module}.gelu", "Gelu", [net.linear(f"{module}.up", tokens, EXPANSION * hidden)])
    return net.linear(f"{module}.down", wide, hidden)


def _attention(net: Network, module: str, tokens: str, mask: str, heads: int) -> str:
    """The scale of the scores is taken as folded into the query's weights."""
    batch, sequence, hidden = net.shape(tokens)
    parts = [net.activation(f"{module}.{part}", (batch, sequence, hidden)) for part in ("query", "key", "value")]
    net.op_into(f"{module}.split", "Split", [net.linear(f"{module}.qkv", tokens, 3 * hidden)], parts, axis=2)

    def by_head(part: str, *perm: int) -> str:
        heads_apart = net.op(f"{part}_heads", "Reshape", [part], (batch, sequence, heads, hidden // heads))
        return net.transpose(f"{part}_transpose", heads_apart, *perm)

    query, key, value = by_head(parts[0], 0, 2, 1, 3), by_head(parts[1], 0, 2, 3, 1), by_head(parts[2], 0, 2, 1, 3)
    scores = net.op(f"{module}.scores", "MatMul", [query, key], (batch, heads, sequence, sequence))
    shares = net.op(f"{module}.softmax", "Softmax", [net.op(f"{module}.mask", "Add", [scores, mask])], axis=-1)
    context = net.op(f"{module}.context", "MatMul", [shares, value], net.shape(value))
    by_token = net.transpose(f"{module}.context_transpose", context, 0, 2, 1, 3)
    return net.linear(f"{module}.out", net.op(f"{module}.merge", "Reshape", [by_token], net.shape(tokens)), hidden)
