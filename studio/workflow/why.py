"""The answer to `--why`: the task that a name means, and the chain of causes behind its start."""

from collections.abc import Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from studio.engine.explain.chain import Chain, Link
from studio.engine.explain.explanation import Explanation
from studio.engine.explain.reasons import Reason
from studio.model.arrays import NONE
from studio.model.errors import InputError, listing
from studio.model.result import Result
from studio.model.units import TIME
from studio.workflow.explaining import folded_text, in_words, task_place, task_title

_STEPS_TOLD = 12
_NAMES_SEARCHED = 20_000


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
