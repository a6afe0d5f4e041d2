"""The timeline, the graph and a comparison as PNG, SVG or PDF. Only `dialog` and `exporter` need a window."""

from pathlib import Path

from studio.model.errors import at
from studio.model.result import Result
from studio.ui.images.encoding import write_picture
from studio.ui.images.picture import Picture
from studio.ui.timeline.chart import build_chart
from studio.workflow.comparison.loading import Comparison
from studio.workflow.exports import suffix_of
from studio.workflow.image_options import ImageOptions

__all__ = ["Picture", "export_image", "write_picture"]


def export_image(
    result: Result, path: Path, options: ImageOptions | None = None, comparison: Comparison | None = None
) -> list[str]:
    """The suffix says of what. Returns warnings."""
    from studio.ui.images.subject import Kind, Subject  # The graph's own picture imports this package.

    suffix = suffix_of(path)
    kind: Kind = "graph" if suffix.startswith(".dag") else "comparison" if suffix.startswith(".compare") else "timeline"
    with at(path):
        page = Subject(build_chart(result), comparison=comparison).page(kind, options or ImageOptions())
    write_picture(page.picture, path, page.options)
    return [f"{path.name}: {doubt}" for doubt in page.doubts]
