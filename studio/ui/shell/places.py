"""A panel as a record: what it is, where it first goes, and when it is offered."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

if TYPE_CHECKING:
    from studio.ui.window import MainWindow


class Place(Enum):
    """The groups of tabs above the timeline, with their first widths."""

    LEFT = 215
    MIDDLE = 880
    RIGHT = 265


class Mode(Enum):
    """What is open. Each has a layout of its own."""

    EMPTY = "empty"
    PLAN = "plan"
    TRACE = "trace"


PLANS, TRACES, BOTH = (Mode.PLAN,), (Mode.TRACE,), (Mode.PLAN, Mode.TRACE)


@dataclass(frozen=True)
class Panel:
    key: str
    """Saved layouts know it by this."""
    title: str
    place: Place
    make: Callable[["MainWindow"], QWidget]
    modes: tuple[Mode, ...] = PLANS
    keys: str = ""
    starts_open: bool = True
    """If not, its tab appears when it is first asked for."""
    shows_ops: bool = False
    """If so, a right click offers the commands for the selection."""
