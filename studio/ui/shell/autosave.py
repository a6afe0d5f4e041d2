"""Unsaved work is copied aside shortly after each edit, and offered back after a crash or a kill."""

import secrets
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from PySide6.QtCore import QLockFile, QObject, QTimer, Signal
from PySide6.QtWidgets import QWidget

from studio.formats import project_file, recovery
from studio.formats.files import read_file
from studio.formats.recovery import Autosaved
from studio.model.errors import InputError
from studio.model.project import Project
from studio.ui.dialogs.asking import choose
from studio.ui.document import Document
from studio.ui.worker import Worker
from studio.workflow.opening import Opened

DELAY_MS = 2000
REST_PER_WORK = 10
"""After a slow autosave the next waits this many times as long, so that a huge project stays quick to edit."""


class Autosave(QObject):
    failed = Signal(str)

    def __init__(self, document: Document, window: QWidget, folder: Path | None) -> None:
        super().__init__(window)
        self._document, self._window, self._folder = document, window, folder
        self._file = (folder or Path()) / f"{secrets.token_hex(8)}.studio"
        self._lock = _lock_of(self._file)
        self._written: Project | None = None
        self._recovering: tuple[Autosaved, list[Project]] | None = None
        self._has_complained = self._is_closed = False
        self.worker = Worker(self)
        self.timer = QTimer(self, singleShot=True, interval=DELAY_MS)
        self.timer.timeout.connect(self._write)
        if folder:
            document.state_changed.connect(self._follow)
            document.opened.connect(self._adopt)

    def abandoned(self) -> list[Autosaved]:
        """Those whose window is no longer running."""
        found = recovery.found_in(self._folder) if self._folder else []
        return [each for each in found if each.file != self._file and _lock_of(each.file).tryLock(0)]

    def offer(self) -> None:
        """The newest; with Cancel it is kept for another time."""
        if not (found := self.abandoned()):
            return
        newest = found[0]
        when = datetime.fromtimestamp(newest.file.stat().st_mtime)
        question = f"Partition Studio ended with unsaved changes to {newest.title}, last made {when:%d %b, %H:%M}."

        def discard() -> None:
            recovery.remove(newest.file)
            QTimer.singleShot(0, self, self.offer)

        choose(self._window, "Recover work", question, {"Recover": partial(self._recover, newest), "Discard": discard})

    def close(self) -> None:
        """The user has saved, or chosen not to."""
        self._is_closed = True
        self.timer.stop()
        if self._folder:
            self._remove()
            self._lock.unlock()

    def _recover(self, autosaved: Autosaved) -> None:
        read: list[Project] = []

        def make() -> Opened:
            try:
                read.append(project_file.read(read_file(autosaved.file), []))
            except InputError as error:
                raise InputError(f"{autosaved.file}: {error}") from error
            return Opened(read[0], ["This work was recovered, and is not saved yet."])

        self._recovering = autosaved, read
        self._document.open("Recovering", make, autosaved.original)

    def _adopt(self) -> None:
        """The recovered file becomes ours by a rename, so that at no moment is there no copy."""
        if self._recovering and self._document.result and self._document.result.project in self._recovering[1]:
            (autosaved, _), self._recovering = self._recovering, None
            self._document.mark_unsaved()
            with suppress(OSError):
                self._lock.tryLock(0)
                autosaved.file.with_suffix(".json").replace(self._file.with_suffix(".json"))
                autosaved.file.replace(self._file)
                self._written = self._document.result.project

    def _follow(self) -> None:
        document = self._document
        if self._is_closed or document.snapshot is None:
            return
        if not document.modified:
            self.timer.stop()
            if self._written:
                self._written = None
                self.worker.submit(self._remove, lambda _: None, self._complain)
        elif document.snapshot.project is not self._written and not self.timer.isActive():
            self.timer.start()

    def _write(self) -> None:
        document = self._document
        if self.worker.busy or document.snapshot is None:
            self.timer.start()
            return
        project = self._written = document.snapshot.project
        autosaved = Autosaved(self._file, document.path.name if document.path else project.graph.name, document.path)
        with suppress(OSError):  # The write then says what is wrong.
            self._file.parent.mkdir(parents=True, exist_ok=True)
        if not self._lock.isLocked():
            self._lock.tryLock(0)

        def work() -> float:
            began = time.monotonic()
            recovery.write(autosaved, project)
            if self._is_closed:
                self._remove()
            return time.monotonic() - began

        self.worker.submit(work, self._pace, self._complain)

    def _pace(self, seconds: float) -> None:
        self._has_complained = False
        self.timer.setInterval(max(DELAY_MS, round(1000 * seconds * REST_PER_WORK)))

    def _remove(self) -> None:
        with suppress(OSError):
            recovery.remove(self._file)

    def _complain(self, cause: str) -> None:
        if not self._has_complained:
            self._has_complained = True
            self.failed.emit(f"Autosave failed, so save your work yourself: {cause}")


def _lock_of(file: Path) -> QLockFile:
    lock = QLockFile(str(file.with_suffix(".lock")))
    lock.setStaleLockTime(0)  # Stale only once its process has gone.
    return lock
