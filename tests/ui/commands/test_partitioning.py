import re

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QContextMenuEvent, QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QCheckBox

from studio.engine.edit.partitions import merge_partitions
from studio.model.cluster import Cluster
from studio.ui.commands import menu_bar as commands
from studio.ui.core.selection import Selection
from studio.ui.panels.placement import COLUMNS
from studio.ui.shell.menus import Command
from studio.ui.widgets.controls import Button
from tests.support.builders import LINK, chain, layout, make_cluster, make_device, make_project
from tests.ui import driver
from tests.ui.driver import CTRL, SHIFT

Key = Qt.Key


@pytest.fixture
def small(empty_window):
    """Six ops of 100 bytes of weights each, in pairs on three devices that hold three each."""
    graph = chain([100] * 6, weight=100)
    driver.open_project(empty_window, make_project(graph, make_cluster(3, memory=320), [0, 0, 1, 1, 2, 2]))
    return empty_window


def plan(window):
    return window.document.result.project.plan


def groups(window):
    return [sorted(ops) for _, ops in layout(window.document.result.project).values()]


def click_layer(window, number, keys=driver.PLAIN):
    driver.click(window, driver.bar(window, f"layers.{number}"), keys)


def click_log(window, row, keys=driver.PLAIN):
    driver.press(window, Key.Key_7, CTRL)
    place = window.log.visualRect(window.log.model().index(row, 0)).center()
    driver.click(window, window.log.viewport().mapTo(window, place), keys)


def logged(window, title):
    model = window.log.model()
    return [model.index(row, COLUMNS.index(title)).data() for row in range(model.rowCount())]


def test_a_strategy_runs_with_its_options_and_again_by_key(small):
    driver.trigger(small, "Plan", "Equal Time")
    stages = driver.dialog(small).fields["stages"].widget
    stages.selectAll()
    QTest.keyClicks(stages, "2\t")
    driver.answer(small, "Partition")
    assert list(map(len, groups(small))) == [3, 3]
    driver.press(small, Key.Key_Z, CTRL)
    assert len(groups(small)) == 3
    driver.press(small, Key.Key_R, CTRL)
    assert len(groups(small)) == 2


def test_an_option_that_does_nothing_is_told(small):
    driver.trigger(small, "Plan", "By Memory")
    QTest.keyClick(driver.dialog(small).fields["saturate"].widget, Key.Key_Space)
    driver.answer(small, "Partition")
    assert "not saturated" in small.headline.verdict.detail + small.banner.label.text()


def test_a_failure_is_listed_and_a_click_shows_its_op(empty_window):
    window, cluster = empty_window, Cluster((make_device(0, memory=220),), LINK)
    driver.open_project(window, make_project(chain([1] * 3, weight=100), cluster))
    window.optimizer.strategy = "balanced"
    driver.press(window, Key.Key_R, CTRL)
    driver.click_on(window, window.headline.count)
    assert "op2 does not fit" in window.headline.notes.notes[0].text
    driver.click_on(window, window.headline.notes.findChild(Button))
    assert window.document.selection.ops.tolist() == [2]


def test_split_and_merge_by_key(small):
    before = groups(small)
    click_layer(small, 3)
    driver.press(small, Key.Key_K, CTRL)
    assert groups(small)[1:3] == [["op2"], ["op3"]]
    click_layer(small, 2, CTRL)
    driver.press(small, Key.Key_J, CTRL)
    assert groups(small) == before


def test_a_new_partition_is_deleted_from_the_log(small):
    driver.press(small, Key.Key_N, CTRL | SHIFT)
    click_log(small, 3)
    assert logged(small, "Ops") == ["2", "2", "2", "0"]
    driver.press(small, Key.Key_Delete)
    assert logged(small, "Partition") == ["p0", "p1", "p2"]


def test_the_log_and_the_other_views_share_one_selection(small):
    click_log(small, 0)
    click_log(small, 2, CTRL)
    assert small.document.selection.ops.tolist() == [0, 1, 4, 5]
    driver.click(small, driver.tree_row(small, "d1"))
    assert [index.row() for index in small.log.selectionModel().selectedRows()] == [1]


def test_properties_refuse_a_taken_name_and_keep_the_rest(small):
    click_log(small, 1)
    driver.press(small, Key.Key_F2)
    dialog = driver.dialog(small)
    assert dialog.focusWidget() is dialog.name
    QTest.keyClicks(dialog.options, "cores = 4")
    driver.type_into(small, dialog.name, "p0")
    assert dialog.isVisible() and "p0" in dialog.error.text()
    driver.type_into(small, dialog.name, "middle")
    assert (logged(small, "Partition")[1], logged(small, "Options")[1]) == ("middle", "cores=4")


def test_pins_are_shown_and_outlast_a_strategy(small):
    click_layer(small, 5)
    driver.press(small, Key.Key_Up, Qt.KeyboardModifier.AltModifier)
    assert not small.status.pins.isVisible()
    driver.press(small, Key.Key_L, CTRL)
    driver.press(small, Key.Key_Escape)
    driver.press(small, Key.Key_R, CTRL)
    assert plan(small).partitions[plan(small).assignment[5]].devices == (make_device(1).id,)
    assert small.status.pins.text() == "1 op pinned"
    driver.click(small, small.status.pins.mapTo(small, small.status.pins.rect().center()))
    assert small.document.selection.ops.tolist() == [5]
    driver.press(small, Key.Key_L, CTRL | SHIFT)
    assert not plan(small).pinned.any() and not small.status.pins.isVisible()


def test_the_context_menu_moves_an_op_with_everything_downstream(small):
    click_layer(small, 3)
    point = driver.bar(small, "layers.3")
    QApplication.sendEvent(small, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, small.mapToGlobal(point)))
    menu = QApplication.activePopupWidget()
    driver.trigger(small, "Move with Everything Downstream", "d0", within=menu)
    menu.close()
    result = small.document.result
    assert [result.placement.partitions[part].devices[0] for part in result.source_partition] == [0, 0, 1, 0, 0, 0]


def test_a_partitions_ops_are_exported_as_an_image(small, tmp_path):
    click_layer(small, 0)
    driver.trigger(small, "Partition", "Export Partition's Ops")
    driver.choose_file(small, tmp_path / "ops.png")
    assert not QImage(str(tmp_path / "ops.png")).isNull()


def test_snapping_from_the_status_bar_allows_a_device_map(window):
    before = plan(window).assignment
    driver.wait_until(lambda: window.readiness.obstacles.get("device_map"))
    driver.click(window, window.readiness.mapTo(window, window.readiness.rect().center()))
    driver.answer(window, "Snap Cuts to Modules")
    driver.wait_until(lambda: not window.readiness.obstacles["device_map"])
    assert not np.array_equal(plan(window).assignment, before)


def test_snapping_for_a_split_spec_leaves_tied_weights_apart(window):
    window.optimizer.partition("balanced", window.optimizer.options)
    driver.settle(window)
    driver.wait_until(lambda: window.readiness.obstacles.get("split_spec"))
    driver.trigger(window, "File", "Export to PyTorch")
    QTest.keyClick(driver.dialog(window).findChild(QCheckBox), Key.Key_Space)
    driver.answer(window, "Snap Cuts to Modules")
    driver.wait_until(lambda: not window.readiness.obstacles["split_spec"])
    assert all(device.load_us for device in window.document.result.devices)


def test_no_shortcut_or_mnemonic_serves_twice(small):
    menus = [*commands.menus(small).values()]
    keys = [key for menu in menus for each in menu if isinstance(each, Command) for key in each.keys.split("|") if key]
    assert len(keys) == len(set(keys))
    menus.append(commands.for_selection(small))
    driver.click(small, driver.lane(small, 0))
    for menu in (*menus, commands.for_selection(small)):
        letters = re.findall(r"&(\w)", " ".join(each.title for each in menu if each).lower())
        assert len(letters) == len(set(letters)), letters


def test_a_dialog_changes_nothing_if_a_waiting_edit_has_changed_the_plan_under_it(small):
    document = small.document
    click_log(small, 1)
    driver.trigger(small, "Plan", "Partition", "Rename and Properties…")
    document.edit("Merge", lambda project: merge_partitions(project, positions=[0, 1]))
    driver.wait_until(lambda: not document.running)
    merged, failures = document.snapshot.project, []
    document.failed.connect(failures.append)
    driver.dialog(small).name.setText("renamed")
    driver.answer(small, "OK")
    assert document.snapshot.project is merged and "in the meantime" in failures[0]


def test_a_press_that_outlasts_its_model_selects_nothing_in_the_next(small):
    small.document.select(Selection(np.arange(6)))
    point = driver.bar(small, "layers.5")
    QTest.mousePress(small.windowHandle(), driver.LEFT, driver.PLAIN, point)
    driver.open_project(small, make_project(chain([10] * 2, size=1)))
    driver.release(small, point)
    assert not len(small.document.selection.ops)
