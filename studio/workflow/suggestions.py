"""Suggested moves in words and as JSON."""

from collections.abc import Sequence

from studio.engine.partition.options import Objective
from studio.engine.search.incumbent import MEASURES, measure
from studio.engine.search.suggestions import Suggestion
from studio.model.result import Result
from studio.model.units import TIME


def suggestions_text(result: Result, suggestions: Sequence[Suggestion], objective: Objective) -> str:
    now = measure(result, objective)
    standing = f"the {MEASURES[objective]} of {TIME.format(now)}"
    if not suggestions:
        return f"No single move was found that shortens {standing}. --strategy search tries many at once."
    rows = (f"  {-each.gain:6.1%}  {TIME.format(now * (1 - each.gain)):>8}  {each.title}" for each in suggestions)
    return "\n".join((f"Moves that would shorten {standing}, each by itself:", *rows))


def suggestions_json(result: Result, suggestions: Sequence[Suggestion]) -> list[dict[str, object]]:
    """`device` is a position in the cluster's list, as in the report."""
    graph = result.project.graph
    return [
        {
            "title": each.title,
            "ops": [graph.names[op] for op in each.ops.tolist()],
            "device": each.device,
            "gain": each.gain,
        }
        for each in suggestions
    ]
