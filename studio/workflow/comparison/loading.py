"""What the command line compares a result with: scenarios by name, or other projects."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studio.engine.evaluate import evaluate
from studio.formats.readers import load
from studio.model.errors import InputError, at
from studio.model.project import Project
from studio.model.result import Result
from studio.workflow.comparison import scenarios
from studio.workflow.comparison.outcome import Outcome
from studio.workflow.comparison.table import CURRENT, Entry

ALL = "all"


@dataclass(frozen=True, eq=False)
class Comparison:
    baseline: Result
    entries: Sequence[Entry]
    """The baseline first, and the current result last."""


def compare(result: Result, others: Sequence[str], notes: list[str]) -> Comparison:
    """The first of `others` is the baseline. With none, it is the project's own."""
    project = result.project
    names = list(dict.fromkeys(name for other in others for name in _expanded(project, other)))
    if not names and project.baseline is None:
        raise InputError("there is no baseline to compare with; name a scenario or a project with --compare.")
    names = names or [str(project.baseline)]
    baseline = _evaluated(project, names[0], notes)
    outcomes = [Outcome.of(baseline), *(Outcome.of(_evaluated(project, name, notes)) for name in names[1:])]
    titles = [name if name in project.scenarios else Path(name).name for name in names]
    titles = titles if len(set(titles)) == len(titles) else names
    pairs = zip([*titles, CURRENT], [*outcomes, Outcome.of(result)], strict=True)
    return Comparison(baseline, [Entry(title, outcome, outcomes[0]) for title, outcome in pairs])


def _expanded(project: Project, name: str) -> list[str]:
    if name != ALL or name in project.scenarios:
        return [name]
    if not project.scenarios:
        raise InputError(f"--compare {ALL}: the project has no scenarios; store one with --save-scenario.")
    return sorted(project.scenarios, key=lambda each: each != project.baseline)


def _evaluated(project: Project, name: str, notes: list[str]) -> Result:
    with at("--compare"):
        is_file = os.path.exists(name) or name.lower().endswith(".studio")  # noqa: PTH110 (Path raises on a long name)
        if name in project.scenarios or not is_file:
            return evaluate(scenarios.switched(project, name))
        other = load(Path(name), notes).content
        if not isinstance(other, Project):
            raise InputError(f"{name}: this is not a project; make one of it with --export NAME.studio.")
        with at(name):
            return evaluate(other)
