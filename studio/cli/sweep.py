"""`partition-studio sweep`."""

import json
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from studio.cli.exits import INTERRUPTED, INVALID_PLAN
from studio.cli.sweep_flags import SWEEP_SUFFIXES, SweepOrders
from studio.cli.terminal import status_line, warn
from studio.engine.progress import Progress
from studio.formats.files import write_file
from studio.model.errors import InputError
from studio.ui.headless import start_painting
from studio.workflow.exports import suffix_of
from studio.workflow.opening import Request
from studio.workflow.sweep import tables
from studio.workflow.sweep.dask_cluster import dask_executor
from studio.workflow.sweep.figures import FIGURES, Figure, usual_figure
from studio.workflow.sweep.grid import Sweep
from studio.workflow.sweep.opening import open_sweep
from studio.workflow.sweep.points import Point
from studio.workflow.sweep.processes import LocalProcesses
from studio.workflow.sweep.running import run_sweep


def sweep(request: Request, orders: SweepOrders) -> int:
    _check_exports(orders.export)
    notes: list[str] = []
    asked, progress = open_sweep(request, orders.vary, notes), Progress()
    figure = FIGURES[orders.figure] if orders.figure else usual_figure(asked)
    workers = LocalProcesses(orders.jobs) if orders.dask is None else dask_executor(orders.dask)
    with workers as executor, _cancelling_on_interrupt(progress), _counting(len(asked.grid())) as on_point:
        points = run_sweep(asked, executor, progress, on_point)
    warnings = [*notes, *tables.warnings_of(asked, points)]
    warn(warnings)
    try:
        for path in orders.export:
            _export(asked, points, figure, path)
    finally:  # A file that cannot be written must not cost the results.
        as_json = orders.json and json.dumps(tables.as_json(asked, points, figure, warnings))
        print(as_json or tables.as_text(asked, points, figure))
    if progress.cancelled:
        return INTERRUPTED
    return 0 if tables.best_point(points, figure) else INVALID_PLAN


def _check_exports(paths: Sequence[Path]) -> None:
    """Refuse before the work, not after it."""
    for path in paths:
        if suffix_of(path, SWEEP_SUFFIXES) != ".csv":
            start_painting()
        if not path.parent.is_dir():
            raise InputError(f"{path}: cannot be written: there is no folder {path.parent}.")


def _export(asked: Sweep, points: Sequence[Point], figure: Figure, path: Path) -> None:
    if suffix_of(path, SWEEP_SUFFIXES) == ".csv":
        write_file(path, tables.as_csv(asked, points))
    else:
        from studio.ui.sweep.image import export_sweep_image

        export_sweep_image(asked, points, figure, path)


@contextmanager
def _cancelling_on_interrupt(progress: Progress) -> Iterator[None]:
    """Ctrl+C keeps the points that are done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, lambda *_: setattr(progress, "cancelled", True))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


@contextmanager
def _counting(total: int) -> Iterator[Callable[[Point], None]]:
    """Yield a function to call with each point that is done."""
    done = count()
    with status_line() as show:

        def show_next(_: Point | None = None) -> None:
            show(f"{next(done):,} of {total:,} points; Ctrl+C stops and keeps them")

        show_next()
        yield show_next
