"""Compile the engine's kernels into numba's cache, in the order in which a user first needs them.

`scripts/setup` runs this as `python -m studio.workflow.warm_up`. Where nobody did, the first use starts it.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from subprocess import DEVNULL, Popen

import numpy as np

from studio.engine.core.kernel import interpreting_while
from studio.engine.edit.moves import OntoDevice, move
from studio.engine.evaluate import evaluate
from studio.engine.explain.explanation import Explanation
from studio.engine.optimize.job import PartitionOptions
from studio.engine.optimize.overlap.optimize import optimize
from studio.engine.optimize.search.suggestions import suggest
from studio.engine.optimize.strategies import partition
from studio.model.project import Project
from studio.model.recipe import OverlapOptions
from studio.workflow.layouts.command import search_layouts
from studio.workflow.layouts.options import LayoutOptions
from studio.workflow.open.examples import EXAMPLES, TRACE_EXAMPLE
from studio.workflow.open.request import Request, assemble, gather

_SMALL = "layers=2,hidden=64,heads=2,sequence=8,batch=2"


@cache
def _pipeline(devices: str = "2xT4") -> Project:
    return assemble(gather(Request([f"template:transformer,{_SMALL}"], devices, settings={"microbatches": 2}))).project


def _simulate_and_drag() -> None:
    project = _pipeline()
    found = Explanation(evaluate(project))
    _ = found.path, found.idle, found.neighbors, found.causes.lasting
    evaluate(move(project, np.array([len(project.graph) // 4]), OntoDevice(project.cluster.devices[1].id)).project)


def _train() -> None:
    settings = replace(_pipeline().settings, train=True, pipeline="1f1b", slowdown=1.1, data_parallel=2, bucket=2**20)
    evaluate(replace(_pipeline(), settings=settings))


def _overlap() -> None:
    project = assemble(gather(Request([f"template:moe,{_SMALL}"], settings={"order": "best"}))).project
    evaluate(optimize(project, OverlapOptions("dp"), []))


def _search() -> None:
    # For throughput the first plan already meets the bound, so the search would end before it anneals.
    partition(_pipeline(), "search", PartitionOptions(objective="latency", rounds=2))
    partition(_pipeline("1xT4+CPU"), "quantization", PartitionOptions())
    suggest(evaluate(_pipeline()), "throughput")


def _trace() -> None:
    _ = Explanation(evaluate(assemble(gather(EXAMPLES[TRACE_EXAMPLE].request)).project)).path


def _layouts() -> None:
    search_layouts(Request(["template:gpt-2,layers=2"], "2xH100"), LayoutOptions())


STEPS: tuple[Callable[[], None], ...] = (_simulate_and_drag, _train, _search, _layouts, _trace, _overlap)


@contextmanager
def compiling_aside() -> Iterator[None]:
    """The first kernel that is not cached starts a process that compiles all; meanwhile small jobs are interpreted.

    The process ends with the block, since it writes into the installation, which a script may be about to remove.
    """
    with ExitStack() as at_exit:

        @cache
        def compiler() -> Popen[bytes]:
            environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
            command = [sys.executable, "-P", "-m", __name__]
            process = Popen(command, env=environment, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL)
            at_exit.callback(process.wait)
            at_exit.callback(process.kill)
            return process

        with interpreting_while(lambda: compiler().poll() is None):
            yield


if __name__ == "__main__":
    for step in STEPS:
        step()
