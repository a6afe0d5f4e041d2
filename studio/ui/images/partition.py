"""One partition's ops as PNG, SVG or PDF."""

from pathlib import Path

from studio.model.result import Result
from studio.ui.dag.op_drawing import OpDrawing
from studio.ui.images import Picture, write_picture


def export_partition_image(result: Result, partition: int, path: Path) -> None:
    drawing = OpDrawing(result, partition)
    write_picture(Picture(drawing.title, drawing.bounds.toAlignedRect().size(), drawing.paint), path)
