"""Exports with no window, for the command line and the API. Qt is loaded only once there is something to paint."""

from pathlib import Path

from studio.model.result import Result
from studio.workflow import exports
from studio.workflow.comparison.loading import Comparison, compare
from studio.workflow.image_options import ImageOptions


def export(
    result: Result,
    path: Path,
    notes: list[str],
    module_root: str,
    image: ImageOptions,
    comparison: Comparison | None = None,
) -> None:
    """Write what the suffix names. With no `comparison`, an image of one is against the project's baseline."""
    if exports.suffix_of(path) not in exports.IMAGE_SUFFIXES:
        exports.export_file(result, path, notes, module_root)
        return
    if comparison is None and exports.is_comparison(path):
        comparison = compare(result, (), notes)
    start_painting()
    from studio.ui.images import export_image

    notes += export_image(result, path, image, comparison)


def dump_partitions(result: Result, folder: Path) -> None:
    start_painting()
    from studio.ui.images.partition import export_partition_image

    exports.dump_partitions(result, folder, export_partition_image)


def start_painting() -> None:
    from studio.ui.app import offscreen_application

    offscreen_application()
