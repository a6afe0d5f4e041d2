"""The Explain menu."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtGui import QAction

from studio.ui.commands.records import Command, Entry
from studio.ui.explain.panel import WhyPanel

if TYPE_CHECKING:
    from studio.ui.window import MainWindow


def entries(window: "MainWindow") -> list[Entry]:
    explaining = window.panel(WhyPanel).explaining
    asks = why(window)
    return [
        asks,
        Command("&Back to the Cause", partial(explaining.step, back=True), "[", asks.enabled),
        Command("&Forward to What It Held Up", partial(explaining.step, back=False), "]", asks.enabled),
        None,
        _switch("Dependency &Arrows", explaining.arrows, ""),
        _switch("&Critical Path", explaining.path, "C"),
        _switch("Causes of &Idle Time", explaining.waits, "I"),
    ]


def why(window: "MainWindow") -> Command:
    panel = window.panel(WhyPanel)
    show = partial(window.workspace.bring_forward, panel)
    return Command("Wh&y Does This Start Here?", show, "Y", lambda _: panel.explaining.is_about_tasks)


def _switch(title: str, action: QAction, keys: str) -> Command:
    return Command(title, action.toggle, keys, checked=lambda _: action.isChecked())
