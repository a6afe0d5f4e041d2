"""Working out one point of a sweep. This is what runs on the workers."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from studio.engine.evaluate import evaluate
from studio.engine.partition.strategies import partition
from studio.model.errors import InputError
from studio.model.plan import Plan
from studio.model.recipe import Recipe
from studio.model.result import Problem
from studio.workflow.opening import Opened
from studio.workflow.report import problems_of
from studio.workflow.sweep.figures import FIGURES
from studio.workflow.sweep.grid import Sweep, Values

Status = Literal["valid", "invalid", "failed", "cancelled", "waiting"]


@dataclass(frozen=True, eq=False)
class Found:
    """What the optimisers chose. A search cannot be relied on to choose it again."""

    plan: Plan | None = None
    """None where the plan was kept."""
    recipe: Recipe | None = None
    failure: Problem | None = None


@dataclass(frozen=True, eq=False)
class Point:
    values: Values
    status: Status
    reason: str = ""
    figures: Mapping[str, float] = field(default_factory=dict)
    """By the names in `FIGURES`; empty if the point was not simulated."""
    bound_us: float | None = None
    """A lower bound on the objective, if the strategy gives one."""
    notes: tuple[str, ...] = ()
    found: Found = Found()


def work_out(sweep: Sweep, values: Values) -> Point:
    notes: list[str] = []
    project, found, bound_us = sweep.project_at(values, notes), Found(), None
    if strategy := sweep.strategy_at(values):
        outcome = partition(project, strategy, sweep.options_at(values))
        project, bound_us = outcome.project, outcome.bound_us
        found = Found(project.plan, failure=outcome.failure)
        notes += outcome.notes
    if sweep.optimises:
        from studio.engine.schedule.optimise import optimise

        project = optimise(project, sweep.overlap_at(values), notes)
        found = replace(found, recipe=project.recipe)
    result = evaluate(project)
    problems = problems_of(result, found.failure)
    return Point(
        values,
        "invalid" if problems else "valid",
        " ".join(problem.message for problem in problems),
        {name: figure.read(result) for name, figure in FIGURES.items()},
        bound_us,
        (*notes, *result.warnings),
        found,
    )


def open_point(sweep: Sweep, point: Point) -> Opened:
    """The very project that gave the point its figures."""
    if not point.figures:
        raise InputError(f"{sweep.label(point.values)} was not simulated, so it has no plan.")
    project, found = sweep.project_at(point.values, []), point.found
    plan = replace(found.plan) if found.plan else project.plan  # Made anew, since pickling thaws its arrays.
    return Opened(replace(project, plan=plan, recipe=found.recipe or project.recipe), failure=found.failure)


def packed(sweep: Sweep) -> bytes:
    """Pickled once for all points. Protocol 5 keeps arrays read-only, as the compiled kernels expect them."""
    return pickle.dumps(sweep, protocol=5)


def work_out_packed(sweep: bytes, values: Values) -> Point:
    return work_out(_unpacked(sweep), values)


@lru_cache(maxsize=1)
def _unpacked(sweep: bytes) -> Sweep:
    """A worker's points share one graph, and with it the engine's cached stages."""
    unpacked: Sweep = pickle.loads(sweep)
    return unpacked
