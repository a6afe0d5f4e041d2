"""The headline figures, with their changes in colour."""

from dataclasses import dataclass

from PySide6.QtGui import QColor

from studio.ui import theme
from studio.workflow.comparison.figures import Change, change_of


@dataclass(frozen=True)
class Reading:
    """What a tile of the headline says."""

    title: str
    meaning: str
    value: str
    remark: tuple[str, QColor] | None = None


def colored(change: Change) -> tuple[str, QColor]:
    colors = theme.now()
    return change.text, {True: colors.good, False: colors.bad, None: colors.muted}[change.is_better]


def change_between(old: float, new: float, more_is_better: bool = False) -> tuple[str, QColor]:
    return colored(change_of(old, new, more_is_better))
