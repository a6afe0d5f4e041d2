"""Work on a thread of its own, of which only the latest request counts."""

import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import QObject

from studio.ui.worker import Worker

Answer = TypeVar("Answer")
Pause = Callable[[], None]

SLICE_SECONDS = 0.004


class _CancelledError(Exception):
    pass


class _Errand:
    def __init__(self, work: Callable[[Pause], Any]) -> None:
        self.work, self.cancelled, self.finished = work, False, threading.Event()
        self.answer: tuple[Any] | None = None
        self._rest_at = 0.0

    def run(self) -> Any:
        self._rest_at = time.perf_counter() + 5 * SLICE_SECONDS
        try:
            self.answer = (self.work(self._pause),)
        except _CancelledError:
            return None
        finally:
            self.finished.set()
        return self.answer[0]

    def _pause(self) -> None:
        if self.cancelled:
            raise _CancelledError
        if time.perf_counter() > self._rest_at:
            time.sleep(1e-4)  # The GUI thread gets the interpreter without having to wait for it.
            self._rest_at = time.perf_counter() + SLICE_SECONDS


class Errands:
    def __init__(self, parent: QObject, failed: Callable[[str], None]) -> None:
        self._worker, self._failed = Worker(parent), failed
        self._latest: _Errand | None = None

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def run(self, work: Callable[[Pause], Answer], done: Callable[[Answer], None], patience: float = 0.0) -> None:
        """`work` must call its argument often. An answer within `patience` seconds is handed over at once."""
        self.cancel()
        errand = self._latest = _Errand(work)
        self._worker.submit(errand.run, done, self._failed)
        if patience and errand.finished.wait(patience) and errand.answer:
            self._worker.drop_pending()
            done(errand.answer[0])

    def run_after_the_frame(self, work: Callable[[Pause], Answer], done: Callable[[Answer], None]) -> None:
        self.cancel()
        self._latest = _Errand(work)
        self._worker.submit(self._latest.run, done, self._failed, after_the_frame=True)

    def cancel(self) -> None:
        self._worker.drop_pending()
        if self._latest:
            self._latest.cancelled, self._latest = True, None
