"""What a drag shows before the drop, and dragging the boundary between two stages."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from studio.engine.edit.moves import OntoDevice, OntoPartition
from studio.engine.evaluate import evaluate
from studio.engine.optimize.job import PartitionOptions
from studio.model.cluster import Cluster
from studio.model.units import SIZE, TIME
from studio.ui.core.chart.rows import RowKind
from studio.ui.widgets import theme
from tests.support.builders import LINK, chain, make_cluster, make_device, make_project
from tests.ui import driver

GRAPH = chain([10, 40, 10, 10, 20, 10], size=1, weight=1000)
STAGES = [0, 0, 0, 1, 1, 2]


@pytest.fixture
def staged(empty_window):
    """The last device has no room for a weight."""
    devices = (*(make_device(position) for position in range(3)), make_device(3, memory=500))
    driver.open_project(empty_window, make_project(GRAPH, Cluster(devices, LINK, "peer"), STAGES, microbatches=3))
    return empty_window


def badges(window, view):
    layers = [layer for site, layer in window.dragging.layers.items() if site.viewport() is view.viewport()]
    return {badge.target: badge.text for layer in layers if layer.isVisible() for badge in layer.badges}


def assignment(window):
    return window.document.result.project.plan.assignment.tolist()


def test_every_target_tells_what_dropping_there_gives(staged):
    start, told = driver.bar(staged, "layers.1"), {}
    driver.hold(staged, start, driver.lane(staged, 0))
    lanes, rows, cards = (badges(staged, view) for view in (staged.timeline, staged.tree, staged.dag))
    driver.release(staged, driver.lane(staged, 0))
    assert not badges(staged, staged.timeline)
    assert set(lanes) == {OntoDevice(at) for at in range(4)}
    assert set(rows) == {*lanes, *map(OntoPartition, range(3))} and set(map(OntoPartition, range(3))) <= set(cards)
    assert lanes[OntoDevice(0)] == "no move" and "out of memory" in lanes[OntoDevice(3)]
    for device in (1, 2):
        driver.drag(staged, driver.bar(staged, "layers.1"), driver.lane(staged, device))
        result = evaluate(staged.document.result.project)
        told[device] = result.timeline.makespan
        assert TIME.format(told[device]) in lanes[OntoDevice(device)]
        assert SIZE.format(result.devices[device].peak_bytes) in lanes[OntoDevice(device)]
        driver.trigger(staged, "Edit", "Undo")
    best = min(told, key=told.get)
    assert told[best] < staged.document.result.timeline.makespan
    assert [target.device for target, text in lanes.items() if "★" in text] == [best]


def test_no_drop_has_a_star_unless_it_gains(empty_window):
    window = empty_window
    driver.open_project(
        window, make_project(chain([10, 10, 10, 10, 12, 12]), make_cluster(3), [0, 0, 1, 1, 2, 2], microbatches=6)
    )
    driver.hold(window, driver.bar(window, "layers.1"), driver.lane(window, 1))
    lanes = badges(window, window.timeline)
    driver.press(window, Qt.Key.Key_Escape)
    assert all("▲" in lanes[OntoDevice(at)] for at in (1, 2)) and not any("★" in text for text in lanes.values())


def test_a_drop_whose_peak_overflows_is_crossed_out_though_it_is_valid_and_faster(empty_window):
    window, graph = empty_window, chain([10, 10, 10, 10], size=1, weight=1000)
    cluster = Cluster((make_device(0), make_device(1, memory=3000)), LINK, "peer")
    driver.open_project(window, make_project(graph, cluster, [0, 0, 0, 1], train=True, microbatches=4))
    before = window.document.result
    driver.hold(window, driver.bar(window, "layers.2"), driver.lane(window, 1))
    after, text = window.document.preview.result, badges(window, window.timeline)[OntoDevice(1)]
    driver.press(window, Qt.Key.Key_Escape)
    assert not after.problems and after.makespan_us < before.makespan_us and after.devices[1].peak_bytes > 3000
    assert text.startswith("✕ out of memory") and SIZE.format(after.devices[1].peak_bytes) in text


def test_the_drop_is_the_preview_and_escape_leaves_none(staged):
    document, before = staged.document, staged.document.snapshot
    driver.hold(staged, driver.bar(staged, "layers.1"), driver.lane(staged, 2))
    assert document.preview and document.snapshot is before
    driver.press(staged, Qt.Key.Key_Escape)
    assert document.preview is None and not badges(staged, staged.tree)
    driver.release(staged, driver.lane(staged, 2))
    driver.hold(staged, driver.bar(staged, "layers.1"), driver.lane(staged, 2))
    previewed = document.preview
    driver.release(staged, driver.lane(staged, 2))
    assert document.snapshot is previewed and document.preview is None and document.previous is before.result
    assert driver.action(staged, "Edit", "Undo").text() == "&Undo Move op1 to d2"


def test_with_shift_the_badges_tell_of_cycles(staged):
    driver.hold(staged, driver.bar(staged, "layers.1"), driver.lane(staged, 0), driver.SHIFT)
    assert "✕" in badges(staged, staged.tree)[OntoPartition(2, exactly=True)]
    driver.move(staged, driver.tree_row(staged, "p2"), driver.SHIFT)
    assert "form a cycle" in staged.headline.verdict.text and not staged.document.result.problems
    driver.press(staged, Qt.Key.Key_Escape)


def test_a_drop_stops_a_search_and_applies_to_the_plan_shown(empty_window):
    """No plan reaches this bound, so nothing else ends the search."""
    window, document = empty_window, empty_window.document
    driver.open_project(window, make_project(chain([10] * 5, size=1), make_cluster(2), np.zeros(5, np.int64)))
    window.optimizer.partition("search", PartitionOptions(budget=3600))
    driver.wait_until(lambda: document.result.bottleneck_us == 30)
    homes = [document.result.placement.partitions[at].devices[0] for at in document.result.source_partition]
    homes[0] = 1 - homes[0]
    start, end, handle = driver.bar(window, "layers.0"), driver.lane(window, homes[0]), window.windowHandle()
    QTest.mousePress(handle, driver.LEFT, driver.PLAIN, start)
    QTest.mouseMove(handle, end)
    driver.wait_until(lambda: document.preview)
    assert "Dropping stops it" in window.dragging.hint.text() and window.optimizer.progress
    driver.release(window, end)
    assert [document.result.placement.partitions[at].devices[0] for at in document.result.source_partition] == homes
    assert [step.label.split()[0] for step in document.snapshot.history.steps[1:]] == ["Search", "Move"]


def grip(window, stage, side):
    """At the start (0) or the end (1) of the stage's first bar."""
    view = window.timeline
    track = next(track for track in view.rows.bands[stage].tracks if track.row.kind is RowKind.PARTITIONS)
    x = view.scale.x(track.row.end[0]) - 3 if side else view.scale.x(track.row.start[0]) + 3
    return view.viewport().mapTo(window, QPoint(round(x), int(view.y_of(track.top + track.height / 2))))


def along(window, time_us):
    return QPoint(round(time_us / window.timeline.scale.us_per_pixel), 0)


@pytest.mark.parametrize(
    ("stage", "side", "by_us", "expected", "said"),
    [
        (0, 1, -12, [0, 0, 1, 1, 1, 2], "Moves op2 into p1"),
        (0, 1, -55, [0, 1, 1, 1, 1, 2], "p0 would be left empty"),
        (1, 0, 9, [0, 0, 0, 0, 1, 2], "Moves op3 into p0"),
        (1, 1, -18, [0, 0, 0, 1, 2, 2], "Moves op4 into p2"),
    ],
)
def test_a_boundary_follows_the_pointer_in_one_undoable_step(staged, stage, side, by_us, expected, said):
    start = grip(staged, stage, side)
    end = start + along(staged, by_us)
    driver.hold(staged, start, end)
    assert said in staged.dragging.hint.text()
    assert staged.document.preview.project.plan.assignment.tolist() == expected and assignment(staged) == STAGES
    assert np.array_equal(staged.document.marks, np.not_equal(expected, STAGES))
    driver.release(staged, end)
    assert assignment(staged) == expected
    driver.press(staged, Qt.Key.Key_Z, driver.CTRL)
    assert assignment(staged) == STAGES and not staged.document.modified


def test_a_boundary_that_is_put_back_is_no_edit(staged):
    start = grip(staged, 0, 1)
    driver.hold(staged, start, start + along(staged, -12))
    driver.move(staged, start)
    driver.release(staged, start)
    assert not staged.document.modified and staged.document.preview is None


def test_keys_move_the_end_of_the_selected_stage(staged):
    driver.click(staged, driver.bar(staged, "layers.2"))
    for _ in range(3):  # Faster than they are worked out.
        QTest.keyClick(staged.windowHandle(), Qt.Key.Key_BracketLeft, Qt.KeyboardModifier.AltModifier)
        assert staged.document.selection.partition == 0 or 0 in staged.document.selection.ops
    driver.wait_idle(staged)
    assert assignment(staged) == [0, 1, 1, 1, 1, 2] and "p0 would be left empty" in staged.banner.label.text()
    driver.press(staged, Qt.Key.Key_BracketRight, Qt.KeyboardModifier.AltModifier)
    assert assignment(staged) == [0, 0, 1, 1, 1, 2]


def rows_of(window):
    return [(node.text(0), node.text(1)) for node in window.tree.nodes()]


def test_the_tree_follows_a_run_of_edits(staged):
    driver.double_click(staged, driver.tree_row(staged, "p0"))
    for layer, device in ((1, 2), (4, 0), (0, 1), (1, 0)):
        driver.drag(staged, driver.bar(staged, f"layers.{layer}"), driver.lane(staged, device))
        edited, result = rows_of(staged), staged.document.result
        assert [label for label, _ in edited if label[0] in "dp"] == [
            name
            for at, device in enumerate(result.project.cluster.devices)
            for name in (device.name, *(p.name for p in result.project.plan.partitions if device.id in p.devices))
        ]
        assert dict(edited)["d0"] == TIME.format(result.devices[0].load_us)


def test_the_tree_tells_replicas_from_idle_devices(empty_window):
    project = make_project(GRAPH, make_cluster(3))
    driver.open_project(empty_window, replace(project, settings=replace(project.settings, data_parallel=2)))
    assert rows_of(empty_window)[-2:] == [("d1", "replica"), ("d2", "idle")]


def test_a_panel_out_of_sight_catches_up_when_it_is_shown(staged):
    model = staged.log.model()
    driver.drag(staged, driver.bar(staged, "layers.1"), driver.lane(staged, 2))
    assert model.rowCount() == 0
    staged.run_command("Partition Table")
    driver.wait_idle(staged)
    assert model.rowCount() == len(staged.document.result.project.plan.partitions) > 3


def test_the_target_partition_is_outlined_where_the_preview_has_it(staged):
    view, end = staged.timeline, driver.bar(staged, "p1 #0", RowKind.PARTITIONS)
    driver.hold(staged, driver.bar(staged, "layers.2"), end)
    picture, track = view.viewport().grab().toImage(), view.rows.bands[1].tracks[0]
    before, after = track.row, staged.document.preview.chart.devices[1][0]
    gained = QPoint(int(view.scale.x((after.start[0] + before.start[0]) / 2)), int(view.y_of(track.top + 1)))
    driver.release(staged, end)
    assert after.start[0] < before.start[0] and picture.pixelColor(gained).rgb() == theme.now().accent.rgb()


def test_the_kept_picture_of_the_lanes_is_the_one_first_painted(staged):
    staged.timeline.zoom(2)
    first, second, third = (staged.timeline.viewport().grab().toImage() for _ in range(3))
    assert first == second == third
