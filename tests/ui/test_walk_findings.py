"""One small case of each kind of fault that a random walk has found."""

from studio.ui.selection import Selection
from tests.ui import driver
from tests.ui.walk import checks
from tests.ui.walk.subjects import ddp_trace


def test_a_selected_task_may_lie_outside_the_next_step(empty_window, tmp_path):
    window = empty_window
    driver.open_project(window, ddp_trace(tmp_path))
    window.document.select(Selection.of_task(window.document.result, 12))
    driver.trigger(window, "Trace", "Previous Step")
    checks.nothing_is_stale(window)
    assert window.document.selection.task == -1
