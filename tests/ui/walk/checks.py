"""What must hold wherever a walk has got to."""

import gzip

import numpy as np

from studio.formats.native import project as project_file
from studio.ui.ops.panel import OpsPanel
from studio.ui.widgets.when_shown import in_sight
from tests.ui import driver
from tests.ui.walk.markup import cells


def nothing_is_stale(window):
    document, ops = window.document, window.panel(OpsPanel)
    result = document.result
    assert result.project is document.snapshot.history.state.project, "an interim result stayed"
    assert document.preview is None, "a preview stayed"
    assert window.timeline.chart.result is result, "the timeline is stale"
    assert len(document.marks) == len(result.project.graph), "the marks are another graph's"
    assert ("*" in window.windowTitle().rpartition("]")[2]) == document.modified, "the unsaved mark is wrong"
    if in_sight(window.dag) and document.planned:
        assert window.dag.canvas.scene.result is result, "the graph is stale"
    if in_sight(ops.view):
        assert ops.view.ops.rows.table.result is result, "the op table is stale"


def agrees_with_a_fresh_window(window, witness, folder):
    """The witness reads the saved file, so it shares no graph, and no cache, with the window."""
    saved, again = folder / "saved.studio", folder / "again.studio"
    project_file.save(window.document.result.project, saved)
    witness.files.open_paths([str(saved)])
    driver.settle(witness)
    ours, theirs = window.document.result, witness.document.result
    assert witness.document.path == saved and not witness.banner.isVisible(), witness.banner.label.text()
    project_file.save(theirs.project, again)
    first, second = (gzip.decompress(path.read_bytes()) for path in (saved, again))
    if first != second:
        at = max(
            next((at for at, pair in enumerate(zip(first, second, strict=False)) if pair[0] != pair[1]), 0) - 200, 0
        )
        raise AssertionError(f"reopening changed {first[at : at + 400]} to {second[at : at + 400]}")
    assert np.array_equal(ours.timeline.start, theirs.timeline.start), "the starts differ from a fresh evaluation"
    assert np.array_equal(ours.timeline.end, theirs.timeline.end), "the ends differ from a fresh evaluation"
    assert [each.message for each in ours.problems] == [each.message for each in theirs.problems], "problems differ"
    for (name, shown), (_, fresh) in zip(_shown(window), _shown(witness), strict=True):
        assert shown == fresh, f"the {name} differs from a fresh window's: {shown} against {fresh}"


def _shown(window):
    """What does not depend on how the user has folded, filtered or zoomed."""
    yield "headline", [(tile.reading.title, tile.reading.value) for tile in window.headline.tiles]
    if window.document.is_trace:
        return
    yield "sentence", [phrase.chip.text() for phrase in window.setup.phrases.values() if phrase.chip.isVisible()]
    for command, view in (
        ("Placement", window.tree),
        ("Devices", window.devices.table),
        ("Partition Table", window.log),
    ):
        window.run_command(command)
        driver.settle(window)
        yield command, sorted(cells(view.model()), key=str)
    window.workspace.restore()
    for name in ("Model", "Hardware", "Job", "Layout"):
        (popover := window.setup.phrases[name].popover).open()
        driver.settle(window)
        yield name, {key: field.read() for key, field in popover.content.fields.items()}
        popover.hide()


def undoes_to_the_start(window, start):
    """And redoes to where it was."""
    document = window.document
    now, steps = document.result.project, document.snapshot.history.position
    for _ in range(steps):
        document.undo()
    driver.settle(window)
    assert document.result.project is start.project, "undoing everything led elsewhere"
    assert np.array_equal(document.result.timeline.end, start.timeline.end), "the start evaluates differently now"
    for _ in range(steps):
        document.redo()
    driver.settle(window)
    assert document.result.project is now, "redoing everything led elsewhere"
