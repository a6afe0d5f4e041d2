"""From files and options to a sweep."""

from collections.abc import Sequence
from dataclasses import replace

from studio.engine.partition.options import PartitionOptions
from studio.model.recipe import OverlapOptions
from studio.workflow.opening import Request, gather, prepare
from studio.workflow.sweep.axes import read_axes
from studio.workflow.sweep.grid import Sweep


def open_sweep(request: Request, varied: Sequence[tuple[str, str]], notes: list[str]) -> Sweep:
    """Points are partitioned as `run` would partition them. `varied` holds pairs of a name and its values."""
    gathered = gather(request)
    # A varied dimension has a value, so nothing is assumed for it.
    names = {name.strip().removeprefix("dim.") for name, _ in varied}
    dims = {name: 1 for name in gathered.open_dims() if name in names} | dict(gathered.request.dims)
    project, strategy = prepare(replace(gathered, request=replace(gathered.request, dims=dims)), None, notes)
    if project.recording and "replay" not in request.settings:  # Every point of a recording would be the same.
        project = replace(project, settings=replace(project.settings, replay=True))
    sweep = Sweep(project, read_axes(varied, project), strategy, request.options, request.overlap or OverlapOptions())
    is_by_default = not request.strategy and request.options == PartitionOptions()
    if is_by_default and sweep.varies("settings", "data_parallel"):
        return replace(sweep, strategy=None)  # One replica stays whole like the others, or they could not be compared.
    return sweep
