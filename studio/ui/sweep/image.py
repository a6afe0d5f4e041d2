"""The plot of a sweep as PNG, SVG or PDF. It paints a widget that is never shown, so it needs the GUI thread."""

from collections.abc import Sequence
from pathlib import Path

from PySide6.QtCore import QCoreApplication, QEvent, QRectF, QSize, Qt
from PySide6.QtGui import QPainter

from studio.ui import theme
from studio.ui.images import Picture, write_picture
from studio.ui.sweep.plot import SweepPlot
from studio.ui.text import draw_text
from studio.workflow.sweep.figures import Figure
from studio.workflow.sweep.grid import Sweep
from studio.workflow.sweep.points import Point
from studio.workflow.sweep.tables import verdict

SIZE = QSize(880, 500)
MARGIN, HEADING_HEIGHT = 12, 44


def export_sweep_image(sweep: Sweep, points: Sequence[Point], figure: Figure, path: Path) -> None:
    top = MARGIN + HEADING_HEIGHT
    area = QRectF(MARGIN, top, SIZE.width() - 2 * MARGIN, SIZE.height() - top - MARGIN)
    title = f"{sweep.project.graph.name}: {figure.title} by {' and '.join(axis.name for axis in sweep.axes)}"
    plot = SweepPlot()

    def paint(painter: QPainter) -> None:
        heading = QRectF(area.left() + 8, MARGIN, area.width() - 16, 20)
        draw_text(painter, heading, title, theme.now().ink, pixels=15, bold=True)
        summary = f"{sweep.method} {verdict(sweep, points, figure)}"
        draw_text(painter, heading.translated(0, 20), summary, theme.now().muted, pixels=12)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        plot.scene().render(painter, area, QRectF(0, 0, area.width(), area.height()))

    try:
        plot.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
        plot.resize(area.size().toSize())
        plot.show()
        plot.show_points(sweep, points, figure)
        QCoreApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)
        plot.grab()  # The layout settles only with a first paint.
        write_picture(Picture(title, SIZE, paint), path)
    finally:
        plot.close()
        plot.deleteLater()
        QCoreApplication.sendPostedEvents(plot, QEvent.Type.DeferredDelete)
