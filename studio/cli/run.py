"""`partition-studio run`."""

from dataclasses import replace

from studio.cli import comparing
from studio.cli.answers import answer
from studio.cli.exits import INVALID_PLAN
from studio.cli.measuring import with_measurements
from studio.cli.run_flags import Measuring, Outputs
from studio.cli.terminal import warn
from studio.engine.evaluate import evaluate
from studio.engine.module_cuts import snap_to_modules
from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.model.errors import at
from studio.model.result import Result
from studio.ui import headless
from studio.workflow import advice
from studio.workflow.comparison.loading import Comparison
from studio.workflow.exports import export_pieces, idle_options, suffix_of
from studio.workflow.opening import Opened, Request, assemble, gather


def run(request: Request, outputs: Outputs, measuring: Measuring) -> int:
    # First, since these also refuse a wrong file name.
    idle = list(idle_options(outputs.export, outputs.module_root, outputs.image))
    comparing.check(outputs)
    gathered = gather(_without_unread_objective(request) if outputs.suggest else request)
    opened = assemble(with_measurements(gathered, measuring))
    opened = comparing.with_scenarios(_snapped(opened, outputs), outputs)
    with at(gathered.model.path if gathered.model else opened.project.graph.name):
        result = evaluate(opened.project)
    warnings = [*opened.notes, *advice.warnings_of(result), *idle]
    try:
        comparison = comparing.comparison_of(result, outputs, warnings)
        answers = answer(result, opened.failure, comparison, request, outputs)
        _write(result, outputs, warnings, comparison)
    finally:
        warn(warnings)
    print(answers.as_json(warnings) if outputs.json else answers.as_text())
    return INVALID_PLAN if answers.problems else 0


def _without_unread_objective(request: Request) -> Request:
    """It is then for the suggestions alone, and must neither ask for a new plan nor be called idle."""
    if request.strategy and "objective" in STRATEGIES[request.strategy].options:
        return request
    return replace(request, options=replace(request.options, objective=PartitionOptions.objective))


def _snapped(opened: Opened, outputs: Outputs) -> Opened:
    if not outputs.snap_to_modules:
        return opened
    suffixes = set(map(suffix_of, outputs.export))
    join_tied = ".device_map.json" in suffixes or ".split_spec.py" not in suffixes
    with at("--snap-to-modules"):
        project = snap_to_modules(opened.project, join_tied)
    # A strategy's failure is about the plan that it made, and the new one is judged by itself.
    return opened if project is opened.project else Opened(project, opened.notes)


def _write(result: Result, outputs: Outputs, warnings: list[str], comparison: Comparison | None) -> None:
    for path in outputs.export:
        headless.export(result, path, warnings, outputs.module_root, outputs.image, comparison)
    if outputs.split:
        export_pieces(result, outputs.split, warnings)
    if outputs.dump_partitions:
        headless.dump_partitions(result, outputs.dump_partitions)
