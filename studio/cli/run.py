"""`partition-studio run`."""

import io
import json
import sys

from studio.cli.outputs import INVALID_PLAN, Outputs
from studio.engine.evaluate import evaluate
from studio.engine.module_cuts import snap_to_modules
from studio.engine.schedule.ablation import ablation
from studio.engine.trace.bucket_sweep import sweep_buckets
from studio.model.errors import at
from studio.model.recipe import OverlapOptions
from studio.model.result import Result
from studio.workflow import advice, report
from studio.workflow.exports import IMAGE_SUFFIXES, dump_partitions, export_file, export_pieces, suffix_of
from studio.workflow.opening import Opened, Request, assemble, gather


def run(request: Request, outputs: Outputs) -> int:
    suffixes = {suffix_of(path) for path in outputs.export}  # Refuse a wrong name before the work, not after it.
    opened = assemble(gather(request))
    if outputs.snap_to_modules:
        opened = _snapped(opened, join_tied=".device_map.json" in suffixes or ".split_spec.py" not in suffixes)
    result = evaluate(opened.project)
    warnings = [*opened.notes, *result.warnings, *advice.idle_settings(result)]
    try:
        _write(result, outputs, warnings)
    finally:
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    problems = report.problems_of(result, opened.failure)
    overlap = request.overlap or OverlapOptions()
    stages = [(row.title, row.result) for row in ablation(opened.project, overlap)] if outputs.ablation else []
    buckets = sweep_buckets(opened.project) if outputs.sweep_buckets else None
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has a µ.
    if outputs.json:
        print(json.dumps(report.as_json(result, problems, warnings, stages, buckets)))
    else:
        print(report.as_text(result, problems, stages, buckets))
    return INVALID_PLAN if problems else 0


def _snapped(opened: Opened, join_tied: bool) -> Opened:
    with at("--snap-to-modules"):
        project = snap_to_modules(opened.project, join_tied)
    # A strategy's failure is about the plan that it made, and the new one is judged by itself.
    return opened if project is opened.project else Opened(project, opened.notes)


def _write(result: Result, outputs: Outputs, warnings: list[str]) -> None:
    if outputs.dump_partitions or any(suffix_of(path) in IMAGE_SUFFIXES for path in outputs.export):
        from studio.ui.app import offscreen_application

        offscreen_application()
    for path in outputs.export:
        if suffix_of(path) in IMAGE_SUFFIXES:
            from studio.ui.images import export_image

            export_image(result, path)
        else:
            export_file(result, path, warnings, outputs.module_root)
    if outputs.split:
        export_pieces(result, outputs.split, warnings)
    if outputs.dump_partitions:
        from studio.ui.partition_image import export_partition_image

        dump_partitions(result, outputs.dump_partitions, export_partition_image)
