"""What the profiler adds to a node, found on a chain of ops that do next to nothing."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import numpy as np
from onnx import TensorProto, helper

from studio.formats import ort
from studio.formats.files import read_file
from studio.formats.ort.conditions import Overhead
from studio.formats.ort.runs import Run
from studio.model.profile import typical_time
from studio.workflow.measuring.options import MeasureOptions
from studio.workflow.measuring.runtime import open_session, timed_run_us

_LINKS = 100
_ROUNDS = 41


def profiler_overhead(options: MeasureOptions, folder: Path) -> Overhead:
    """Runs with and without the profiler take turns, and are so short that most see no other process."""
    chain, feeds = _chain(), {"t0": np.ones((1, 1, 1), np.float32)}
    unoptimised = replace(options, optimization="none")
    plain, profiled = open_session(chain, unoptimised), open_session(chain, unoptimised, profile_in=folder)
    rounds = [(timed_run_us(plain, feeds), timed_run_us(profiled, feeds)) for _ in range(_ROUNDS)]
    plain_us, profiled_us = (median(times) / _LINKS for times in zip(*rounds, strict=True))
    runs = ort.read(read_file(Path(profiled.end_profiling())), []).runs
    recorded_us = median(fmean(step.duration_us for step in run) for run in runs)
    return Overhead(recorded_us - plain_us, max(profiled_us - plain_us, 0.0))


def refined(overhead: Overhead, runs: list[Run], plain_us: float) -> Overhead:
    """Where loops are mostly profiling, a small error of the chain's would swamp them; unprofiled runs tell better."""
    nested = typical_time([sum(step.nested for step in run) for run in runs])
    if nested * overhead.nested_us <= plain_us / 2:
        return overhead
    recorded_us = typical_time([sum(step.duration_us - overhead.own_us for step in run) for run in runs])
    return Overhead(overhead.own_us, max(recorded_us - plain_us, 0.0) / nested)


def _chain() -> bytes:
    """Of ops with two inputs, as is usual: the profiler spends its time on describing them."""
    nodes = [helper.make_node("Mul", [f"t{n}", "t0"], [f"t{n + 1}"], f"link{n}") for n in range(_LINKS)]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, (1, 1, 1)) for n in (0, _LINKS))
    graph = helper.make_graph(nodes, "chain", [first], [last])
    return bytes(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )
