from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QToolTip

from studio.engine.evaluate import evaluate
from studio.model.timeline import Activity
from studio.ui import theme
from studio.ui.timeline.bars import visible_bars
from studio.ui.timeline.chart import RowKind
from studio.ui.timeline.scale import TimeScale
from tests.support.builders import chain, make_cluster, make_project
from tests.ui import driver


@pytest.mark.parametrize("count", [20, 150, 5000])
@pytest.mark.parametrize("seed", range(3))
def test_bars_cover_the_pixels_that_tasks_touch_to_within_one(count, seed):
    random = np.random.default_rng(seed)
    edges = np.cumsum(random.exponential(1.0, 2 * count) ** 4)
    start, end, columns = edges[::2], edges[1::2], 200
    scale = TimeScale(edges[-1] * 0.1, edges[-1] * 0.9, 0, columns)
    touched = np.array([((start < scale.time(x + 1)) & (end > scale.time(x))).any() for x in range(columns)])
    full = np.array([((start <= scale.time(x)) & (end >= scale.time(x + 1))).any() for x in range(columns)])
    bars, drawn = visible_bars(start, end, scale), np.zeros(columns, bool)
    for left, right in zip(bars.left, bars.right, strict=True):
        drawn[int(left) : int(right)] = True
    assert len(bars.index) <= columns
    assert not (drawn & ~touched).any()
    assert not (full & ~drawn).any()
    assert not (touched & ~(np.convolve(drawn, [1, 1, 1], "same") > 0)).any()


@pytest.mark.parametrize(("start", "end"), [(0, 0.004), (0, 730), (0, 3.1e6), (1.5e6, 1.5e6 + 0.02), (990, 1030)])
def test_tick_labels_say_their_time(start, end):
    ticks = TimeScale(start, end, 0, 1000).ticks()
    assert len(ticks) >= 3
    for time_us, label in ticks:
        number, _, unit = label.replace(",", "").partition(" ")
        said = float(number) * {"": 0, "ns": 1e-3, "µs": 1, "ms": 1e3, "s": 1e6}[unit]
        assert said == pytest.approx(time_us, abs=(end - start) / 1000)


def test_the_screen_shows_compute_and_transfers_when_they_happen(empty_window):
    project = make_project(chain([40, 30], size=2000), make_cluster(), [0, 1])
    driver.open_project(empty_window, project)
    view, timeline = empty_window.timeline, evaluate(project).timeline
    image = view.viewport().grab().toImage()

    def color(device, kind, time_us):
        strip = next(strip for strip in view.rows.bands[device].strips if strip.row.kind is kind)
        return image.pixelColor(int(view.scale.x(time_us)), int(view.y_of(strip.top + 1)))

    middles, computes = (timeline.start + timeline.end) / 2, timeline.tasks.activity == Activity.COMPUTE
    for device, middle in enumerate(middles[computes]):
        assert color(device, RowKind.PARTITIONS, middle) == theme.partition_color(project.plan.partitions[device].color)
        assert color(1 - device, RowKind.PARTITIONS, middle) in (theme.now().paper, theme.now().grid)
        assert color(device, RowKind.COMMUNICATION, middles[~computes][0]) == theme.now().transfer


def test_zoom_holds_the_time_under_the_pointer_and_pan_follows_it(window):
    view, point = window.timeline, driver.bar(window, "h.6")
    x = view.viewport().mapFrom(window, point).x()
    whole, under = view.span, view.scale.time(x)
    driver.wheel(window, view, point, 5, driver.CTRL)
    assert view.span.length < whole.length / 2
    assert view.scale.time(x) == pytest.approx(under)
    driver.drag_with_keys(window, point, point - QPoint(100, 0), driver.SHIFT)
    assert view.scale.time(x - 100) == pytest.approx(under)
    driver.press(window, Qt.Key.Key_0, driver.CTRL)
    assert view.span == whole


def test_perfettos_keys(window):
    view = window.timeline
    driver.click(window, driver.bar(window, "h.6"))
    spans = [view.span]
    for key in (Qt.Key.Key_W, Qt.Key.Key_D, Qt.Key.Key_F):
        driver.press(window, key)
        spans.append(view.span)
    assert spans[1].length < spans[0].length
    assert spans[2].start > spans[1].start
    block_us = window.document.result.source_time_us[window.document.selection.ops].sum()
    assert block_us < spans[3].length < 2 * block_us


def test_hover_names_the_bar(window):
    for label in ("h.5", "h.6"):
        driver.move(window, driver.bar(window, label))
    assert "h.6" in QToolTip.text()
    QToolTip.hideText()


def test_a_sweep_selects_what_runs_inside_it(empty_window):
    driver.open_project(empty_window, make_project(chain([10] * 4, size=0), make_cluster(), [0, 0, 1, 1]))
    view, start = empty_window.timeline, evaluate(empty_window.document.result.project).timeline.start
    corners = [
        view.viewport().mapTo(empty_window, QPoint(int(view.scale.x(time_us)), int(view.y_of(band.top + 8))))
        for time_us, band in zip((start.max() - 5, 15), view.rows.bands, strict=True)
    ]
    driver.drag(empty_window, *corners)
    assert empty_window.document.selection.ops.tolist() == [1, 2]


@pytest.fixture
def many_devices(empty_window):
    driver.open_project(empty_window, make_project(chain([10] * 12), make_cluster(12), list(range(12))))
    return empty_window


def test_a_drag_that_rests_at_the_edge_scrolls_to_further_devices(many_devices):
    window, bar = many_devices, many_devices.timeline.verticalScrollBar()
    edge = driver.below_lanes(window) - QPoint(0, 20)
    driver.hold(window, driver.card(window, 0), edge)
    driver.wait_until(lambda: bar.value() == bar.maximum())
    driver.release(window, edge)
    result = window.document.result
    assert result.placement.partitions[result.source_partition[0]].devices == (11,)


def test_selecting_elsewhere_brings_the_lane_and_the_card_into_sight(many_devices):
    window = many_devices
    driver.click(window, driver.tree_row(window, window.document.result.project.plan.partitions[11].name))
    assert window.childAt(driver.lane(window, 11)) is window.timeline.viewport()
    assert window.childAt(driver.card(window, 11)) is window.dag.viewport()


def test_a_model_that_takes_no_time_is_still_drawn(empty_window):
    project = make_project(chain([0, 0], size=0))
    driver.open_project(empty_window, replace(project, settings=replace(project.settings, microbatches=2)))
    assert empty_window.timeline.span.length > 0
    assert not empty_window.banner.isVisible()
