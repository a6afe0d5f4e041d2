"""Sorts a profile's events into runs of the model that can be compared with each other."""

from bisect import bisect_right
from collections import Counter
from typing import NamedTuple

from studio.formats.ort.events import Event, Kernel
from studio.model.errors import InputError, counted, listing
from studio.model.profile import AMPLE_SAMPLES, small_sample_note

_KINDS_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling")
_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression", "Unique", "Compress", *_KINDS_WITH_BODIES)
_HOST_PROVIDERS = {"", "CPU", "Dnnl", "Xnnpack", "ACL"}


class Step(NamedTuple):
    kernel: Kernel
    duration_us: float
    nested: int = 0
    """How many nodes ran inside its body."""


Run = list[Step]


def whole_runs(events: list[Event], notes: list[str]) -> list[Run]:
    """In time order, each with the nodes of the main graph in the order in which they started."""
    runs = [run for run in map(_outermost, _split(events)) if run]
    if not runs:
        raise InputError(
            "the profile holds no whole run of a model; run the session at least once before calling end_profiling()."
        )
    alike = _of_commonest_size(runs)
    if len(alike) < len(runs):
        notes.append(f"the runs had inputs of different sizes; used the {len(alike):,} of {len(runs):,} most alike.")
    if len(alike) < 3:
        notes.append(f"the profile has only {counted(len(alike), 'run')}, so its times include warming up.")
    elif len(alike) < AMPLE_SAMPLES:
        notes.append(small_sample_note(len(alike)))
    providers = {step.kernel.provider.removesuffix("ExecutionProvider") for step in alike[-1]}
    if accelerators := sorted(providers - _HOST_PROVIDERS):
        notes.append(f"nodes ran on {listing(accelerators)}, where their times may cover only the launch of the work.")
    return alike


def ran_on_cpu(run: Run) -> bool:
    return {step.kernel.provider.removesuffix("ExecutionProvider") for step in run} <= _HOST_PROVIDERS - {""}


def _split(events: list[Event]) -> list[list[Event]]:
    """Runs from several threads may overlap, so a node goes to a run of its own thread if that thread has any."""
    events = sorted(events, key=lambda event: (event.start_us, -event.duration_us))
    spans = [event for event in events if event.kernel is None]
    members: dict[Event, list[Event]] = {span: [] for span in spans}
    spans_of: dict[str, list[Event]] = {}
    for span in spans:
        spans_of.setdefault(span.thread, []).append(span)
    for event in events:
        if event.kernel is not None:
            eligible = spans_of.get(event.thread, spans)
            started = bisect_right(eligible, event.start_us, key=lambda span: span.start_us)
            if started and event.start_us <= eligible[started - 1].end_us:
                members[eligible[started - 1]].append(event)
    return list(members.values())


def _outermost(events: list[Event]) -> Run:
    """The time of a node with a body includes that of the nodes inside, which have events of their own."""
    steps: Run = []
    open_bodies: dict[str, tuple[int, float]] = {}
    for event in events:
        owner, end_us = open_bodies.get(event.thread, (0, event.start_us))
        if event.start_us < end_us:
            steps[owner] = steps[owner]._replace(nested=steps[owner].nested + 1)
        elif event.kernel is not None:
            if event.kernel.kind in _KINDS_WITH_BODIES:
                open_bodies[event.thread] = len(steps), event.end_us
            steps.append(Step(event.kernel, event.duration_us))
    return steps


def _of_commonest_size(runs: list[Run]) -> list[Run]:
    """Shapes that the data decides differ in every run, so only what ran before the first such op is compared."""
    first_by_data = next((at for at, step in enumerate(runs[-1]) if step.kernel.kind in _SIZED_BY_DATA), None)
    compared = {step.kernel.name for step in runs[-1][:first_by_data]}
    sizes = [
        frozenset((step.kernel.name, step.kernel.inputs) for step in run if step.kernel.name in compared)
        for run in runs
    ]
    commonest = Counter(reversed(sizes)).most_common(1)[0][0]
    return [run for run, size in zip(runs, sizes, strict=True) if size == commonest]
