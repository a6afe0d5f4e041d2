"""Measured times of a collective against its size."""

from dataclasses import dataclass

CURVE_KINDS = {
    "allreduce": "AllReduce",
    "allgather": "AllGather",
    "reducescatter": "ReduceScatter",
    "alltoall": "AllToAll",
}
"""From the command line's names to op kinds."""


@dataclass(frozen=True)
class Samples:
    """The points that one file gave."""

    kind: str
    name: str
    points: tuple[tuple[float, float], ...]
    """Bytes and microseconds."""
    of_output: bool = False
    """Sizes are those of one rank's output, as Lancet counts them, and not of the larger of input and output."""
