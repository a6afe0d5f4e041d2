"""Works out one drag's possible drops, the most urgent first."""

from collections.abc import Iterable, Sequence
from functools import partial

from PySide6.QtCore import QObject, Signal

from studio.ui.document import Snapshot
from studio.ui.drag.forecast import Forecast, Verdict, forecast
from studio.ui.drag.proposals import Proposal
from studio.ui.selection import Selection
from studio.ui.worker import Worker
from studio.workflow.comparison.figures import NOTICEABLE_CHANGE

MAX_TARGETS = 192
"""Of those in sight, the nearest so many get a badge."""
KEPT_FORECASTS, KEPT_TASKS = 48, 500_000
"""Beside the one aimed at, whole forecasts are kept within these bounds, and of the others only the verdict."""


class Forecaster(QObject):
    """One request is out at a time, so the next is always chosen by where the pointer is by then."""

    answered = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.worker = Worker(self)
        self.before: Snapshot | None = None
        self.verdicts: dict[Proposal, Verdict] = {}
        self.forecasts: dict[Proposal, Forecast] = {}
        self._selection = Selection()
        self._aimed_at: Proposal | None = None
        self._in_sight: Sequence[Proposal] = ()

    def start(self, before: Snapshot | None, selection: Selection) -> None:
        self.worker.drop_pending()
        self.before, self._selection, self.verdicts, self.forecasts = before, selection, {}, {}
        self._aimed_at, self._in_sight = None, ()

    def stop(self) -> None:
        self.start(None, Selection())

    def want(self, aimed_at: Proposal | None, in_sight: Iterable[Proposal]) -> None:
        self._aimed_at, self._in_sight = aimed_at, list(dict.fromkeys(in_sight))[:MAX_TARGETS]
        self._ask()

    def best(self) -> set[Proposal]:
        """Once all in sight are known: of the sound drops with about the shortest step, those with least memory.

        None is best if all are about the same.
        """
        if any(each not in self.verdicts for each in self._in_sight):
            return set()
        moves = {each: it for each in self._in_sight if (it := self.verdicts[each]).step_us is not None}
        steps = {each: verdict.step_us or 0.0 for each, verdict in moves.items() if verdict.is_sound}
        enough = min(steps.values(), default=0.0) * (1 + NOTICEABLE_CHANGE)
        quick = {each: moves[each].memory_bytes for each, step_us in steps.items() if step_us <= enough}
        least = min(quick.values(), default=0)
        return {each for each, size in quick.items() if size == least} if len(quick) < len(moves) else set()

    def _ask(self) -> None:
        if self.worker.busy or self.before is None:
            return
        wanted = self._aimed_at
        if wanted is None or wanted in self.forecasts:
            wanted = next((each for each in self._in_sight if each not in self.verdicts), None)
        if wanted is not None:
            keep = partial(self._keep, wanted)
            work = partial(forecast, self.before, self._selection, wanted)
            self.worker.submit(work, keep, lambda why: keep(Forecast.refused(why)))

    def _keep(self, proposal: Proposal, found: Forecast) -> None:
        self.verdicts[proposal], self.forecasts[proposal] = found.verdict, found
        tasks = len(self.before.result.timeline.tasks) if self.before else 0
        room = min(KEPT_TASKS // max(tasks, 1), KEPT_FORECASTS)
        for old in [each for each in reversed(self.forecasts) if each != self._aimed_at][room:]:
            del self.forecasts[old]
        self._ask()
        self.answered.emit()
