"""The graph as a picture. It needs no widget."""

from PySide6.QtGui import QPainter

from studio.model.result import Result
from studio.ui.dag import cards
from studio.ui.dag.painter import DiagramPainter
from studio.ui.dag.state import GraphState
from studio.ui.images.picture import Picture


def dag_picture(result: Result, state: GraphState | None = None) -> Picture:
    diagram = cards.lay_out(result, dict((state or GraphState()).opened))

    def paint(painter: QPainter) -> None:
        painter.translate(-diagram.bounds.topLeft())
        DiagramPainter(painter, diagram).paint(diagram.bounds)

    return Picture(f"Partitions of {result.graph.name}", diagram.bounds.toAlignedRect().size(), paint)
