"""The timeline and the partition graph as PNG, SVG or PDF. It needs no window."""

from math import ceil
from pathlib import Path

from PySide6.QtCore import QBuffer, QIODevice, QMarginsF, QRectF, QSize, QSizeF
from PySide6.QtGui import QImage, QPageSize, QPaintDevice, QPainter, QPdfWriter
from PySide6.QtSvg import QSvgGenerator

from studio.formats.files import write_file
from studio.model.errors import InputError
from studio.model.result import Result
from studio.ui import theme
from studio.ui.dag.state import GraphState
from studio.ui.figures import figures_of
from studio.ui.images.picture import Picture
from studio.ui.text import draw_text
from studio.ui.timeline import layout, legend
from studio.ui.timeline.chart import build_chart
from studio.ui.timeline.colors import Coloring
from studio.ui.timeline.painter import TimelinePainter
from studio.ui.timeline.scale import TimeScale
from studio.ui.timeline.span import Span
from studio.ui.trace import wording
from studio.workflow.exports import suffix_of
from studio.workflow.sizing import spell_dims

__all__ = ["Picture", "export_image", "write_picture"]

TIMELINE_WIDTH = 1400
MARGIN = 12
HEADING_HEIGHT = 44
DENSITY = 2
"""Image pixels, and columns of bars in vector files, to a unit of the layout."""
MAX_PIXELS = 30_000
UNITS_PER_INCH = 96


def export_image(
    result: Result,
    path: Path,
    state: GraphState | None = None,
    coloring: Coloring | None = None,
    memory: bool | None = None,
    hosts: bool = False,
) -> None:
    from studio.ui.dag.picture import dag_picture  # It imports this package.

    suffix = suffix_of(path)
    picture = (
        dag_picture(result, state)
        if suffix.startswith(".dag")
        else timeline_picture(result, coloring, memory, hosts)
    )
    write_picture(picture, path)


def write_picture(picture: Picture, path: Path) -> None:
    buffer = QBuffer()
    buffer.open(QIODevice.OpenModeFlag.WriteOnly)
    _ENCODERS[path.suffix.lower() or path.name.lower()](picture, buffer)
    write_file(path, bytes(buffer.data().data()))


def timeline_picture(
    result: Result, coloring: Coloring | None = None, memory: bool | None = None, hosts: bool = False
) -> Picture:
    chart = build_chart(result, coloring)
    rows = layout.lay_out(chart, room=420, memory=memory, hosts=hosts)
    area = QRectF(MARGIN, MARGIN + HEADING_HEIGHT, TIMELINE_WIDTH - 2 * MARGIN, layout.RULER_HEIGHT + rows.height)
    span = Span.whole(chart.end_us)
    scale = TimeScale(span.start, span.end, area.left() + rows.gutter, area.width() - rows.gutter)
    key = legend.wrapped(legend.entries(chart, rows), area.width() - 16, most_lines=6)
    dims = f" ({spell_dims(result.project.dims)})" if result.project.dims else ""
    title = f"{result.graph.name}{dims}"
    figures = [f"{figure.title} {figure.text(result)}" for figure in figures_of(result)]
    if chart.trace:
        title, figures = f"{title}: {wording.subject(chart.trace)}", wording.caption(chart.trace)

    def paint(painter: QPainter) -> None:
        heading = QRectF(area.left() + 8, MARGIN, area.width() - 16, 20)
        draw_text(painter, heading, title, theme.now().ink, pixels=15, bold=True)
        draw_text(painter, heading.translated(0, 20), "  ·  ".join(figures), theme.now().muted, pixels=12)
        if result.problems:
            draw_text(painter, heading, "Invalid plan", theme.now().bad, 1, 13, bold=True)
        TimelinePainter(painter, chart, rows, scale, area, density=DENSITY).paint()
        legend.paint_legend(painter, key, area.left() + 8, area.bottom() + 6)

    return Picture(
        title, QSize(TIMELINE_WIDTH, ceil(area.bottom()) + 6 + len(key) * legend.LINE_HEIGHT + MARGIN), paint
    )


def _paint_on(device: QPaintDevice, picture: Picture) -> None:
    with QPainter(device) as painter:
        painter.fillRect(QRectF(0, 0, picture.size.width(), picture.size.height()), theme.now().paper)
        picture.paint(painter)


def _png(picture: Picture, buffer: QBuffer) -> None:
    density = min(DENSITY, MAX_PIXELS / max(picture.size.width(), picture.size.height()))
    # With an alpha channel Qt smooths text in grey, not for the colour stripes of one particular screen.
    image = QImage(picture.size * density, QImage.Format.Format_ARGB32_Premultiplied)
    if image.isNull():
        raise InputError("the picture is too large for a PNG; export it as SVG or PDF.")
    image.setDevicePixelRatio(density)
    image.fill(theme.now().paper)
    _paint_on(image, picture)
    if not image.save(buffer, "PNG"):  # type: ignore[call-overload]
        raise InputError("the picture could not be encoded as PNG.")


def _svg(picture: Picture, buffer: QBuffer) -> None:
    generator = QSvgGenerator()
    generator.setOutputDevice(buffer)
    generator.setResolution(UNITS_PER_INCH)
    generator.setSize(picture.size)
    generator.setViewBox(QRectF(0, 0, picture.size.width(), picture.size.height()))
    generator.setTitle("".join(filter(str.isprintable, picture.title)))
    generator.setDescription("Made with Partition Studio")
    _paint_on(generator, picture)


def _pdf(picture: Picture, buffer: QBuffer) -> None:
    writer = QPdfWriter(buffer)
    writer.setResolution(UNITS_PER_INCH)
    inches = QSizeF(picture.size) / UNITS_PER_INCH
    writer.setPageSize(QPageSize(inches, QPageSize.Unit.Inch, "", QPageSize.SizeMatchPolicy.ExactMatch))
    writer.setPageMargins(QMarginsF())
    writer.setTitle(picture.title)
    writer.setCreator("Partition Studio")
    _paint_on(writer, picture)


_ENCODERS = {".png": _png, ".svg": _svg, ".pdf": _pdf}
