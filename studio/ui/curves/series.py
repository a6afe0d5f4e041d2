"""What there is to plot for each collective. This runs on a worker."""

from dataclasses import dataclass

import numpy as np

from studio.engine.cost.collectives import CommModel, message_bytes
from studio.engine.cost.curves import Points
from studio.engine.cost.times import costs
from studio.engine.workload import working_graph
from studio.model.arrays import Flags, Floats
from studio.model.curve import CURVE_KINDS
from studio.model.errors import counted
from studio.model.result import Result
from studio.model.units import BANDWIDTH, SIZE, TIME

_SAMPLES = 200
_MARGIN = 4
_USUAL_SIZES = (2.0**10, 2.0**30)


@dataclass(frozen=True, eq=False)
class Series:
    """Points are rows of bytes and microseconds."""

    line: Floats
    line_extrapolated: Flags
    is_measured: bool
    """Otherwise the line is the ring formula."""
    profiled: Floats
    supplied: Floats
    messages: Floats
    messages_extrapolated: Flags
    summary: str


def series_by_kind(result: Result) -> dict[str, Series]:
    comm = costs(working_graph(result.project), result.project).comm
    used = {result.graph.kinds[op] for op in np.flatnonzero(result.graph.is_collective).tolist()}
    return {kind: _series(result, comm, kind) for kind in dict.fromkeys((*CURVE_KINDS.values(), *sorted(used)))}


def _series(result: Result, comm: CommModel, kind: str) -> Series:
    graph, curve = result.graph, comm.curves.get(kind)
    ops = np.flatnonzero(graph.kinds.among([kind]) & (message_bytes(graph) > 0))
    ranks = max((comm.ranks(graph, op) for op in ops.tolist()), default=max(len(result.devices), 2))
    messages: Floats = np.column_stack((message_bytes(graph)[ops].astype(float), result.op_time_us[ops]))
    knots = curve.sizes if curve else np.empty(0)
    known = np.concatenate((messages[:, 0], knots))
    least, most = (max(known.min() / _MARGIN, 1.0), known.max() * _MARGIN) if len(known) else _USUAL_SIZES
    sizes = np.union1d(np.geomspace(least, most, _SAMPLES), knots)

    def extrapolated(amounts: Floats) -> Flags:
        return np.array([bool(curve and curve.extrapolates(size)) for size in amounts.tolist()], bool)

    beyond, link = extrapolated(messages[:, 0]), comm.link(ranks, kind == "AllToAll")
    if result.project.recording:
        basis = f"The trace keeps its own times. The line, a ring at {BANDWIDTH.format(link.bandwidth)}, is to compare."
    elif curve:
        basis = f"Measured from {SIZE.format(knots[0])} to {SIZE.format(knots[-1])}."
    else:
        basis = (
            f"No measurements: a ring of {ranks} ranks at {BANDWIDTH.format(link.bandwidth)} "
            f"and {TIME.format(link.latency)} a hop."
        )
    use = f"This step has {counted(len(ops), 'message')}" if len(ops) else "This step has no such message"
    return Series(
        np.column_stack((sizes, [comm.time_us(kind, size, ranks) for size in sizes.tolist()])),
        extrapolated(sizes),
        curve is not None,
        _rows(curve.profiled if curve else []),
        _rows(curve.supplied if curve else []),
        messages,
        beyond,
        f"{basis} {use}{f', {beyond.sum()} of them extrapolated' if beyond.any() else ''}.",
    )


def _rows(points: Points) -> Floats:
    return np.array(points, float).reshape(-1, 2)
