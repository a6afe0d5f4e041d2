"""Attaching measured times to a project."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import cast

import numpy as np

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


def _mean(profiles: Sequence[Profile]) -> Profile:
    times = np.stack([profile.time_us for profile in profiles])
    counts = (~np.isnan(times)).sum(axis=0)
    mean = np.divide(np.nansum(times, axis=0), counts, out=np.full(len(counts), np.nan), where=counts > 0)
    name = listing((profile.name for profile in profiles), most=2)
    return Profile(name, profiles[0].graph, mean, fmean(profile.coverage for profile in profiles))
