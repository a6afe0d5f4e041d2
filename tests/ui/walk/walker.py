"""A seeded walk through the window, which keeps a diary and collects what goes wrong."""

import logging
import sys
import traceback
from collections import Counter
from random import Random

import pytest
from PySide6.QtCore import QCoreApplication, QEvent, QPointF, QRectF, QTimer
from PySide6.QtWidgets import QApplication, QMenu, QToolTip

from studio.engine.optimize.job import PartitionOptions
from studio.ui.core.selection import Selection
from studio.ui.shell.menus import Command
from studio.ui.widgets.controls import Popover
from studio.ui.widgets.when_shown import in_sight
from studio.workflow.open.request import Opened
from tests.ui import driver
from tests.ui.walk import checks
from tests.ui.walk.hands import Hands
from tests.ui.walk.markup import misshown

STEPS_ELSEWHERE = 3
"""In another model that it has happened to open, before it returns to its own."""


def _mouse_handlers():
    modules = [module for name, module in sys.modules.items() if name.startswith("studio.ui.")]
    kinds = {kind for module in modules for kind in vars(module).values() if isinstance(kind, type)}
    own = (kind for kind in kinds if kind.__module__.startswith("studio.ui."))
    return [(kind, name) for kind in own for name in vars(kind) if name.startswith("mouse") and name.endswith("Event")]


class Walker(logging.Handler):
    def __init__(self, window, witness, folder, seed, left_out):
        super().__init__(logging.ERROR)
        self.window, self.witness, self.folder = window, witness, folder
        self.random = Random(seed)
        self.hands = Hands(self.random, folder)
        self.diary, self.faults, self.runs = [], {}, Counter()
        titles = window.menus.actions_by_title
        self.entries = {title: (action.data(), action) for title, action in titles.items() if title not in left_out}
        self._start = self._home = None
        self._steps_away = 0
        window.optimizer.options = PartitionOptions(budget=0.05, rounds=20)
        window.show_sweep()
        window.sweep.form.dask.setEnabled(False)  # Random text must never be taken for an address.
        window.sweep.reject()
        window.document.opened.connect(self._note_the_start)
        self._rescue = QTimer(window, interval=20)  # Some menus have an event loop of their own.
        self._rescue.timeout.connect(self._leave_a_blocking_menu)

    def __enter__(self):
        self._hook, sys.excepthook = sys.excepthook, lambda kind, error, trace: self._fault(error)
        logging.getLogger("studio").addHandler(self)
        self._rescue.start()
        self._patches = pytest.MonkeyPatch()
        for kind, name in _mouse_handlers():
            self._patches.setattr(kind, name, self._caught(vars(kind)[name]))
        return self

    def __exit__(self, *_):
        self._patches.undo()
        self._rescue.stop()
        logging.getLogger("studio").removeHandler(self)
        sys.excepthook = self._hook

    def emit(self, record):
        """Whatever is shown as a fault in Partition Studio is logged first."""
        self._fault(record.exc_info[1])

    @property
    def not_run(self):
        return sorted(set(self.entries) - set(self.runs))

    def begin(self, project):
        self._home, self._steps_away = project, 0
        self.diary.append(f"begin {project.graph.name}")
        self.window.document.open("Opening", lambda: Opened(project))
        driver.settle(self.window)

    def step(self):
        self._check(self._step)

    def run_the_rest(self, project, situation):
        """The commands that have not run yet and apply there, each from the start."""
        while self.not_run:
            self.begin(project)
            self.diary.append(situation.__name__)
            situation(self.window)
            if not self._offered(only_new=True):
                driver.settle(self.window)
                return
            self._check(self._command)
            self._check(self._finish_the_step)

    def _step(self):
        """One action, or a burst of them with no wait for the workers."""
        for _ in range(self.random.choice((1, 1, 1, 2, 5))):
            self._act()
            self._answer()
        self._finish_the_step()

    def _finish_the_step(self):
        for _ in range(4):  # A job may end in a question.
            driver.settle(self.window)
            if not self._answer():
                break
        self.diary.append("settled")
        QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        self._check(checks.nothing_is_stale, self.window)
        self._steps_away += self._start.project is not self._home
        if self._steps_away > STEPS_ELSEWHERE:
            self.begin(self._home)

    def check_deeply(self):
        self.diary.append("deep check")
        self._check(checks.agrees_with_a_fresh_window, self.window, self.witness, self.folder)
        self._check(self._names_stay_text)
        self._check(checks.undoes_to_the_start, self.window, self._start)

    def _act(self):
        if self._offered(only_new=True) and self.random.random() < 0.7:
            self._command()
            return
        hands = self.hands
        on_a_view = {hands.click: 4, hands.keys: 2, hands.wheel: 1, hands.hover: 2, hands.right_click: 2}
        on_a_view |= {hands.use_a_field: 4, self._drag: 4}
        weights = {self._command: 8, self._select: 5, self._show_a_panel: 3, self._open_a_part: 3} | on_a_view
        (act,) = self.random.choices(list(weights), list(weights.values()))
        views = [self._view()] if act in on_a_view else []
        self.diary.append(f"{act.__name__} {' '.join(type(view).__name__ for view in views)}")
        at = len(self.diary) - 1
        did = act(*views)
        self.diary[at] += f" {did or ''}"
        if act == hands.hover:
            self._check(self._names_stay_text)
            QToolTip.hideText()

    def _offered(self, only_new=False):
        usable = (name for name, (_, action) in self.entries.items() if action.isEnabled())
        return [name for name in usable if not (only_new and self.runs[name])]

    def _command(self):
        """One that has not run yet, if there is any. Opening a file ends the history, so that is rare."""
        offered = self._offered(only_new=True) or self._offered()
        (name,) = self.random.choices(
            offered, [0.3 if each.startswith(("Open", "New from")) else 1 for each in offered]
        )
        entry, action = self.entries[name]
        if not isinstance(entry, Command):
            action = self.hands.entry_of(
                next(it for it in self.window.findChildren(QMenu) if it.menuAction() is action)
            )
        self.runs[name] += 1
        if action:
            self.diary.append(name if isinstance(entry, Command) else f"{name} › {action.text()}")
            action.trigger()

    def _select(self):
        """What a click would select, since a random one seldom hits anything small."""
        result = self.window.document.result
        kinds = [
            (Selection.of_task, len(result.timeline.tasks)),
            (Selection.of_device, len(result.project.ranks or result.devices)),
        ]
        kinds += [(Selection.of_partition, len(result.members))] * (not self.window.document.is_trace)
        make, count = self.random.choice(kinds)
        position = self.random.choice((count - 1, self.random.randrange(count)))
        self.window.document.select(make(result, position))
        return make.__name__, position

    def _show_a_panel(self):
        panel = self.random.choice(
            [each for each in self.window.workspace.panels if self.window.workspace.mode in each.modes]
        )
        self.window.show_panel(self.window.workspace.panels[panel])
        QApplication.processEvents()
        return panel.title

    def _open_a_part(self):
        chip = self.random.choice([each.chip for each in self.window.setup.phrases.values() if each.chip.isVisible()])
        chip.click()
        QApplication.processEvents()
        return chip.accessibleName(), Popover.current and self.hands.use_a_field(Popover.current)

    def _view(self):
        window = self.window
        if Popover.current and self.random.random() < 0.8:
            return Popover.current
        views = (
            window.timeline,
            window.timeline,
            window.setup,
            window.headline,
            window.status,
            *window.workspace.panels.values(),
        )
        return self.random.choice([each for each in views if in_sight(each)])

    def _drag(self, view):
        window, start = self.window, self.hands.point_in(view)
        if view is window.dag and view.diagram and (places := list(view.diagram.walk())):
            local = view.point_of(QPointF(QRectF(*self.random.choice(places).head).center()))
            start = view.canvas.mapTo(window, local) if view.canvas.rect().contains(local) else start
        end = self.hands.point_in(self.random.choice((view, window.timeline.viewport(), self._view())))

        def meanwhile():
            did = self.random.choice(("nothing", "a wait", "a wait", "a wait", "Undo", "Select Nothing"))
            if did == "a wait":
                driver.settle(window)
            elif did != "nothing":
                window.run_command(did)
            return did

        return self.hands.drag(view, start, end, meanwhile)

    def _answer(self):
        """Whether anything was asked."""
        for asked in range(20):
            if not (QApplication.activePopupWidget() or driver.dialogs(self.window)):
                self.window.activateWindow()
            QApplication.processEvents()
            popup, dialogs = QApplication.activePopupWidget(), driver.dialogs(self.window)
            if not (popup or dialogs):
                return asked > 0
            self._check(self._names_stay_text)
            if popup:
                self.diary.append(f"  popup {self.hands.answer_popup(popup)}")
            else:
                dialog = QApplication.activeModalWidget() or dialogs[-1]
                self.diary.append(f"  dialog {self.hands.answer_dialog(dialog, lambda: driver.settle(self.window))}")
        raise AssertionError(f"the questions never end: {self.diary[-20:]}")

    def _leave_a_blocking_menu(self):
        if self.window.thread().loopLevel() and (popup := QApplication.activePopupWidget()):
            self.diary.append(f"  blocking popup {self.hands.answer_popup(popup)}")

    def _names_stay_text(self):
        assert not (found := misshown(self.window)), f"taken for markup: {found[0]}"

    def _note_the_start(self):
        self._start = self.window.document.result

    def _check(self, check, *arguments):
        try:
            check(*arguments)
        except Exception as error:
            self._fault(error)

    def _caught(self, handler):
        """Under QTest and Python 3.11, PySide crashes on an IndexError that leaves a handler."""
        return lambda widget, event: self._check(handler, widget, event)

    def _fault(self, error):
        """One of each kind, with the steps that led to it."""
        place = traceback.extract_tb(error.__traceback__)[-1:]
        story = "\n".join([*self.diary[-12:], "".join(traceback.format_exception(error, limit=-6))[-1800:]])
        self.faults.setdefault((str(place), str(error)[:20]), f"After {len(self.diary)} lines of the diary:\n{story}")
