"""What is open: the project, its result, the undo stack and the selection. Views show it and send it edits."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PySide6.QtCore import QObject, Signal

from studio.engine.edit.boundaries import neighbors
from studio.model.arrays import Flags
from studio.model.errors import InputError
from studio.model.progress import Progress
from studio.model.project import Project
from studio.model.result import Result
from studio.ui.core.chart.chart import Chart, build_chart
from studio.ui.core.chart.colors import Coloring
from studio.ui.core.selection import Selection
from studio.ui.core.snapshot import History, Step
from studio.ui.core.snapshot import Snapshot as Snapshot
from studio.ui.core.worker import Worker
from studio.ui.widgets.text import sentence
from studio.workflow.open.request import Opened
from studio.workflow.report.trace_findings import Findings

Change = Callable[[Project], Project | Opened]


@dataclass(frozen=True)
class _Job:
    label: str
    work: Callable[[Snapshot | None], Any]
    done: Callable[[Any], None]
    supersedes: bool = False
    writes: bool = False
    progress: Progress | None = None
    """Set for a long job, which a manual move cancels."""
    opens: bool = False
    """It opens files, so it stays in the queue when another model is opened."""
    edits: bool = False


@dataclass(frozen=True)
class Proposal:
    before: Snapshot
    notes: str


def _edited(label: str, change: Change, history: History) -> History:
    state = history.state
    changed = change(state.project)
    if changed is state.project:
        return history
    if isinstance(changed, Project):
        return history.pushed(Step(label, Opened(changed, state.notes)))
    return history.pushed(Step(label, Opened(changed.project, changed.notes or state.notes, changed.failure)))


def _differs_only_in_view(project: Project, saved: Project) -> bool:
    """Another step, or the replay, is a way of looking at a trace, and not work that could be lost."""
    settings = replace(project.settings, step=saved.settings.step, replay=saved.settings.replay)
    viewed = replace(project, settings=settings)
    return all(getattr(viewed, each.name) == getattr(saved, each.name) for each in fields(Project))


class Document(QObject):
    opened = Signal()
    """Another model was opened. `changed` follows."""
    changed = Signal()
    preview_changed = Signal()
    proposal_changed = Signal()
    marks_changed = Signal()
    selection_changed = Signal()
    state_changed = Signal()
    """The path, the unsaved mark or the running job is different."""
    failed = Signal(str)
    noted = Signal(str)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.snapshot: Snapshot | None = None
        self.preview: Snapshot | None = None
        """What a drop, or a layout that is pointed at, would give. It is None whenever `changed` comes."""
        self.previews_a_drop = False
        """Only then does the preview have the same graph and devices."""
        self.previous: Result | None = None
        """The result before the last edit, undo or redo."""
        self.proposal: Proposal | None = None
        """Set while the last edit is an optimizer's, and waits to be accepted or dropped. Any other edit accepts it."""
        self.selection = Selection()
        self.marks: Flags = np.zeros(0, bool)
        """Source ops to draw outlined: the selection, or during a drag all that would move."""
        self.path: Path | None = None
        self.hint = ""
        """What to try first, in an example."""
        self.running: str | None = None
        self.holds_still = False
        """A drag is under way, so a running search does not show its interim results."""
        self._job: _Job | None = None
        self._saved: Project | None = None
        self._before_interim: Snapshot | None = None
        self._jobs: deque[_Job] = deque()
        self._worker = Worker(self)

    @property
    def result(self) -> Result | None:
        return self.snapshot.result if self.snapshot else None

    @property
    def trace(self) -> Findings | None:
        return self.snapshot.chart.trace if self.snapshot else None

    @property
    def is_trace(self) -> bool:
        return self.snapshot is not None and self.snapshot.chart.trace is not None

    @property
    def planned(self) -> Result | None:
        """The result, unless it is a trace's, which has no plan to show or edit."""
        return None if self.is_trace else self.result

    @property
    def pinned_count(self) -> int:
        return int(self.snapshot.project.plan.pinned.sum()) if self.snapshot else 0

    @property
    def modified(self) -> bool:
        if self.snapshot is None or self.snapshot.project is self._saved:
            return False
        return not (self.is_trace and self._saved and _differs_only_in_view(self.snapshot.project, self._saved))

    @property
    def has_work_to_lose(self) -> bool:
        """A queued edit counts at once, and a long job from its first result."""
        return self.modified or any(job and job.edits and not job.progress for job in (self._job, *self._jobs))

    @property
    def has_waiting_edits(self) -> bool:
        return any(job.supersedes for job in self._jobs)

    @property
    def is_writing(self) -> bool:
        """A file is being written, or is waiting to be."""
        return any(job and job.writes for job in (self._job, *self._jobs))

    @property
    def stoppable(self) -> str | None:
        """The label of the running job, if a move by hand would stop it."""
        return self.running if self._job and self._job.progress and not self._job.progress.cancelled else None

    def run(
        self,
        label: str,
        work: Callable[[Snapshot | None], Any],
        done: Callable[[Any], None],
        writes: bool = False,
        progress: Progress | None = None,
        opens: bool = False,
    ) -> None:
        """Do `work` on the worker once earlier jobs are through, and hand its answer to `done` here."""
        self._enqueue(_Job(label, work, done, writes=writes, progress=progress, opens=opens))

    def open(
        self,
        label: str,
        make: Callable[[], Opened],
        path: Path | None = None,
        progress: Progress | None = None,
        is_saved: bool = True,
        hint: str = "",
    ) -> None:
        """Replace what is open, unless `make` fails or `progress` is cancelled."""

        def show(snapshot: Snapshot) -> None:
            if progress and progress.cancelled:
                return
            self.show_preview(None)
            self._jobs = deque(job for job in self._jobs if job.opens)  # The rest were for the model that is going.
            self.snapshot, self.previous, self.proposal, self.path = snapshot, None, None, path
            self._saved, self.hint = snapshot.project if is_saved else None, hint
            self._set_selection(Selection())
            for signal in (self.opened, self.changed, self.selection_changed):
                signal.emit()

        self._enqueue(
            _Job(label, lambda _: Snapshot.of(History((Step(label, make()),))), show, opens=True, edits=not is_saved)
        )

    def stop_long_jobs(self) -> None:
        """Each job keeps its best result so far."""
        for job in (self._job, *self._jobs):
            if job and job.progress:
                job.progress.cancel()

    def edit(self, label: str, change: Change, supersedes: bool = False, progress: Progress | None = None) -> None:
        """One undoable step. If it `supersedes`, it replaces a step of the same label that is still waiting."""
        self._change_history(label, partial(_edited, label, change), self._show, supersedes, progress)

    def edit_with_notes(
        self, label: str, change: Callable[[Project, list[str]], Project | Opened], progress: Progress | None = None
    ) -> None:
        """The notes are shown after the edit, since an edit clears the banner."""
        notes: list[str] = []
        self.edit(label, lambda project: change(project, notes), progress=progress)
        self._note_afterwards(label, notes)

    def propose(
        self, label: str, change: Callable[[Project, list[str]], Project | Opened], progress: Progress | None = None
    ) -> None:
        """An edit that is shown beside the plan before it, until `accept` or `drop`."""
        notes: list[str] = []

        def offer(snapshot: Snapshot | None) -> None:
            if snapshot and (before := self._before_interim or self.snapshot):
                self._show(snapshot, Proposal(before, " ".join(map(sentence, notes))))
                notes.clear()

        self._change_history(label, partial(_edited, label, lambda it: change(it, notes)), offer, progress=progress)
        self._note_afterwards(label, notes)

    def accept(self) -> None:
        self.proposal = None
        self.proposal_changed.emit()

    def drop(self) -> None:
        """Unlike Undo, it leaves no step to redo."""

        def restore(_: None) -> None:
            if proposal := self.proposal:
                self._show(proposal.before, is_edit=False)

        self.run("Drop", lambda _: None, restore)

    def color_by(self, coloring: Coloring) -> None:
        def work(snapshot: Snapshot | None) -> Snapshot | None:
            return snapshot and replace(snapshot, chart=build_chart(snapshot.result, coloring), coloring=coloring)

        def show(snapshot: Snapshot | None) -> None:
            self.show_preview(None)
            self.snapshot = snapshot
            self.changed.emit()
            self.selection_changed.emit()

        self.run("Coloring", work, show)

    def show_interim(self, result: Result, chart: Chart) -> None:
        """What the running job has found so far. It is no step of the history, and goes when the job ends."""
        if self.snapshot and self.running:
            self._before_interim = self._before_interim or self.snapshot
            self._show(replace(self.snapshot, result=result, chart=chart, neighbors=neighbors(result.project)))

    def show_preview(self, preview: Snapshot | None, is_drop: bool = True) -> None:
        if preview is not self.preview:
            self.preview, self.previews_a_drop = preview, is_drop and preview is not None
            self.preview_changed.emit()

    def edit_as_shown(self, label: str, change: Change, shown: Project | None = None) -> None:
        """An edit that names partitions or devices by their position in what is on screen, or was `shown` in a dialog.

        It stops a search or an optimizer, and applies to the plan that was shown, whatever that had found since.
        """
        shown = shown or (self.snapshot.project if self.snapshot else None)
        takes_over = bool(self.stoppable) and not any(job.edits for job in self._jobs)
        if self._job and self._job.progress:
            self._job.progress.cancel()

        def checked(project: Project) -> Project | Opened:
            if shown and takes_over and project.plan is not shown.plan:
                project = replace(project, plan=shown.plan)
            if shown is None or project.plan is not shown.plan or project.cluster.position != shown.cluster.position:
                raise InputError("the plan changed in the meantime; try again.")
            return change(project)

        self.edit(label, checked)

    def adopt(self, before: Snapshot, after: Snapshot) -> bool:
        """Apply an edit that is already simulated, unless another edit came since `before` or is running."""
        if self.snapshot is not before or self.running:
            return False
        self._show(after)
        self.state_changed.emit()
        return True

    def undo(self) -> None:
        self._change_history("Undo", lambda history: history.moved(-1), self._show)

    def redo(self) -> None:
        self._change_history("Redo", lambda history: history.moved(1), self._show)

    def mark_saved(self, project: Project, path: Path) -> None:
        self._saved, self.path = project, path
        self.state_changed.emit()

    def select(self, selection: Selection) -> None:
        self._set_selection(selection)
        self.selection_changed.emit()
        self.marks_changed.emit()

    def mark(self, ops: Flags | None) -> None:
        """Outline these ops in place of the selection, or with None the selection again."""
        self.marks = self.selection.mask(len(self.marks)) if ops is None else ops
        self.marks_changed.emit()

    def close(self) -> bool:
        self._jobs.clear()
        return self._worker.stop()

    def _note_afterwards(self, label: str, notes: list[str]) -> None:
        self.run(label, lambda _: None, lambda _: self.noted.emit(" ".join(map(sentence, notes))) if notes else None)

    def _set_selection(self, selection: Selection) -> None:
        self.selection = selection
        self.marks = selection.mask(len(self.snapshot.project.graph) if self.snapshot else 0)

    def _change_history(
        self,
        label: str,
        step: Callable[[History], History],
        show: Callable[[Snapshot | None], None],
        supersedes: bool = False,
        progress: Progress | None = None,
    ) -> None:
        def work(snapshot: Snapshot | None) -> Snapshot | None:
            history = step(snapshot.history) if snapshot else None
            is_new = snapshot and history is not snapshot.history
            return Snapshot.of(history, snapshot.coloring) if snapshot and history and is_new else None

        self._enqueue(_Job(label, work, show, supersedes, progress=progress, edits=True))

    def _show(self, snapshot: Snapshot | None, proposal: Proposal | None = None, is_edit: bool = True) -> None:
        if snapshot and self.snapshot:
            self.show_preview(None)
            shown, self.snapshot = self.snapshot.result, snapshot
            self.previous = self._before_interim.result if self._before_interim else shown
            self.previous, self.proposal = self.previous if is_edit else None, proposal
            self._set_selection(self.selection.carried_over(shown, snapshot.result))
            self.changed.emit()
            self.selection_changed.emit()

    def _enqueue(self, job: _Job) -> None:
        if job.supersedes and self._jobs and self._jobs[-1].label == job.label:
            self._jobs.pop()
        self._jobs.append(job)
        if self.running is None:
            self._start_next()

    def _start_next(self) -> None:
        if (before := self._before_interim) and self.snapshot and self.snapshot.history is before.history:
            self._show(before, is_edit=False)  # The job failed, or changed nothing.
        self._before_interim = None
        self._job = job = self._jobs.popleft() if self._jobs else None
        self.running = job.label if job else None
        self.state_changed.emit()
        if job is None:
            return
        snapshot = self.snapshot

        def done(answer: Any) -> None:
            try:
                job.done(answer)
            finally:
                self._start_next()

        def failed(message: str) -> None:
            self.failed.emit(f"{job.label} failed: {message}")
            self._start_next()

        self._worker.submit(lambda: job.work(snapshot), done, failed)
