"""The options of `run` that take a profile here, or add to one taken elsewhere."""

import os
from collections.abc import Callable
from dataclasses import fields, replace

from studio.cli.run_flags import Measuring
from studio.cli.terminal import status_line
from studio.engine.progress import Progress
from studio.formats.files import write_file
from studio.model.errors import InputError
from studio.workflow.measuring.options import MeasureOptions
from studio.workflow.opening import Gathered, prepare
from studio.workflow.profiling import with_optimised_graph
from studio.workflow.sizing import spell_dims


class _ShownProgress(Progress):
    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def report(self, share: float, status: str) -> bool:
        self._show(status and f"Measuring: {status}")
        return super().report(share, status)


def with_measurements(gathered: Gathered, wanted: Measuring) -> Gathered:
    """Before any strategy runs, so that it plans with the measured times."""
    if wanted.measure and (gathered.profiles or wanted.optimized_graph):
        raise InputError("--measure takes a profile of its own; leave out either it or the other profile.")
    if not wanted.measure and (wanted.save_profile or wanted.options != MeasureOptions()):
        flags = ", ".join(f"--{each.name}" for each in fields(MeasureOptions))
        raise InputError(f"{flags} and --save-profile go with --measure.")
    if wanted.optimized_graph:
        return replace(gathered, profiles=with_optimised_graph(gathered.profiles, wanted.optimized_graph))
    return _measured(gathered, wanted) if wanted.measure else gathered


def _measured(gathered: Gathered, wanted: Measuring) -> Gathered:
    from studio.workflow.measuring.job import measure

    if (path := wanted.save_profile) and not os.access(path.parent, os.W_OK):  # Before the work, not after it.
        raise InputError(f"{path}: cannot be written: its folder is missing or read-only.")
    project, _ = prepare(replace(gathered, request=replace(gathered.request, profile_device=None)), None, [])
    notes = list(gathered.notes)
    with status_line() as show:
        measurement = measure(project, wanted.options, notes, _ShownProgress(show))
    if path:
        write_file(path, measurement.content)
    if gathered.open_dims():
        notes.append(f"measured at {spell_dims(project.dims)}; set a dimension with --dim NAME=N.")
    request = replace(gathered.request, dims=project.dims)
    return replace(gathered, request=request, profiles=[measurement.file], notes=notes)
