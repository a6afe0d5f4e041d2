"""The replayed time against DDP's bucket size."""

import math

import pyqtgraph as pg
from PySide6.QtCore import Qt

from studio.engine.trace.bucket_sweep import CAPS_MB, BucketPoint, BucketSweep
from studio.model.errors import counted
from studio.model.units import TIME
from studio.ui import theme
from studio.ui.plots import dress

LEAST_SPREAD = 0.04
"""Of the time. A narrower axis would blow differences within the replay's error up into a trend."""


class BucketPlot(pg.PlotWidget):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(enableMenu=False)
        self.setAccessibleName("Time against bucket size")
        dress(self, self.getPlotItem())
        self.showGrid(x=True, y=True, alpha=0.15)
        self.getPlotItem().setContentsMargins(4, 10, 12, 2)
        self.getAxis("bottom").setLabel("bucket_cap_mb")
        self.getAxis("bottom").setTicks([[(math.log2(cap), str(cap)) for cap in CAPS_MB]])
        self.getAxis("left").setStyle(showValues=False, maxTickLevel=0)
        self.setXRange(math.log2(CAPS_MB[0]), math.log2(CAPS_MB[-1]), padding=0.04)

    def show_sweep(self, sweep: BucketSweep) -> None:
        unit, size = TIME.unit_for(sweep.recorded_buckets_us)
        self.getAxis("left").setLabel(f"Time ({unit})")
        self.getAxis("left").setStyle(showValues=True)
        x = [math.log2(point.cap_mb) for point in sweep.points]
        y, recorded = [point.makespan_us / size for point in sweep.points], sweep.recorded_buckets_us / size
        muted = theme.now().muted
        pen, label = pg.mkPen(muted, style=Qt.PenStyle.DashLine), {"color": muted, "position": 0.86}
        self.addItem(pg.InfiniteLine(recorded, 0, pen, label="recorded buckets", labelOpts=label))
        self.addItem(pg.PlotCurveItem(x, y, pen=pg.mkPen(theme.now().accent, width=2), antialias=True))
        is_best = [point == sweep.best for point in sweep.points]
        look = {
            "size": [14 if best else 8 for best in is_best],
            "brush": [theme.now().good if best else theme.now().accent for best in is_best],
        }
        self.addItem(pg.ScatterPlotItem(x, y, data=list(sweep.points), pen=None, hoverable=True, tip=_tip, **look))
        low, high = min(*y, recorded), max(*y, recorded)
        spare = max(LEAST_SPREAD * recorded - (high - low), 0.0) / 2
        self.setYRange(low - spare, high + spare, padding=0.12)


def _tip(x: float, y: float, data: BucketPoint) -> str:
    return f"{data.cap_mb} MiB: {TIME.format(data.makespan_us)}, {counted(data.all_reduces, 'all-reduce')}"
