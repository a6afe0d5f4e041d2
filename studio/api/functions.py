"""Load, partition, evaluate and export."""

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from studio.api.keywords import Value, sorted_into
from studio.api.values import Project, Result
from studio.engine import evaluate as evaluation
from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.model.errors import InputError, at, suggestion
from studio.model.options import Count
from studio.model.project import Settings
from studio.model.recipe import OverlapOptions
from studio.model.scale import Scale
from studio.workflow.exports import IMAGE_SUFFIXES, export_file, export_pieces, suffix_of
from studio.workflow.image_options import ImageOptions
from studio.workflow.opening import Request, assemble, gather
from studio.workflow.sizing import MAX_DIM

File = str | os.PathLike[str]


def load(
    model: File | Project,
    /,
    *files: File,
    devices: File | None = None,
    dims: Mapping[str, int] | None = None,
    profile_device: str | None = None,
    curves: Mapping[str, File] | None = None,
    scale: Mapping[str, float] | None = None,
    **settings: Value,
) -> Project:
    """Open a model, traces, a `.studio` file or `template:NAME`, with any profiles, device file and plan.

    Given a `Project` as `model`, apply the rest to it. `devices` is a file or presets such as "4xA100-80GB". The other
    keywords are the command line's options for the simulation and for overlap, as in `microbatches=8, bucket="25MiB"`.
    """
    changes, overlap = sorted_into(settings, Settings, OverlapOptions)
    if scale is not None:
        changes["scales"] = tuple(Scale.parse(f"{what}={factor}") for what, factor in scale.items())
    named = files if isinstance(model, Project) else (model, *files)
    request = Request(
        files=[_name(file) for file in named],
        devices=None if devices is None else _name(devices),
        dims={name: _size(name, size) for name, size in (dims or {}).items()},
        profile_device=profile_device,
        curves=[(collective, _name(file)) for collective, file in (curves or {}).items()],
        settings=changes,
        overlap=OverlapOptions(**overlap) if overlap else None,
    )
    opened = assemble(gather(request), model._opened.project if isinstance(model, Project) else None)
    _warn(opened.notes)
    return Project(opened)


def partition(project: Project, /, strategy: str = "balanced", **options: Value) -> Project:
    """A new plan. `strategy` and the keywords are the command line's, as in `"search", budget=2, contiguous=True`.

    If no valid plan is found, the nearest miss is returned, and its result's `problems` say why.
    """
    if strategy not in STRATEGIES:
        raise InputError(f"'{strategy}' is not one of {', '.join(STRATEGIES)}.{suggestion(strategy, STRATEGIES)}")
    request = Request(strategy=strategy, options=PartitionOptions(**sorted_into(options, PartitionOptions)[0]))
    opened = assemble(gather(request), project._opened.project)
    _warn(opened.notes)
    return Project(opened)


def evaluate(project: Project, /, **settings: Value) -> Result:
    """Simulate the project, with any settings changed as by `load`. An invalid plan is no error: see `Result.valid`."""
    if settings:
        changes, overlap = sorted_into(settings, Settings, OverlapOptions)
        request = Request(settings=changes, overlap=OverlapOptions(**overlap) if overlap else None)
        opened = assemble(gather(request), project._opened.project)
        _warn(opened.notes)
        project = Project(replace(opened, notes=[*project._opened.notes, *opened.notes]))
    result = evaluation.evaluate(project._opened.project)
    _warn(result.warnings)
    return Result(project, result)


def export(result: Result | Project, path: File, /, *, pieces: bool = False, **options: Value) -> None:
    """Write what the suffix of `path` names, as `--export` does; or with `pieces`, a folder as `--split` does.

    The keywords are `module_root`, and the `--image-` options, as in `size="column"`. Only an image loads Qt.
    """
    evaluated = result._result if isinstance(result, Result) else evaluation.evaluate(result._opened.project)
    module_root, target = str(options.pop("module_root", None) or ""), Path(_name(path))
    image = ImageOptions(**sorted_into(options, ImageOptions)[0])
    notes: list[str] = []
    if pieces:
        export_pieces(evaluated, target, notes)
    elif suffix_of(target) in IMAGE_SUFFIXES:
        from studio.ui.app import offscreen_application

        offscreen_application()
        from studio.ui.images import export_image

        notes += export_image(evaluated, target, image)
    else:
        export_file(evaluated, target, notes, module_root)
    _warn(notes)


def _name(file: File) -> str:
    return os.path.expanduser(file)  # noqa: PTH111 (a template is no path, and Path would tidy it)


def _size(dim: str, size: int) -> int:
    with at(dim):
        return Count(dim, "", MAX_DIM).parse(str(size))


def _warn(notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(note, stacklevel=3)
