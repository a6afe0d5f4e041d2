"""What the inspector and the tooltips say about a trace, and short names for its kernels."""

import re
from functools import lru_cache
from itertools import islice

import numpy as np

from studio.engine.explain.causes import Causes
from studio.model import kinds
from studio.model.arrays import NONE, Ints
from studio.model.errors import counted, listing
from studio.model.host_stack import FrameKind, HostStack
from studio.model.result import Result
from studio.model.timeline import HOST_LANE, Activity
from studio.model.units import BANDWIDTH, SIZE, TIME
from studio.ui.core.chart.chart import Exposure
from studio.ui.core.selection import Selection
from studio.workflow.report.trace_findings import device_title

_LONGEST_READ, _LONGEST_WHOLE = 600, 48
_INNERMOST_BRACKETS = re.compile(r"\([^()]*\)|\{[^{}]*\}")
_NAMESPACE = re.compile(r"\b\w+::|::")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_NOISE = re.compile(r"operator|const|unsigned|true|false|char|[Aa]rray|gpu_kernel_impl\w*|func_wrapper_t|ReduceOp")
_MOST_WORDS = 3


@lru_cache(maxsize=4096)
def brief_name(name: str) -> str:
    """Of a C++ signature, the function and the first names among its template arguments: they say what it computes.

    Any other name is left as it is.
    """
    if not (name.startswith("void ") or "::" in name or re.match(r"\w+[<(]", name)):
        return name
    text, removed = name.removeprefix("void ")[:_LONGEST_READ], 1
    while removed:
        text, removed = _INNERMOST_BRACKETS.subn(" ", text)
    function, bracket, arguments = text.partition("(")[0].partition("<")
    if not function or (not bracket and "(" not in name):
        return name  # Such as the operator aten::mm.
    if len(whole := _NAMESPACE.sub("", text).strip()) <= _LONGEST_WHOLE:
        return whole or name
    words = dict.fromkeys(word for word in _WORD.findall(_NAMESPACE.sub("", arguments)) if not _NOISE.fullmatch(word))
    summary = ", ".join(list(words)[:_MOST_WORDS])
    return _NAMESPACE.sub("", function).strip() + f"<{summary}>" * bool(summary) or name


Sheet = tuple[str, list[tuple[str, str]]]

MAX_NAME_LENGTH = 100
_ACTIVITIES = {
    Activity.COMPUTE: "Compute",
    Activity.COLLECTIVE: "Comm",
    Activity.WAITING: "Waiting",
    Activity.COPY: "Copy",
    Activity.HOST: "Host work",
    Activity.DELAY: "Delay",
}


def of_selection(result: Result, selection: Selection) -> Sheet:
    if selection.task != NONE:
        return of_task(result, selection.task)
    if selection.frame != NONE:
        return _of_frame(result, selection)
    if selection.device != NONE:
        return _of_rank(result, selection.device)
    return _of_ops(result, selection.ops) if len(selection.ops) else _of_trace(result)


def of_task(result: Result, task: int) -> Sheet:
    timeline, tasks, project = result.timeline, result.timeline.tasks, result.project
    start, end, device = float(timeline.start[task]), float(timeline.end[task]), int(tasks.device[task])
    stream, op = tasks.slots[tasks.stream[task] % len(tasks.slots)], int(tasks.op[task])
    is_collective, source = tasks.activity[task] == Activity.COLLECTIVE, int(result.origin[op])
    facts = [
        ("Kind", result.task_kind(task) if is_collective else _ACTIVITIES.get(tasks.activity[task], "Transfer")),
        ("Time", f"{TIME.format(end - start)}, {'recorded' if project.is_as_recorded else 'simulated'}"),
        ("Start", TIME.format(start)),
        ("On", f"rank {device_title(project, device)}, {stream}"),
    ]
    recording = project.recording
    if recording and not project.is_as_recorded and result.task_name(task) == project.graph.names[source]:
        facts.insert(2, ("Recorded", TIME.format(recording.end[source] - recording.start[source])))
    if is_collective:
        facts.append(("Size", SIZE.format(tasks.bytes[task]) if tasks.bytes[task] else "not recorded"))
    if tasks.communicates[task]:
        exposed = Exposure.of(timeline, device).within(start, end)
        facts.append(("Exposed", TIME.format(exposed) if exposed else "none: compute hides it"))
    if (cause := Causes.of(result).behind(task)[0]) != NONE:
        facts.append(("Waited for", f"{result.task_name(cause)} on rank {project.ranks[tasks.device[cause]]}"))
    if recording and brief_name(recording.labels[source]) not in result.task_name(task):
        facts.append(("Kernel", _shortened(recording.labels[source])))
    if group := result.graph.attributes.get(op, {}).get("process_group"):
        facts.append(("Group", group))
    if (path := launch_path(result, task)) and recording and recording.host:
        facts += _callers("Launched by", recording.host, path)
    return result.task_name(task), facts


def launch_path(result: Result, task: int) -> list[int]:
    """The host's frames around a task's launch, the innermost first."""
    recording = result.project.recording
    if task == NONE or recording is None or recording.host is None or recording.frame is None:
        return []
    return recording.host.path(int(recording.frame[result.origin[result.timeline.tasks.op[task]]]))


def _callers(title: str, stack: HostStack, path: list[int]) -> list[tuple[str, str]]:
    def named(kind: FrameKind, most: int) -> str:
        names = (stack.names[frame].removeprefix("autograd::engine::") for frame in path if stack.kind[frame] == kind)
        return " in ".join(name[-MAX_NAME_LENGTH:] for name in islice(names, most))

    facts = [
        (title, named(FrameKind.OP, 3)),
        ("Module", stack.modules[path[0]] if path else ""),
        ("Python", named(FrameKind.PYTHON, 1)),
        ("Annotation", named(FrameKind.ANNOTATION, 2)),
    ]
    return [fact for fact in facts if fact[1]]


def _of_frame(result: Result, selection: Selection) -> Sheet:
    project, recording, frame = result.project, result.project.recording, selection.frame
    assert recording and recording.host
    stack, length = recording.host, recording.host.end - recording.host.start
    thread, alike = stack.threads[stack.thread[frame]], stack.names.codes == stack.names.codes[frame]
    facts = [
        ("Time", f"{TIME.format(length[frame])}, recorded"),
        ("Self", TIME.format(max(length[frame] - length[stack.parent == frame].sum(), 0.0))),
        ("All calls", f"{alike.sum():,}, in {TIME.format(length[alike].sum())}"),
        ("On", f"rank {project.ranks[thread.device]}, {thread.lane}"),
    ]
    launched = selection.ops[~project.graph.kinds.among((kinds.HOST, kinds.ARRIVAL))[selection.ops]]
    if len(launched) and thread.lane.startswith(HOST_LANE):
        time_us = (recording.end - recording.start)[launched].sum()
        facts.append(("Launches", f"{counted(len(launched), 'kernel')}, of {TIME.format(time_us)}"))
    return stack.names[frame][-MAX_NAME_LENGTH:], facts + _callers("Called by", stack, stack.path(frame)[1:])


def _of_trace(result: Result) -> Sheet:
    project, tasks = result.project, result.timeline.tasks
    ranks, recording = project.ranks, project.recording
    facts = [("Ranks", f"{len(set(ranks)):,}" + (f" of {recording.world_size:,}" if recording else ""))]
    if recording:
        facts.append(("Steps", listing((f"#{step}" for step in recording.steps), most=6) or "no markers"))
    facts.append(("Tasks", f"{tasks.is_device_work.sum():,} on devices"))
    if project.graph.is_collective.any():
        facts.append(("Link", BANDWIDTH.format(project.cluster.link.bandwidth)))
    return result.graph.name, facts


def _of_rank(result: Result, device: int) -> Sheet:
    figures = result.devices[device]
    return f"Rank {device_title(result.project, device)}", [
        ("Compute", TIME.format(figures.compute_us)),
        ("Comm", f"{TIME.format(figures.comm_us)}, {TIME.format(figures.exposed_comm_us)} exposed"),
    ]


def _of_ops(result: Result, ops: Ints) -> Sheet:
    """Counts only their tasks in the step that is shown."""
    timeline, tasks, project = result.timeline, result.timeline.tasks, result.project
    own = np.flatnonzero(np.isin(result.origin[tasks.op], ops))
    if len(own) == 1:
        return of_task(result, int(own[0]))
    length, activity = timeline.end[own] - timeline.start[own], tasks.activity[own]
    facts = [
        (title, TIME.format(length[activity == kind].sum())) for kind, title in _ACTIVITIES.items() if kind in activity
    ]
    if ranks := [str(project.ranks[device]) for device in np.unique(tasks.device[own])]:
        facts.append(("Ranks" if len(ranks) > 1 else "Rank", listing(ranks, most=8)))
    if project.recording and len(np.unique(project.recording.labels.codes[ops])) == 1:
        facts.append(("Kernel", _shortened(project.recording.labels[int(ops[0])])))
    return counted(len(own), "task"), facts


def _shortened(name: str) -> str:
    name = brief_name(name)
    return name if len(name) <= MAX_NAME_LENGTH else f"{name[:MAX_NAME_LENGTH]}…"
