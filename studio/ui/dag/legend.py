"""What the graph's colours mean, in one line."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from studio.model.units import SIZE, TIME
from studio.ui import theme
from studio.ui.dag.scene import Scene
from studio.ui.dag.shades import heat_color
from studio.ui.text import draw_text, width_of

HEIGHT, LEAST_WIDTH = 18, 260
_RAMP, _SWATCHES = 96, 32


def is_needed(scene: Scene) -> bool:
    """Cards name their own colours."""
    return bool(scene.state.heat) or scene.state.grouping == "module"


def paint_legend(painter: QPainter, scene: Scene, area: QRectF) -> None:
    line = QRectF(area)

    def say(text: str, gap: float) -> None:
        draw_text(painter, line, text, theme.now().muted, pixels=10)
        line.setLeft(line.left() + width_of(text, 10) + gap)

    if scene.state.heat:
        say(f"{scene.state.heat.capitalize()}  0", 4)
        for step in range(_SWATCHES):
            swatch = QRectF(line.left() + step * _RAMP / _SWATCHES, line.center().y() - 4, _RAMP / _SWATCHES + 0.5, 8)
            painter.fillRect(swatch, heat_color(step / (_SWATCHES - 1)))
        line.setLeft(line.left() + _RAMP + 4)
        say(TIME.format(scene.hottest) if scene.state.heat == "time" else SIZE.format(round(scene.hottest)), 14)
    if scene.state.grouping == "module":
        for shown, (device, color) in enumerate(scene.device_colors.items()):
            name, left = scene.result.project.cluster.devices[device].name, len(scene.device_colors) - shown
            if 11 + width_of(name, 10) + (left > 1) * 34 > line.width():
                say(f"+{left}", 0)
                break
            painter.fillRect(QRectF(line.left(), line.center().y() - 4, 8, 8), theme.partition_color(color))
            line.setLeft(line.left() + 11)
            say(name, 9)
