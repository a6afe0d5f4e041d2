"""One collective's points, curve and messages, on logarithmic axes."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor

from studio.model.arrays import Floats
from studio.model.units import SIZE, TIME, Measure
from studio.ui import theme
from studio.ui.curves.series import Series
from studio.ui.plots import dress

_MOST_TICKS = 8


class CurvePlot(pg.PlotWidget):  # type: ignore[misc]
    """It plots logarithms itself, so that sizes get their ticks at powers of two."""

    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.drawn: dict[str, int] = {}
        """How many points each entry of the legend has."""
        self.setAccessibleName("Time against message size")
        self.showGrid(x=True, y=True, alpha=0.15)
        self.getPlotItem().setContentsMargins(4, 8, 12, 2)
        self._legend = self.addLegend(offset=(8, 4), verticalSpacing=-6)
        self.getAxis("bottom").setLabel("Message size")
        self.getAxis("left").setLabel("Time")
        self.getAxis("left").setWidth(68)
        self._dress()
        theme.applied.changed.connect(self._dress)

    def _dress(self) -> None:
        dress(self, self.getPlotItem(), self._legend)

    def show_series(self, series: Series) -> None:
        self.getPlotItem().clear()
        self.drawn = {}
        beyond = series.line_extrapolated
        self._line("curve" if series.is_measured else "ring formula", series.line[~beyond], pg.mkPen(theme.now().ink))
        # With the measured points next to them, the dashed parts join the solid one.
        dashed = beyond | np.append(beyond[1:], False) | np.append(False, beyond[:-1])
        joined = (beyond | np.append(beyond[1:], False))[dashed]
        pen = pg.mkPen(theme.now().warning, style=Qt.PenStyle.DashLine)
        self._line("extrapolated", series.line[dashed], pen, joined)
        self._points("profiled", series.profiled, "o", theme.now().good, 7)
        self._points("from files", series.supplied, "s", theme.now().muted, 6)
        outside = series.messages_extrapolated
        self._points("this step's messages", np.unique(series.messages[~outside], axis=0), "d", theme.now().accent, 12)
        self._points(
            "messages, extrapolated", np.unique(series.messages[outside], axis=0), "d", theme.now().warning, 12
        )
        everything = np.concatenate((series.line, series.profiled, series.supplied, series.messages))
        shown = everything[everything[:, 1] > 0]
        if len(shown):
            (left, low), (right, high) = np.log10(shown.min(axis=0)), np.log10(shown.max(axis=0))
            low, high = math.floor(low), math.floor(high) + 1
            self.setRange(xRange=(left, right), yRange=(low, high), padding=0.04)
            self.getAxis("bottom").setTicks([_ticks(left, right, 2, SIZE)])
            self.getAxis("left").setTicks([_ticks(low, high, 10, TIME)])

    def _line(self, name: str, points: Floats, pen: Any, joined: Any = None) -> None:
        if len(points) > 1:
            self.drawn[name] = len(points)
            lasting = points[:, 1] > 0
            connect = lasting & np.append(lasting[1:], False) & (True if joined is None else joined)
            x, y = np.log10(np.where(lasting[:, None], points, 1.0)).T
            self.addItem(pg.PlotCurveItem(x, y, pen=pen, connect=connect, name=name, antialias=True))

    def _points(self, name: str, points: Floats, symbol: str, color: QColor, size: int) -> None:
        if len(points := points[points[:, 1] > 0]):
            self.drawn[name] = len(points)
            x, y = np.log10(points).T
            look = {"symbol": symbol, "size": size, "pen": pg.mkPen(color), "brush": theme.translucent(color, 0.45)}
            self.addItem(pg.ScatterPlotItem(x, y, name=name, hoverable=True, tip=_tip, **look))


def _tip(x: float, y: float, data: object) -> str:
    return f"{SIZE.format(10**x)} in {TIME.format(10**y)}"


def _ticks(low: float, high: float, base: int, measure: Measure) -> list[tuple[float, str]]:
    per_power = math.log10(base)
    first, last = math.ceil(low / per_power), math.floor(high / per_power)
    step = max(math.ceil((last - first) / _MOST_TICKS), 1)
    powers = (power for power in range(first, last + 1) if not power % step)
    return [(power * per_power, measure.format(float(base) ** power)) for power in powers]
