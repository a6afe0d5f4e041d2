"""Exporting the timeline of a million tasks."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.graphs import layered_project
from benchmarks.harness import Comparison, median_seconds
from studio.engine.evaluate import evaluate
from studio.model.units import SIZE
from studio.ui.app import offscreen_application
from studio.ui.images import export_image

MOST_SECONDS = 10.0


def a_million_tasks():
    """In few long bars on 8 devices, and in very many short ones on 64. The baseline is the PNG."""
    offscreen_application()
    for ops, devices, microbatches in ((62_500, 8, 16), (1_000, 64, 1_000)):
        result = evaluate(layered_project(ops, f"{devices}xA100-80GB", microbatches))
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"timeline.{suffix}") for suffix in ("png", "svg", "pdf")]
            seconds = median_seconds(*(partial(export_image, result, path) for path in paths), rounds=1)
            png, *vectors = (f"{path.suffix} of {SIZE.format(path.stat().st_size)}" for path in paths)
        for title, own in zip(vectors, seconds[1:], strict=True):
            what = f"{title}, {len(result.timeline.start):,} tasks on {devices} devices"
            yield Comparison(what, own, png, seconds[0], most_seconds=MOST_SECONDS)
