"""Lancet's optimisations switched on one by one."""

from dataclasses import dataclass, replace

from studio.engine.evaluate import evaluate
from studio.engine.progress import Progress
from studio.engine.schedule.optimise import optimise
from studio.model.project import Order, Project
from studio.model.recipe import OverlapOptions, Recipe
from studio.model.result import Result


@dataclass(frozen=True, eq=False)
class Row:
    title: str
    result: Result


def ablation(project: Project, options: OverlapOptions, progress: Progress | None = None) -> list[Row]:
    """The baseline is FIFO with the project's buckets. If cancelled, the rows that are complete."""
    progress = progress or Progress()

    def ordered(order: Order) -> Project:
        return replace(project, settings=replace(project.settings, order=order), recipe=Recipe())

    rows = [Row("Baseline (FIFO)", evaluate(ordered("fifo"))), Row("+ dW", evaluate(ordered("dw")))]
    method = replace(options, overlap="dp" if options.overlap == "none" else options.overlap, chunking=True)
    for title, fusion in (("+ chunking", False), ("+ fusion", True)):
        optimised = optimise(ordered("dw"), replace(method, fusion=fusion), [], progress)
        if progress.cancelled:
            break
        rows.append(Row(title, evaluate(optimised)))
    return rows
