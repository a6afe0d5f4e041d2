"""Storing scenarios from the command line, and comparing with them."""

from dataclasses import replace

from studio.cli.run_flags import Outputs
from studio.model.errors import InputError, at
from studio.model.result import Result
from studio.workflow.comparison import scenarios
from studio.workflow.comparison.loading import Comparison, compare
from studio.workflow.exports import is_comparison, suffix_of
from studio.workflow.opening import Opened


def check(outputs: Outputs) -> None:
    """Before the work, not after it."""
    if outputs.save_scenario is not None and not any(suffix_of(path) == ".studio" for path in outputs.export):
        raise InputError("--save-scenario stores it in a project; name that with --export NAME.studio.")


def with_scenarios(opened: Opened, outputs: Outputs) -> Opened:
    project = opened.project
    if outputs.save_scenario is not None:
        with at("--save-scenario"):
            project = scenarios.stored(project, outputs.save_scenario)
    if outputs.baseline is not None:
        with at("--baseline"):
            project = scenarios.with_baseline(project, outputs.baseline)
    return replace(opened, project=project)


def comparison_of(result: Result, outputs: Outputs, notes: list[str]) -> Comparison | None:
    is_drawn = any(map(is_comparison, outputs.export))
    return compare(result, outputs.compare, notes) if outputs.compare or is_drawn else None
