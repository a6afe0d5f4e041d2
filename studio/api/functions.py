"""Load, partition, evaluate and export."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from studio.api.keywords import File, Parts, Value, fields_for, file_name, request_of, typed
from studio.api.values import Project, Result, simulated
from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.model.errors import InputError, suggestion
from studio.ui import headless
from studio.workflow import advice
from studio.workflow.exports import export_pieces, idle_options
from studio.workflow.image_options import ImageOptions
from studio.workflow.opening import DEFAULT_STRATEGY, Opened, Request, assemble, gather


def load(
    model: File | Project,
    /,
    *files: File,
    devices: File | None = None,
    dims: Mapping[str, int] | None = None,
    profile_device: str | None = None,
    curves: Mapping[str, File] | None = None,
    scale: Mapping[str, float] | None = None,
    scenario: str | None = None,
    **settings: Value,
) -> Project:
    """Open a model, traces, a `.studio` file or `template:NAME`, with any profiles, device file and plan.

    Given a `Project` as `model`, apply the rest to it. `devices` is a file or presets such as "4xA100-80GB". The other
    keywords are the command line's options for the simulation and for overlap, as in `microbatches=8, bucket="25MiB"`.
    """
    base, named = (model, files) if isinstance(model, Project) else (None, (model, *files))
    inputs = {"devices": devices, "dims": dims, "profile_device": profile_device, "curves": curves}
    opened = _applied(request_of(named, {**inputs, "scale": scale, "scenario": scenario, **settings}), base)
    _warn(opened.notes)
    return Project(opened)


def partition(project: Project, /, strategy: str = DEFAULT_STRATEGY, **options: Value) -> Project:
    """A new plan. `strategy` and the keywords are the command line's, as in `"search", budget=2, contiguous=True`.

    If no valid plan is found, the nearest miss is returned, and its result's `problems` say why.
    """
    typed("project", project, Project)
    if typed("strategy", strategy, str) not in STRATEGIES:
        raise InputError(f"'{strategy}' is not one of {', '.join(STRATEGIES)}.{suggestion(strategy, STRATEGIES)}")
    (chosen,) = fields_for(options, PartitionOptions)
    opened = _applied(Request(strategy=strategy, options=PartitionOptions(**chosen)), project)
    _warn(opened.notes)
    return Project(opened)


def evaluate(project: Project, /, **changes: Value | File | Mapping[str, float | File]) -> Result:
    """Simulate the project, after any changes by the keywords of `load`. An invalid plan is no error: see `valid`."""
    typed("project", project, Project)
    if changes:
        opened = _applied(request_of((), changes), project)
        _warn(opened.notes)
        project = Project(replace(opened, notes=[*project._opened.notes, *opened.notes]))
    result = simulated(project)
    _warn(advice.warnings_of(result))
    return Result(project, result)


def export(
    result: Result | Project,
    path: File,
    /,
    *,
    pieces: bool = False,
    module_root: str | None = None,
    **image: Value | Parts,
) -> None:
    """Write what the suffix of `path` names, as `--export` does; or with `pieces`, a folder as `--split` does.

    The other keywords are the `--image-` options, as in `size="column"`. Only an image loads Qt.
    """
    evaluated, target = simulated(result), Path(file_name("path", path))
    root = "" if module_root is None else typed("module_root", module_root, str)
    look = ImageOptions(**fields_for(image, ImageOptions, also_known=("pieces", "module_root"))[0])
    notes = list(idle_options(() if pieces else (target,), root, look))
    if pieces:
        export_pieces(evaluated, target, notes)
    else:
        headless.export(evaluated, target, notes, root, look)
    _warn(notes)


def _applied(request: Request, project: Project | None) -> Opened:
    return assemble(gather(request), project._opened.project if project else None)


def _warn(notes: Iterable[str]) -> None:
    """Only for the public functions to call, so that the warning points at their caller."""
    for note in notes:
        warnings.warn(note, stacklevel=3)
