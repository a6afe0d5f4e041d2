"""The graph as a picture. It needs no widget."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from studio.model.result import Result
from studio.ui.dag import legend
from studio.ui.dag.painter import ScenePainter
from studio.ui.dag.scene import Scene
from studio.ui.dag.state import GraphState
from studio.ui.images.picture import Picture

MARGIN = 16


def dag_picture(result: Result, state: GraphState | None = None) -> Picture:
    scene = Scene(result, state or GraphState())
    bounds = QRectF(*scene.diagram.rect).adjusted(-MARGIN, -MARGIN, MARGIN, MARGIN)
    key = QRectF(0, bounds.bottom() - 6, max(bounds.width() - 2 * MARGIN, legend.LEAST_WIDTH), legend.HEIGHT)
    if legend.is_needed(scene):
        bounds |= key.adjusted(0, 0, MARGIN, 6)

    def paint(painter: QPainter) -> None:
        painter.translate(-bounds.topLeft())
        ScenePainter(painter, scene).paint(bounds)
        legend.paint_legend(painter, scene, key)

    title = f"{scene.diagram.grouping.capitalize()}s of {result.graph.name}"
    return Picture(title, bounds.toAlignedRect().size(), paint)
