"""The report of `run`, with all that its flags ask to be told besides."""

import json
from dataclasses import dataclass
from typing import Any

from studio.cli.run_flags import Outputs
from studio.engine.partition.options import Objective
from studio.engine.schedule.ablation import ablation
from studio.engine.search.suggestions import Suggestion, suggest
from studio.engine.trace.bucket_sweep import BucketSweep, sweep_buckets
from studio.model import kinds
from studio.model.errors import InputError, at
from studio.model.recipe import OverlapOptions
from studio.model.result import Problem, Result
from studio.workflow import report, why
from studio.workflow.comparison import table
from studio.workflow.comparison.loading import Comparison
from studio.workflow.opening import Request
from studio.workflow.suggestions import suggestions_json, suggestions_text


@dataclass(frozen=True, eq=False)
class Answers:
    result: Result
    problems: list[Problem]
    comparison: Comparison | None
    why_task: int | None
    stages: report.Stages
    buckets: BucketSweep | None
    objective: Objective
    moves: list[Suggestion] | None

    def as_json(self, warnings: list[str]) -> str:
        told: dict[str, Any] = report.as_json(self.result, self.problems, warnings, self.stages, self.buckets)
        if self.moves is not None:
            told["suggestions"] = suggestions_json(self.result, self.moves)
        if self.why_task is not None:
            told["why"] = why.why_json(self.result, self.why_task)
        if self.comparison:
            told["comparison"] = table.as_json(self.comparison.entries)
        return json.dumps(told)

    def as_text(self) -> str:
        blocks = [report.as_text(self.result, self.problems, self.stages, self.buckets)]
        if self.comparison:
            blocks.append(table.as_text(self.comparison.entries))
        if self.moves is not None:
            blocks.append(suggestions_text(self.result, self.moves, self.objective))
        if self.why_task is not None:
            blocks.append(why.why_text(self.result, self.why_task))
        return "\n\n".join(blocks)


def answer(
    result: Result, failure: Problem | None, comparison: Comparison | None, request: Request, outputs: Outputs
) -> Answers:
    project, objective = result.project, request.options.objective
    with at("--why"):
        why_task = None if outputs.why is None else why.find_task(result, outputs.why)
    return Answers(
        result,
        report.problems_of(result, failure),
        comparison,
        why_task,
        _ablation(result, request.overlap or OverlapOptions()) if outputs.ablation else (),
        sweep_buckets(project) if outputs.sweep_buckets else None,
        objective,
        _moves(result, objective) if outputs.suggest else None,
    )


def _ablation(result: Result, overlap: OverlapOptions) -> report.Stages:
    if result.project.recording:
        raise InputError("--ablation: a recorded trace has no tensors to chunk or fuse; try --sweep-buckets.")
    return [(row.title, row.result) for row in ablation(result.project, overlap)]


def _moves(result: Result, objective: Objective) -> list[Suggestion]:
    if result.project.recording or result.graph.kinds.among((kinds.HOST, kinds.ARRIVAL)).any():
        raise InputError("--suggest: a trace keeps its ranks, so there is nothing to move; try --scale.")
    return suggest(result, objective)
