"""Explanations in words and as JSON, for the report, `--why` and the window."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from studio.engine.explain.critical_path import Part
from studio.engine.explain.explanation import Chain, Explanation, Link, Reason, Why
from studio.model.arrays import NONE
from studio.model.errors import InputError, counted, listing
from studio.model.graph import UNSIZED
from studio.model.result import Result
from studio.model.timeline import Activity
from studio.model.units import SIZE, TIME
from studio.workflow.report.columns import aligned
from studio.workflow.report.trace_findings import device_title

PART_TITLES = {part: part.name.lower() for part in Part} | {
    Part.PEER: "late peer",
    Part.EARLIER: "earlier step",
    Part.UNUSED: "no work",
}
PART_MEANINGS = {
    Part.COMPUTE: "Ops are running.",
    Part.TRANSFER: "A tensor is on its way between devices.",
    Part.COLLECTIVE: "A collective is moving data.",
    Part.PIPELINE: "Another device is still computing what comes first.",
    Part.PEER: "Another rank has not yet got as far.",
    Part.HOST: "The host has not yet launched the next op.",
    Part.COPY: "Memory is being copied or filled.",
    Part.DELAY: "A stall or a late start that no dependency explains.",
    Part.LATENCY: "The short time between one op and the next.",
    Part.EARLIER: "Work of the step before is still running.",
    Part.UNUSED: "Nothing is placed on the device.",
}
_IDLE_PARTS = [part for part in Part if part is not Part.COMPUTE]
_PATH_PARTS = (Part.COMPUTE, Part.TRANSFER, Part.COLLECTIVE, Part.HOST, Part.COPY, Part.DELAY, Part.LATENCY)
_STEPS_TOLD = 12
_NAMES_SEARCHED = 20_000


def device_name(result: Result, device: int) -> str:
    recording = result.project.recording
    if recording and device < len(recording.ranks):
        return f"rank {device_title(result.project, device)}"
    return f"stage {device}" if result.project.settings.names_stages else result.project.cluster.devices[device].name


def task_title(result: Result, task: int) -> str:
    tasks = result.timeline.tasks
    name = result.task_name(task)
    name = f"transfer of {name}" if tasks.tensor[task] != NONE else name
    return f"{name} #{tasks.microbatch[task]}" if result.project.settings.microbatches > 1 else name


def task_place(result: Result, task: int) -> str:
    tasks = result.timeline.tasks
    place = device_name(result, int(tasks.device[task]))
    if tasks.peer_stream[task] != NONE:
        return f"{place} → {device_name(result, int(tasks.peer_stream[task]) // len(tasks.slots))}"
    return place


def in_words(result: Result, reason: Reason) -> str:
    """One sentence, with the task as its "it"."""
    tasks, cause = result.timeline.tasks, reason.cause
    if reason.why is Why.NOTHING:
        return "Nothing holds it up: it starts with the step."
    if reason.why is Why.EARLIER:
        return (
            "It waits for work of an earlier step." if result.project.settings.step is not None else "It starts late."
        )
    if reason.why is Why.PEER:
        peer = device_name(result, int(tasks.device[reason.through]))
        return f"Its peer {peer} arrives {TIME.format(reason.late_us)} later{_after(result, cause)}."
    if reason.why is Why.LAUNCH:
        return "The host launches it " + ("first." if cause == NONE else f"only now, with {task_title(result, cause)}.")
    if reason.tensor != NONE:
        return f"{_subject(result, reason)} {_wanted(result, reason)}."
    other, length = task_title(result, cause), TIME.format(tasks.duration[cause])
    if reason.why is Why.BLOCKED:
        return f"The host is blocked until the device {'begins' if reason.lag_us < 0 else 'finishes'} {other}."
    if reason.why is Why.STALL:
        return f"It is held for {length} by a delay that no dependency explains."
    if reason.why is Why.STREAM:
        return f"{_busy_stream(result, reason)} is busy with {other}."
    where = f"on {task_place(result, cause)}, {_slot(result, int(tasks.stream[cause]))}"
    return f"It waits for {other} to {'begin' if reason.lag_us < 0 else 'end'} ({where})."


def _after(result: Result, cause: int) -> str:
    if cause == NONE:
        return ""
    activity = result.timeline.tasks.activity[cause]
    if activity == Activity.HOST:
        return ": its host launches late"
    return ", after a delay" if activity == Activity.DELAY else f", after {task_title(result, cause)}"


def _subject(result: Result, reason: Reason) -> str:
    if reason.through == NONE:
        return "It"
    between = result.task_name(reason.through)
    return f"It is queued behind {between}, which" if reason.is_queued else f"Through {between}, it"


def _wanted(result: Result, reason: Reason) -> str:
    tensors, tasks, cause = result.graph.tensors, result.timeline.tasks, reason.cause
    size = "size unknown" if tensors.sizes[reason.tensor] == UNSIZED else SIZE.format(tensors.sizes[reason.tensor])
    wanted = f"needs {tensors.names[reason.tensor]} ({size})"
    if reason.why is Why.TRANSFER:
        devices = result.placement.partitions[result.placement.partition_of[tasks.op[cause]]].devices
        maker = device_name(result, devices[tasks.microbatch[cause] % len(devices)])
        is_relayed = result.project.cluster.transport == "host"
        return f"{wanted}, sent from {maker}{' by way of the host' * is_relayed}"
    waiter = reason.task if reason.through == NONE else reason.through
    elsewhere = f" on {task_place(result, cause)}" if tasks.device[cause] != tasks.device[waiter] else ""
    maker = task_title(result, cause)
    if maker == tensors.names[reason.tensor]:  # Many graphs name a result after its op.
        maker = f"that {result.graph.kinds[int(tasks.op[cause])]}"
    return f"{wanted} from {maker}{elsewhere}"


def _slot(result: Result, stream: int) -> str:
    slots = result.timeline.tasks.slots
    return slots[stream % len(slots)]


def _busy_stream(result: Result, reason: Reason) -> str:
    tasks = result.timeline.tasks
    if tasks.activity[reason.task] == Activity.HOST:
        return "Its thread"
    held = (tasks.stream[reason.cause], tasks.peer_stream[reason.cause])
    wanted = (tasks.stream[reason.task], tasks.peer_stream[reason.task])
    stream = int(next((each for each in wanted if each != NONE and each in held), held[0]))
    slot, device = _slot(result, stream), stream // len(tasks.slots)
    name = slot if "stream" in slot else f"{slot} stream"
    if device != tasks.device[reason.task]:
        return f"The {name} of {device_name(result, device)}"
    return name.capitalize() if name.startswith("stream") else f"Its {name}"


def shares_text(spent_us: Mapping[Part, float]) -> str:
    """The largest first."""
    total = sum(spent_us.values())
    parts = sorted(spent_us, key=lambda part: -spent_us[part])
    return ", ".join(f"{percent(spent_us[part] / total)} {PART_TITLES[part]}" for part in parts)


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def _by_name(values: Mapping[Part, float], parts: Sequence[Part]) -> dict[str, float]:
    return {part.name.lower(): values.get(part, 0.0) for part in parts}


def path_json(found: Explanation) -> dict[str, Any]:
    path = found.path
    shares = {part: path.share(part) for part in _PATH_PARTS}
    return {"length_us": path.length_us, "tasks": len(path.tasks), "shares": _by_name(shares, _PATH_PARTS)}


def idle_json(found: Explanation, device: int) -> dict[str, Any]:
    idle = found.idle[device]
    return {"not_computing_us": idle.total_us, "waits_us": _by_name(idle.spent_us, _IDLE_PARTS)}


def path_text(found: Explanation) -> str:
    return f"{counted(len(found.path.tasks), 'task')}: {shares_text(found.path.spent_us)}"


def idle_lines(found: Explanation) -> list[str]:
    """Nothing where no device with work ever waits."""
    used = {device: idle for device, idle in enumerate(found.idle) if not idle.is_unused}
    parts = [part for part in Part if any(part in idle.spent_us for idle in used.values())]
    rows: list[Sequence[str]] = [("Waits of", "In all", *(PART_TITLES[part].capitalize() for part in parts))]
    for device, idle in used.items():
        times = (idle.total_us, *(idle.spent_us.get(part, 0.0) for part in parts))
        rows.append((device_name(found.result, device), *map(TIME.format, times)))
    return aligned(rows, 1) if parts else []


def folded_text(link: Link) -> str:
    return f"{counted(link.folded, 'more task')} on that stream, {TIME.format(link.folded_us)}"


def find_task(result: Result, wanted: str) -> int:
    """By an op's name, with `#N` after it for a microbatch. A source op stands for the first task derived from it."""
    graph, source, tasks = result.graph, result.project.graph, result.timeline.tasks
    name, turn = wanted, None
    if wanted not in graph.index and wanted not in source.index:
        stem, mark, number = wanted.rpartition("#")
        name, turn = (stem.rstrip(), int(number)) if mark and number.isdecimal() else (wanted, None)
    if name in graph.index:
        own = tasks.op == graph.index[name]
    elif name in source.index:
        own = result.origin[tasks.op] == source.index[name]
    else:
        raise InputError(f"no op is named '{name}'{_near_names(graph.names, name)}.")
    found = np.flatnonzero(own & (tasks.tensor == NONE))
    if not len(found):
        raise InputError(f"'{name}' does not run in the step that is shown.")
    if turn is not None:
        turns, found = np.unique(tasks.microbatch[found]), found[tasks.microbatch[found] == turn]
        if not len(found):
            raise InputError(f"'{name}' has no microbatch {turn}; it has {listing(map(str, turns), most=8)}.")
    return int(found[result.timeline.start[found].argmin()])


def _near_names(names: Sequence[str], name: str) -> str:
    lowered = name.lower()
    near = list(islice((each for each in names if lowered in each.lower()), 3))
    near = near or get_close_matches(name, names[:_NAMES_SEARCHED], 3)
    return f"; the nearest are {listing(near)}" if near else ""


def _links(result: Result, task: int) -> list[Link]:
    return Chain.of(Explanation(result), task).links(0, 0, _STEPS_TOLD)


def why_json(result: Result, task: int) -> list[dict[str, Any]]:
    """The chain as far back as the text tells it."""
    timeline, tasks = result.timeline, result.timeline.tasks

    def record(link: Link, reason: Reason) -> dict[str, Any]:
        return {
            "name": result.task_name(reason.task),
            "kind": result.task_kind(reason.task),
            "microbatch": int(tasks.microbatch[reason.task]),
            "device": int(tasks.device[reason.task]),
            "start_us": float(timeline.start[reason.task]),
            "end_us": float(timeline.end[reason.task]),
            "reason": reason.why.value,
            "tensor": None if reason.tensor == NONE else result.graph.tensors.names[reason.tensor],
            "text": in_words(result, reason),
            "folded_tasks": link.folded,
            "folded_us": link.folded_us,
        }

    return [record(link, link.reason) for link in _links(result, task)]


def why_text(result: Result, task: int) -> str:
    timeline, links = result.timeline, _links(result, task)
    lines = [f"Why {task_title(result, task)} starts at {TIME.format(timeline.start[task])}:"]
    for link in links:
        each = link.reason.task
        where = f"{task_place(result, each)}, {TIME.format(timeline.end[each] - timeline.start[each])}"
        lines.append(f"{TIME.format(timeline.start[each]):>10}  {task_title(result, each)} ({where})")
        lines.append(f"{'':>14}{in_words(result, link.reason)}")
        lines += [f"{'':>12}... {folded_text(link)}"] * bool(link.folded)
    if links[-1].reason.cause != NONE:
        lines.append(f"{'':>12}The chain goes on; ask about one of these for more.")
    return "\n".join(lines)
