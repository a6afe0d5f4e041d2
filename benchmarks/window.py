"""The window, through its real widgets, painted offscreen at 1920 by 1080."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from PySide6.QtCore import QEventLoop, QPoint, Qt, qInstallMessageHandler
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from benchmarks.graphs import example_project
from benchmarks.harness import Comparison
from studio.engine.edit.moves import OntoDevice, move
from studio.engine.evaluate import evaluate
from studio.ui.app import application
from studio.ui.timeline.chart import RowKind
from studio.ui.window import MainWindow
from studio.workflow.opening import Opened

DROP_SECONDS, WINDOW_SECONDS, EXAMPLE_SECONDS = 0.050, 2.0, 5.0
LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier

# The real entry point, which prints a word when the window is first painted, and another with the example in it.
_WATCHED_START = """
import os
from studio.cli import main
from studio.ui.timeline.view import TimelineView

paint = TimelineView.paintEvent

def watched(view, event):
    paint(view, event)
    print("example" if view.chart else "window", flush=True)
    if view.chart:
        os._exit(0)

TimelineView.paintEvent = watched
main()
"""


def drop_to_frame():
    """Each GPT-2 block in turn goes to the next device but one. The baseline is the engine's share of that."""
    project = example_project()
    drops, engine = [], []
    with _window(project) as window:
        handle, view = window.windowHandle(), window.timeline
        for block in range(12):
            device, start = _layer_bar(view, f"h.{block}")
            target = (device + 2) % len(view.rows.bands)
            end = view.viewport().mapTo(window, QPoint(20, int(view.y_of(view.rows.bands[target].top + 10))))
            QTest.mousePress(handle, LEFT, PLAIN, view.viewport().mapTo(window, start))
            QTest.mouseMove(handle, end)
            _settle(window)
            ops = window.document.selection.ops
            drops.append(_seconds(partial(QTest.mouseRelease, handle, LEFT, PLAIN, end), partial(_settle, window)))
            assert window.document.modified
            engine.append(_seconds(lambda: evaluate(move(project, ops, OntoDevice(target)).project)))  # noqa: B023
            window.document.undo()
            _settle(window)
    yield Comparison(
        "drop on GPT-2, release to painted frame",
        median(drops),
        "the move and evaluate alone",
        median(engine),
        most_seconds=DROP_SECONDS,
    )


def start_up():
    """From starting the process. The window must not wait for numba, whose cache starts empty here."""
    with TemporaryDirectory() as cache:
        cold = _start(cache)
        warm = median(_start(cache)["example"] for _ in range(3))
    compiled = "example shown, cold cache"
    yield Comparison("window shown, cold cache", cold["window"], compiled, cold["example"], 1.5, WINDOW_SECONDS)
    yield Comparison("example shown, warm cache", warm, compiled, cold["example"], most_seconds=EXAMPLE_SECONDS)


@contextmanager
def _window(project):
    application("offscreen")
    qInstallMessageHandler(lambda *_: None)  # The offscreen platform lists what it cannot do.
    gc.disable()  # As in the application.
    window = MainWindow()
    window.resize(1920, 1080)
    window.show()
    window.document.open("Opening", lambda: Opened(project))
    _settle(window)
    try:
        yield window
    finally:
        window.close_without_asking()
        gc.enable()


def _settle(window):
    """Until the workers have answered and the views have painted it."""
    while window.document.running or window.dragging.previewing:
        QApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    for _ in range(2):  # A layout that the first pass does may ask for a paint.
        QApplication.processEvents()


def _seconds(*steps):
    started = perf_counter()
    for step in steps:
        step()
    return perf_counter() - started


def _layer_bar(view, label):
    """Its device, and the middle of its longest bar."""
    _, device, x, y = max(
        (end - start, band.device, view.scale.x((start + end) / 2), view.y_of(strip.top + strip.height / 2))
        for band in view.rows.bands
        for strip in band.strips
        if strip.row.kind is RowKind.LAYERS
        for bar, (start, end) in enumerate(zip(strip.row.start, strip.row.end, strict=True))
        if view.chart.labels(strip.row, bar)[0] == label
    )
    return device, QPoint(int(x), int(y))


def _start(cache):
    """When each word was first printed."""
    environment = {**os.environ, "QT_QPA_PLATFORM": "offscreen", "NUMBA_CACHE_DIR": cache}
    command, started, seen = [sys.executable, "-c", _WATCHED_START], perf_counter(), {}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as app:
        for word in app.stdout:
            seen.setdefault(word.strip(), perf_counter() - started)
    return seen
