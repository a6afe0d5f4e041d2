"""Attaching measured times to a project."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import cast

import msgspec
import numpy as np

from studio.formats.files import read_file
from studio.formats.ort.optimised import read_optimised
from studio.formats.ort.recording import Recording
from studio.formats.readers import Loaded, Measurements
from studio.model.errors import InputError, at, listing
from studio.model.profile import Profile
from studio.model.project import Project
from studio.workflow.sizing import graph_at, spell_dims


def attach_profiles(project: Project, files: Sequence[Loaded], notes: list[str]) -> Project:
    """Several files are ranks of one run: an op's time is the mean over those that have it."""
    recordings = [cast(Measurements, file.content) for file in files]
    revealed = [recording.measured_dims(project.source) if project.source else {} for recording in recordings]
    dims = {name: value for found in revealed for name, value in found.items()}
    if any(dims[name] != value for found in revealed for name, value in found.items()):
        raise InputError(f"{listing(file.path.name for file in files)}: these were measured at different dimensions.")
    with at(files[0].path):
        graph = graph_at(project, dims, [])
    if graph is not project.graph:
        notes.append(
            f"the profile was measured at {spell_dims(dims)}, so its times are scaled to {spell_dims(project.dims)}."
        )
    profiles = []
    for file, recording in zip(files, recordings, strict=True):
        own_notes: list[str] = []
        with at(file.path):
            profiles.append(recording.place(graph, own_notes))
        notes += (f"{file.path.name}: {note}" for note in own_notes)
    return replace(project, profile=_mean(profiles))


def with_optimised_graph(files: Sequence[Loaded], path: Path) -> list[Loaded]:
    """Give ONNX Runtime's profiles the graph that their session saved, by which all fused nodes can be placed."""
    with at(path):
        optimised = dict(read_optimised(read_file(path)))
        if not any(isinstance(file.content, Recording) for file in files):
            raise InputError("an optimised graph goes with an ONNX Runtime profile; give that with --profile.")

        def joined(file: Loaded) -> Loaded:
            if not isinstance(recording := file.content, Recording):
                return file
            if 2 * sum(step.kernel.name in optimised for step in recording.runs[-1]) < len(recording.runs[-1]):
                raise InputError(f"it lacks most of the nodes in {file.path.name}; save both from one session.")
            conditions = msgspec.structs.replace(recording.conditions, optimised=optimised)
            return replace(file, content=replace(recording, conditions=conditions))

        return [joined(file) for file in files]


def _mean(profiles: Sequence[Profile]) -> Profile:
    times = np.stack([profile.time_us for profile in profiles])
    counts = (~np.isnan(times)).sum(axis=0)
    mean = np.divide(np.nansum(times, axis=0), counts, out=np.full(len(counts), np.nan), where=counts > 0)
    name = listing((profile.name for profile in profiles), most=2)
    coverage, jitter = fmean(each.coverage for each in profiles), fmean(each.jitter for each in profiles)
    is_of_cpu = all(each.is_of_cpu for each in profiles)
    return Profile(name, profiles[0].graph, mean, coverage, jitter=jitter, is_of_cpu=is_of_cpu)
