"""Brings what is selected into sight."""

from dataclasses import replace
from typing import TYPE_CHECKING

from studio.model.arrays import NONE
from studio.model.result import Result
from studio.ui.timeline.rows import RowKind

if TYPE_CHECKING:
    from studio.ui.timeline.view import TimelineView


class Revealer:
    def __init__(self, view: "TimelineView") -> None:
        self._view = view
        self._followed: tuple[Result | None, int] = None, NONE

    def task(self, task: int) -> None:
        view = self._view
        if view.chart is None:
            return
        timeline, (device, stream) = view.chart.result.timeline, view.chart.lane_of(task)
        self.lane(device, stream)
        view.show_span(view.span.revealing(float(timeline.start[task]), float(timeline.end[task])))

    def lane(self, device: int, stream: str = "") -> None:
        """A filter that hides it is lifted, and host lanes are shown if it is one."""
        view = self._view
        if view.chart is None or view.rows is None or device not in view.chart.devices:
            return
        if any(row.stream == stream and row.kind is RowKind.HOST for row in view.chart.devices[device]):
            view.show_hosts(True)
        band = view.rows.band_of.get(device)
        if not band or (stream and not band.is_folded and not view.rows.strip_of(device, stream)):
            view.show_lanes(replace(view.state.lanes, filter=""))
        self._scroll_to_nearest([view.rows.place_of(device, stream)])

    def follow_selection(self) -> None:
        """Not while the user is clicking here. After an edit the time stays, so that the change can be seen."""
        view, selection = self._view, self._view.document.selection
        (result, task), self._followed = self._followed, (view.document.result, selection.task)
        if view.pointer.is_busy or view.measuring.area or selection.moment:
            return
        if selection.task not in (NONE, task) and result is view.document.result:
            self.task(selection.task)
        else:
            self.lanes_of_selection()

    def lanes_of_selection(self) -> None:
        """Scrolls to the nearest, unless one is in sight."""
        view, task = self._view, self._view.document.selection.task
        if view.chart and view.rows and task != NONE:
            self._scroll_to_nearest([view.rows.place_of(*view.chart.lane_of(task))])
        elif view.verticalScrollBar().maximum():
            self._scroll_to_nearest([(band.top, band.height) for band in view.folding.selected_bands()])

    def _scroll_to_nearest(self, places: list[tuple[int, int]]) -> None:
        bar, fixed = self._view.verticalScrollBar(), self._view.rows.fixed_height if self._view.rows else 0
        now = bar.value()
        stops = [
            now if top < fixed else min(max(now, top + height - fixed - bar.pageStep()), top - fixed)
            for top, height in places
        ]
        bar.setValue(min(stops, key=lambda stop: abs(stop - now), default=now))
