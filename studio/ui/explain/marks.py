"""The explanations that are drawn on the timeline, as plain data: the screen and the exports paint the same."""

from dataclasses import dataclass

from studio.engine.explain.path import CriticalPath
from studio.ui.explain.arrows import paint_arrows
from studio.ui.explain.findings import Focus, Overview
from studio.ui.explain.path_marks import paint_path
from studio.ui.explain.wait_marks import paint_waits
from studio.ui.timeline.painter import TimelinePainter


@dataclass(frozen=True, eq=False)
class Marks:
    """Each is None while it is switched off."""

    path: CriticalPath | None = None
    waits: Overview | None = None
    arrows: Focus | None = None

    def paint_path_and_waits(self, lanes: TimelinePainter) -> None:
        if self.path:
            paint_path(lanes, self.path)
        if self.waits:
            paint_waits(lanes, self.waits)

    def paint_arrows(self, lanes: TimelinePainter) -> None:
        if self.arrows:
            paint_arrows(lanes, self.arrows)
