"""Explanations at a million tasks, and the op table at a million ops."""

from functools import partial

from benchmarks.graphs import layered_project
from benchmarks.harness import Comparison, median_seconds
from studio.engine.evaluate import evaluate
from studio.engine.explain.explanation import Explanation
from studio.ui.explain.findings import Focus, Overview
from studio.ui.ops.columns import OpTable
from studio.ui.ops.query import Query, Rows
from studio.ui.selection import Selection


def at_a_million():
    """Each is set beside the evaluation that comes before it."""
    project = layered_project(10_000, "64xA100-80GB", microbatches=100)
    result = evaluate(project)
    last = Selection.of_task(result, int(result.timeline.end.argmax()))
    found = Explanation(result)
    cases = {
        "idle causes and critical path": lambda: Overview.of(Explanation(result)),
        "the first task's chain and arrows": lambda: Focus.of(Explanation(result), last, None),
        "each further task's": lambda: Focus.of(found, last, None),
    }
    *times, baseline = median_seconds(*cases.values(), partial(evaluate, project), rounds=3)
    for what, seconds in zip(cases, times, strict=True):
        yield Comparison(
            f"{len(result.timeline.tasks):,} tasks, {what}", seconds, "evaluate", baseline, least_speedup=1
        )

    project = layered_project(1_000_000)
    result, words = evaluate(project), (f"attn s.{number} time>1us" for number in range(100))
    table = OpTable.of(result)
    cases = {
        "columns after an edit": lambda: Rows.of(OpTable.of(result), Query()),
        "sorted by time": lambda: Rows.of(table, Query("", "time", True)),
        "filtered by a new word": lambda: Rows.of(table, Query(next(words))),
    }
    *times, baseline = median_seconds(*cases.values(), partial(evaluate, project), rounds=3)
    for what, seconds in zip(cases, times, strict=True):
        yield Comparison(f"table of 1,000,000 ops, {what}", seconds, "evaluate", baseline, most_seconds=1.0)
