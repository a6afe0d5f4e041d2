"""`partition-studio run`."""

import json
import sys
from dataclasses import replace

from studio.cli import comparing
from studio.cli.measuring import Measuring, with_measurements
from studio.cli.outputs import INVALID_PLAN, Outputs
from studio.engine.evaluate import evaluate
from studio.engine.module_cuts import snap_to_modules
from studio.engine.partition.options import Objective, PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.engine.schedule.ablation import ablation
from studio.engine.search.suggestions import Suggestion, suggest
from studio.engine.trace.bucket_sweep import sweep_buckets
from studio.model import kinds
from studio.model.errors import InputError, at
from studio.model.recipe import OverlapOptions
from studio.model.result import Result
from studio.workflow import advice, explaining, report
from studio.workflow.comparison import table
from studio.workflow.comparison.loading import Comparison
from studio.workflow.exports import IMAGE_SUFFIXES, dump_partitions, export_file, export_pieces, suffix_of
from studio.workflow.opening import Opened, Request, assemble, gather
from studio.workflow.suggestions import suggestions_json, suggestions_text


def run(request: Request, outputs: Outputs, measuring: Measuring) -> int:
    suffixes = {suffix_of(path) for path in outputs.export}  # Refuse a wrong name before the work, not after it.
    comparing.check(outputs)
    objective = request.options.objective
    gathered = gather(_without_unread_objective(request) if outputs.suggest else request)
    opened = assemble(with_measurements(gathered, measuring))
    if outputs.ablation and opened.project.recording:
        raise InputError("--ablation: a recorded trace has no tensors to chunk or fuse; try --sweep-buckets.")
    if outputs.snap_to_modules:
        opened = _snapped(opened, join_tied=".device_map.json" in suffixes or ".split_spec.py" not in suffixes)
    opened = comparing.with_scenarios(opened, outputs)
    result = evaluate(opened.project)
    with at("--why"):
        asked = None if outputs.why is None else explaining.find_task(result, outputs.why)
    warnings = [*opened.notes, *result.warnings, *advice.idle_settings(result)]
    comparison = comparing.comparison_of(result, outputs, warnings)
    try:
        _write(result, outputs, warnings, comparison)
    finally:
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    problems = report.problems_of(result, opened.failure)
    overlap = request.overlap or OverlapOptions()
    stages = [(row.title, row.result) for row in ablation(opened.project, overlap)] if outputs.ablation else []
    buckets = sweep_buckets(opened.project) if outputs.sweep_buckets else None
    moves = _moves(result, objective) if outputs.suggest else None
    if outputs.json:
        suggested = {} if moves is None else {"suggestions": suggestions_json(result, moves)}
        why = {} if asked is None else {"why": explaining.why_json(result, asked)}
        compared = {"comparison": table.as_json(comparison.entries)} if comparison else {}
        print(json.dumps(report.as_json(result, problems, warnings, stages, buckets) | suggested | why | compared))
    else:
        print(report.as_text(result, problems, stages, buckets))
        if comparison:
            print(f"\n{table.as_text(comparison.entries)}")
        if moves is not None:
            print(f"\n{suggestions_text(result, moves, objective)}")
        if asked is not None:
            print(f"\n{explaining.why_text(result, asked)}")
    return INVALID_PLAN if problems else 0


def _without_unread_objective(request: Request) -> Request:
    """It is then for the suggestions alone, and must neither ask for a new plan nor be called idle."""
    if request.strategy and "objective" in STRATEGIES[request.strategy].options:
        return request
    return replace(request, options=replace(request.options, objective=PartitionOptions.objective))


def _moves(result: Result, objective: Objective) -> list[Suggestion]:
    if result.project.recording or result.graph.kinds.among((kinds.HOST, kinds.ARRIVAL)).any():
        raise InputError("--suggest: a trace keeps its ranks, so there is nothing to move; try --scale.")
    return suggest(result, objective)


def _snapped(opened: Opened, join_tied: bool) -> Opened:
    with at("--snap-to-modules"):
        project = snap_to_modules(opened.project, join_tied)
    # A strategy's failure is about the plan that it made, and the new one is judged by itself.
    return opened if project is opened.project else Opened(project, opened.notes)


def _write(result: Result, outputs: Outputs, warnings: list[str], comparison: Comparison | None) -> None:
    if outputs.dump_partitions or any(suffix_of(path) in IMAGE_SUFFIXES for path in outputs.export):
        from studio.ui.app import offscreen_application

        offscreen_application()
    for path in outputs.export:
        if suffix_of(path) in IMAGE_SUFFIXES:
            from studio.ui.images import export_image

            warnings += export_image(result, path, outputs.image, comparison)
        else:
            export_file(result, path, warnings, outputs.module_root)
    if outputs.split:
        export_pieces(result, outputs.split, warnings)
    if outputs.dump_partitions:
        from studio.ui.partition_image import export_partition_image

        dump_partitions(result, outputs.dump_partitions, export_partition_image)
