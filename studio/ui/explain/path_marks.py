"""The critical path on the timeline: all else is veiled, and a line runs along it. The cost follows the pixels."""

import numpy as np
from pyqtgraph.functions import arrayToQPath
from PySide6.QtCore import QRectF
from PySide6.QtGui import QImage, QPaintEngine, QPainterPath, QPen

from studio.engine.explain.path import CriticalPath
from studio.model.timeline import COMPUTE
from studio.ui import theme
from studio.ui.timeline.bars import Bars, visible_bars
from studio.ui.timeline.layout import RULER_HEIGHT
from studio.ui.timeline.painter import TimelinePainter

_VEIL = 0.58


def paint_path(lanes: TimelinePainter, path: CriticalPath) -> None:
    tasks = lanes.chart.result.timeline.tasks
    bars = visible_bars(path.start, path.end, lanes.scale)
    bars = bars.joined(tasks.stream[path.tasks[bars.index]]) if len(bars.index) else bars
    on_path = path.tasks[bars.index]
    _, firsts, lane_of = np.unique(tasks.stream[on_path], return_index=True, return_inverse=True)
    boxes = [lanes.task_box(task) for task in on_path[firsts].tolist()]
    clear = [_with_headings(lanes, task, box) for task, box in zip(on_path[firsts].tolist(), boxes, strict=True)]
    is_vector = lanes.painter.paintEngine().type() != QPaintEngine.Type.Raster
    (_vector_veil if is_vector else _veil)(lanes, bars, [clear[lane] for lane in lane_of.tolist()])
    _line(lanes, bars, [boxes[lane] for lane in lane_of.tolist()])


def _line(lanes: TimelinePainter, bars: Bars, rows: list[QRectF]) -> None:
    """Bold under its tasks, and thin between them and along the edge behind which a lane is hidden."""
    painter, color = lanes.painter, theme.now().accent
    x, y = np.column_stack((bars.left, bars.right)).ravel(), np.array([row.bottom() - 1 for row in rows])
    if rows:
        painter.strokePath(arrayToQPath(x, y.repeat(2)), QPen(color, 0))
    for left, right, row in zip(bars.left.tolist(), bars.right.tolist(), rows, strict=True):
        if row.height():
            painter.fillRect(QRectF(left, row.bottom() - 2, right - left, 3), color)


def _with_headings(lanes: TimelinePainter, task: int, box: QRectF) -> tuple[float, float]:
    """The top and bottom of a row, with the rows above a compute stream that name its partitions and layers."""
    tasks = lanes.chart.result.timeline.tasks
    bands = lanes.layout.of_devices([int(tasks.device[task])])
    has_headings = bands and box.height() and not lanes.chart.trace and tasks.stream[task] % len(tasks.slots) == COMPUTE
    return min(lanes.band_box(bands[0]).top(), box.top()) if has_headings else box.top(), box.bottom()


def _veiled(lanes: TimelinePainter) -> QRectF:
    return QRectF(
        lanes.scale.left, lanes.area.top() + RULER_HEIGHT, lanes.scale.width, lanes.area.height() - RULER_HEIGHT
    )


def _vector_veil(lanes: TimelinePainter, bars: Bars, rows: list[tuple[float, float]]) -> None:
    """One shape with holes, so that a file for print has no bitmap in it."""
    shape = QPainterPath()
    shape.addRect(_veiled(lanes))
    for left, right, (top, bottom) in zip(bars.left.tolist(), bars.right.tolist(), rows, strict=True):
        shape.addRect(left, top, right - left, bottom - top)
    lanes.painter.fillPath(shape, theme.translucent(theme.now().paper, _VEIL))


def _veil(lanes: TimelinePainter, bars: Bars, rows: list[tuple[float, float]]) -> None:
    """As one picture with holes, since a clip of a thousand boxes is slow."""
    area = _veiled(lanes).toRect()
    if area.isEmpty():
        return
    picture = QImage(area.size(), QImage.Format.Format_ARGB32_Premultiplied)
    picture.fill(theme.translucent(theme.now().paper, _VEIL))
    pixels = np.frombuffer(picture.bits(), np.uint32).reshape(area.height(), area.width())
    lefts, rights = ((side - area.left()).astype(int).tolist() for side in (bars.left, bars.right))
    for left, right, (top, bottom) in zip(lefts, rights, rows, strict=True):
        pixels[max(int(top) - area.top(), 0) : max(int(bottom) - area.top(), 0), left:right] = 0
    lanes.painter.drawImage(area.topLeft(), picture)
