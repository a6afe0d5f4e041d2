"""The undo stack. Projects are immutable, so a step is just the project that it led to."""

from dataclasses import dataclass

from studio.workflow.opening import Opened

MAX_STEPS = 500


@dataclass(frozen=True)
class Step:
    label: str
    state: Opened


@dataclass(frozen=True)
class History:
    steps: tuple[Step, ...]
    position: int = 0

    @property
    def state(self) -> Opened:
        return self.steps[self.position].state

    @property
    def undo_label(self) -> str | None:
        return self.steps[self.position].label if self.position else None

    @property
    def redo_label(self) -> str | None:
        return self.steps[self.position + 1].label if self.position + 1 < len(self.steps) else None

    def pushed(self, step: Step) -> "History":
        steps = (*self.steps[: self.position + 1], step)[-MAX_STEPS:]
        return History(steps, len(steps) - 1)

    def moved(self, by: int) -> "History":
        position = self.position + by
        return History(self.steps, position) if 0 <= position < len(self.steps) else self
