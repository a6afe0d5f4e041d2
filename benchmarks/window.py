"""The window, through its real widgets, painted offscreen at 1920 by 1080."""

import gc
from contextlib import contextmanager
from functools import partial
from statistics import median
from time import perf_counter

import numpy as np
from PySide6.QtCore import (
    QAbstractEventDispatcher,
    QEvent,
    QEventLoop,
    QPoint,
    QPointF,
    Qt,
    QTimer,
    qInstallMessageHandler,
)
from PySide6.QtGui import QMouseEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from benchmarks.graphs import example_project, layered_project
from benchmarks.harness import Comparison
from benchmarks.serving import served_70b
from studio.engine.core.module_tree import layers
from studio.engine.edit.moves import OntoDevice, move
from studio.engine.evaluate import evaluate
from studio.engine.optimize.job import PartitionOptions
from studio.ui.app import application
from studio.ui.core.interpreter import share_interpreter
from studio.ui.core.selection import Selection
from studio.ui.core.worker import Worker
from studio.ui.drag import move_selection
from studio.ui.widgets.when_shown import AfterTheFrame
from studio.ui.window import MainWindow
from studio.workflow.open.request import Opened, Request, assemble, gather

DROP_SECONDS = 0.050
MOVES = 12
EDITED = (
    ("GPT-2", example_project, 0.016),
    ("serving Llama-3-70B", served_70b, DROP_SECONDS),
    ("10,000 ops", partial(layered_project, 10_000), 0.016),
    ("100,000 ops", partial(layered_project, 100_000), 0.150),
)
LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def edit_to_frame():
    """Twelve blocks in turn go to the next device but one, as from the menu, so that nothing is worked out ahead.

    The baseline is the engine's share of that.
    """
    for name, make, most_seconds in EDITED:
        project = make()
        edits, engine = [], []
        with _window(project) as window:
            for ops, target in _moves(window):
                edit = partial(move_selection, window.document, target)
                edits.append(_seconds(edit, partial(_settle, window)))
                engine.append(_seconds(partial(_moved_and_evaluated, project, ops, target)))
        what = f"edit to painted frame, {name}"
        yield Comparison(what, median(edits), "the move and evaluate alone", median(engine), most_seconds=most_seconds)


def drop_to_frame():
    """The same moves with the mouse. The baseline is the time from picking a block up until every badge is there."""
    for name, make, most_seconds, count in (
        ("GPT-2", example_project, DROP_SECONDS, MOVES),
        ("Llama-3-70B on 64 H100s", partial(_llama_70b, 64), DROP_SECONDS, 4),
        ("Llama-3-70B on 16,384 H100s", partial(_llama_70b, 16_384), DROP_SECONDS, 4),
        ("serving Llama-3-70B on 8 H100s", served_70b, DROP_SECONDS, 4),
        ("100,000 ops on 64 devices", _on_64_devices, None, 3),
    ):
        drops, badges = [], []
        with _window(make()) as window:
            handle, view = window.windowHandle(), window.timeline
            for _, target in _moves(window, count):
                QTest.mousePress(handle, LEFT, PLAIN, window.status.geometry().center())
                view.verticalScrollBar().setValue(view.rows.bands[target.device].top - 100)
                lane = dict(view.drops.drop_targets())[target]
                end = view.viewport().mapTo(window, QPoint(lane.left() - 20, lane.center().y()))
                moved = QMouseEvent(QEvent.Type.MouseMove, end, QPointF(window.mapToGlobal(end)), LEFT, LEFT, PLAIN)
                pick_up = partial(window.dragging.begin, moved)
                badges.append(_seconds(pick_up, partial(_settle, window)))
                drops.append(_seconds(partial(QTest.mouseRelease, handle, LEFT, PLAIN, end), partial(_settle, window)))
        what = f"previewed drop to painted frame, {name}"
        yield Comparison(what, median(drops), "all badges in sight", median(badges), most_seconds=most_seconds)


def _llama_70b(gpus):
    """80 layers in 8 stages, with 32 microbatches."""
    layout = {"tensor_parallel": 4, "sequence_parallel": True, "data_parallel": gpus // 32, "zero": 1}
    settings = {"train": True, "mixed_precision": "bfloat16", "microbatches": 32, **layout}
    request = Request(["template:llama-3-70b"], f"{gpus}xH100", options=PartitionOptions(stages=8), settings=settings)
    return assemble(gather(request)).project


def _on_64_devices():
    return layered_project(100_000, "64xA100-80GB")


def _moves(window, count=MOVES):
    """Selects each block and offers a move for it, which must be made, and is then undone."""
    document = window.document
    result, blocks = document.result, layers(document.result.project.graph)
    numbered = [code for code, name in enumerate(blocks.names) if name.rpartition(".")[2].isdigit()]
    for code in numbered[:: max(len(numbered) // count, 1)][:count]:
        ops = np.flatnonzero(blocks.codes == code)
        home = result.placement.partitions[result.source_partition[ops[-1]]].devices[0]
        document.select(Selection(ops))
        _settle(window, wholly=True)
        yield ops, OntoDevice((home + 2) % len(result.devices))
        assert document.modified
        document.undo()
        _settle(window)


def _moved_and_evaluated(project, ops, target):
    evaluate(move(project, ops, target).project)


@contextmanager
def _window(project):
    application("offscreen")
    qInstallMessageHandler(lambda *_: None)  # The offscreen platform lists what it cannot do.
    window = MainWindow()
    collector = share_interpreter(window.document)
    window.resize(1920, 1080)
    window.show()
    window.document.open("Opening", lambda: Opened(project))
    _settle(window)
    try:
        yield window
    finally:
        window.close_without_asking()
        collector.deleteLater()
        gc.enable()


def _settle(window, wholly=False):
    """Until the views have painted the answer; `wholly`, also the tree, the inspector and the checks that follow."""
    loop, dispatcher = QEventLoop(), QAbstractEventDispatcher.instance()

    def stop_if_idle():
        is_busy = window.document.running or window.dragging.previewing or window.dag.busy
        follows = wholly and (Worker.any_busy() or any(map(QTimer.isActive, window.findChildren(AfterTheFrame))))
        if not (is_busy or follows):
            loop.quit()

    dispatcher.aboutToBlock.connect(stop_if_idle)
    loop.exec()
    dispatcher.aboutToBlock.disconnect(stop_if_idle)
    for _ in range(2):  # A layout that the first pass does may ask for a paint.
        QApplication.processEvents()


def _seconds(*steps):
    started = perf_counter()
    for step in steps:
        step()
    return perf_counter() - started
