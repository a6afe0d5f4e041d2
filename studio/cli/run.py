"""`partition-studio run`."""

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from studio.engine.evaluate import evaluate
from studio.model.result import Result
from studio.workflow import report
from studio.workflow.exports import IMAGE_SUFFIXES, export_file, suffix_of
from studio.workflow.opening import Request, assemble, gather

INVALID_PLAN = 1


def run(request: Request, exports: Sequence[Path], as_json: bool) -> int:
    for path in exports:
        suffix_of(path)  # Refuse a wrong name before the work, not after it.
    opened = assemble(gather(request))
    result = evaluate(opened.project)
    warnings = [*opened.notes, *result.warnings]
    try:
        for path in exports:
            _export(result, path, warnings)
    finally:
        for warning in warnings:
            print(f"warning: {warning}", file=sys.stderr)
    problems = report.problems_of(result, opened.failure)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every console has a µ.
    print(json.dumps(report.as_json(result, problems, warnings)) if as_json else report.as_text(result, problems))
    return INVALID_PLAN if problems else 0


def _export(result: Result, path: Path, warnings: list[str]) -> None:
    if suffix_of(path) in IMAGE_SUFFIXES:
        from studio.ui.app import offscreen_application

        offscreen_application()
        from studio.ui.images import export_image

        export_image(result, path)
    else:
        export_file(result, path, warnings)
