"""Lancet's optimisations switched on one by one."""

from dataclasses import dataclass, replace

from studio.engine.evaluate import evaluate
from studio.engine.progress import Progress
from studio.engine.schedule.optimise import optimise
from studio.model.errors import counted
from studio.model.project import Order, Project
from studio.model.recipe import OverlapOptions, Recipe
from studio.model.result import Result

_BASELINE = "Ops launch breadth first. While an all-to-all runs, the compute that needs it can only wait."
_DW = "Nothing waits for a weight gradient until the update, so those are held back to run during the all-to-alls."


@dataclass(frozen=True, eq=False)
class Row:
    title: str
    result: Result
    reason: str
    """What it changes, and why that helps."""


def ablation(project: Project, options: OverlapOptions, progress: Progress | None = None) -> list[Row]:
    """The baseline is FIFO with the project's buckets. If cancelled, the rows that are complete."""
    progress = progress or Progress()

    def ordered(order: Order) -> Project:
        return replace(project, settings=replace(project.settings, order=order), recipe=Recipe())

    rows = [Row("Baseline (FIFO)", evaluate(ordered("fifo")), _BASELINE), Row("+ dW", evaluate(ordered("dw")), _DW)]
    method = replace(options, overlap="dp" if options.overlap == "none" else options.overlap, chunking=True)
    for title, fusion, explain in (("+ chunking", False, _chunking), ("+ fusion", True, _fusion)):
        progress.part = (0.5, 1.0) if fusion else (0.0, 0.5)
        optimised = optimise(ordered("dw"), replace(method, fusion=fusion), [], progress)
        if progress.cancelled:
            break
        rows.append(Row(title, evaluate(optimised), explain(optimised.recipe)))
    return rows


def _chunking(recipe: Recipe) -> str:
    ops = sum(len(each.ops) for each in recipe.ranges)
    return (
        f"{counted(ops, 'op')} in {counted(len(recipe.ranges), 'range')} run in chunks, "
        "so that one chunk computes while another is on the link."
    )


def _fusion(recipe: Recipe) -> str:
    return (
        f"{counted(sum(map(len, recipe.fusions)), 'collective')} are sent as {len(recipe.fusions)}, "
        "which pay the link's latency once each."
    )
