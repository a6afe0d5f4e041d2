"""Optimize for a language model, with real mouse events."""

from dataclasses import replace

import pytest
from PySide6.QtCore import Qt

from studio.model.units import SIZE
from studio.ui.core.worker import Worker
from studio.workflow.layouts.options import LayoutOptions
from studio.workflow.open.request import Request, assemble, gather
from tests.ui import driver


def settle(window):
    driver.wait_until(lambda: not any(each.busy for each in window.layouts.finder.findChildren(Worker)))
    driver.wait_idle(window)


def row(window, position):
    table = window.layouts.table
    return table.viewport().mapTo(window, table.visualRect(table.model().index(position, 1)).center())


@pytest.fixture
def searched(empty_window):
    settings = {"train": True, "mixed_precision": "bfloat16", "tensor_parallel": 4, "microbatches": 8}
    request = Request(["template:llama-3-8b,layers=2"], "4xH100", dims={"sequence": 1024}, settings=settings)
    driver.open_project(empty_window, assemble(gather(request)).project)
    empty_window.layouts.finder.held = {"context_parallel": 1, "recompute": "", "batch": 2}
    empty_window.layouts.finder.options = LayoutOptions(top=5)
    driver.click_on(empty_window, empty_window.setup.optimize)
    settle(empty_window)
    return empty_window


def test_pointing_previews_and_a_click_is_one_undoable_edit(searched):
    window, document = searched, searched.document
    rows, before = window.layouts.finder.rows, document.snapshot.project
    assert window.layouts.isVisible() and window.layouts.table.topLevelItemCount() == len(rows) == 5
    position = next(at for at, each in enumerate(rows) if len(each.project.cluster.devices) == 2)
    shown = window.timeline.grab().toImage()
    driver.move(window, row(window, position))
    settle(window)
    assert document.preview.result.makespan_us == rows[position].makespan_us and document.snapshot.project is before
    assert window.timeline.grab().toImage() != shown and "slower" in window.layouts.status.text()
    driver.move(window, window.setup.mapTo(window, window.setup.rect().center()))
    assert document.preview is None

    driver.click(window, row(window, position))
    assert document.result.makespan_us == rows[position].makespan_us and len(document.snapshot.history.steps) == 2
    assert window.layouts.table.topLevelItem(position).text(0) == "✓"
    peak = SIZE.format(max(device.peak_bytes for device in document.result.devices))
    assert f"a peak of {peak}" in window.layouts.table.topLevelItem(position).toolTip(1)
    driver.press(window, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert document.snapshot.project is before and window.layouts.finder.rows == rows

    assert window.layouts.plot is None and not window.layouts.table.horizontalScrollBar().isVisible()
    driver.click_on(window, window.layouts.plots.buttons["memory"])
    plot = window.layouts.plot
    driver.click(window, plot.viewport().mapTo(window, plot.pixel_of(rows[-1])))
    assert document.result.makespan_us in [each.makespan_us for each in rows]


def test_why_not_the_scaling_curve_and_a_changed_setup(searched):
    window, panel = searched, searched.layouts
    driver.type_into(window, panel.why_not, "why not TP 4?")
    settle(window)
    assert "more TP communication" in panel.status.text()
    driver.type_into(window, panel.why_not, "TQ 4")
    assert "has no 'tq'" in panel.status.text()

    driver.type_into(window, panel.fields["tokens"].widget, "1T")
    assert "Days" in [panel.table.headerItem().text(column) for column in range(panel.table.columnCount())]
    panel.popover.hide()
    driver.click_on(window, panel.plots.buttons["scaling"])
    settle(window)
    assert list(panel.finder.answer.scaling) == [1, 2, 4, 8, 16]

    driver.type_into(window, panel.hold, "TP 3")
    settle(window)
    assert not panel.finder.rows and "32 attention heads" in panel.finder.message
    driver.type_into(window, panel.hold, "TP 2, CP 1, microbatch 1, recompute none")
    settle(window)
    assert panel.finder.rows and all(each.title.startswith("TP 2") for each in panel.finder.rows)
    window.document.edit("SGD", lambda project: replace(project, settings=replace(project.settings, optimizer="sgd")))
    driver.wait_idle(window)
    assert not panel.finder.rows and "setup has changed" in panel.finder.message


def test_stop_ends_the_search(searched):
    window, finder = searched, searched.layouts.finder
    finder.held = {}
    driver.click_on(window, window.setup.optimize)
    assert window.setup.optimize.text() == "Stop"
    driver.click_on(window, window.setup.optimize)
    settle(window)
    assert window.setup.optimize.text() == "Optimize" and "Stopped early" in finder.message
    assert len(finder.rows) < 5 and len(window.document.snapshot.history.steps) == 1
