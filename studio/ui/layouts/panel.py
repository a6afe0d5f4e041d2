"""The panel: what is asked at the top, the table beside a plot, and one line that explains."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QResizeEvent
from PySide6.QtWidgets import (
    QComboBox,
    QFormLayout,
    QHBoxLayout,
    QLineEdit,
    QSizePolicy,
    QSpinBox,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from studio.model.errors import InputError
from studio.model.options import options_of
from studio.ui.jobs.layouts import LayoutFinder
from studio.ui.layouts.table import LayoutTable, legend_of
from studio.ui.widgets import theme
from studio.ui.widgets.controls import Button, Popover, Segments, remark
from studio.ui.widgets.forms import Field, add_field
from studio.ui.widgets.text import sentence, set_color, tooltip
from studio.ui.widgets.theme import GAP, TIGHT
from studio.ui.widgets.when_shown import WhenShown
from studio.workflow.layouts import report
from studio.workflow.layouts.answer import Row
from studio.workflow.layouts.options import LayoutOptions, parse_held

if TYPE_CHECKING:
    from studio.ui.layouts.plot import LayoutPlot

NO_PLOT, MEMORY, SCALING = "table", "memory", "scaling"
_ONLY_SHOWN = ("tokens", "price")
_BEFORE_A_SEARCH = "Search, or Optimize, ranks every layout of this job on these GPUs."
_OPTIONS_WIDTH, _FIELD_WIDTH = 320, 150
_WIDE_FROM = 1050
"""Pixels for all columns beside a plot, and for the explanation in two lines."""


class LayoutsPanel(QWidget):
    def __init__(self, window: QWidget, finder: LayoutFinder) -> None:
        super().__init__()
        self.finder, self.table, self.status = finder, LayoutTable(), remark()
        self.plot: LayoutPlot | None = None
        self._legend = remark(wrap=False)
        self._legend.setTextFormat(Qt.TextFormat.RichText)
        self.fields: dict[str, Field] = {}
        self.hold = QLineEdit(placeholderText="Hold: TP 8, ZeRO 1")
        self.why_not = QLineEdit(placeholderText="Why not TP 8?")
        self.search, self.more = Button("Search"), Button("More", "link", arrow=True)
        self.plots = Segments({NO_PLOT: "Table", MEMORY: "Memory", SCALING: "Scaling"}, is_small=True)
        self._chosen_plot = self._error = ""
        self._pointed: Row | None = None
        self._shown: tuple[object, ...] = ()
        self._arrange(window)
        self.search.clicked.connect(lambda: finder.stop() if finder.progress else self._start())
        self.hold.editingFinished.connect(self._read_held)
        self.why_not.returnPressed.connect(self._ask)
        self.plots.chosen.connect(self._choose_plot)
        self.table.pointed.connect(self._point_at)
        self.table.chosen.connect(finder.choose)
        finder.started.connect(lambda: self._choose_plot("" if self._chosen_plot == SCALING else self._chosen_plot))
        WhenShown(self, self._refresh, finder.changed, theme.applied.changed)
        self._refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._point_at(None)

    def resizeEvent(self, event: QResizeEvent) -> None:
        lines = 2 if self.width() >= _WIDE_FROM else 3  # Fixed, or the table would move under the pointer.
        self.status.setFixedHeight(lines * self.status.fontMetrics().lineSpacing() + 2)
        self._refresh()

    @property
    def _plotted(self) -> str:
        return self._chosen_plot or (MEMORY if self.width() >= _WIDE_FROM else NO_PLOT)

    def _arrange(self, window: QWidget) -> None:
        bar, others = QHBoxLayout(), QWidget()
        more = QFormLayout(others)
        more.setContentsMargins(0, 0, 0, 0)
        for name, option in options_of(LayoutOptions).items():
            field = self.fields[name] = add_field(more, option, getattr(self.finder.options, name))
            field.edited.connect(partial(self._read_option, name))
        batch, framework = (self.fields[name].widget for name in ("global_batch", "framework"))
        assert isinstance(batch, QSpinBox) and isinstance(framework, QComboBox)
        batch.setSpecialValueText("auto")
        batch.setFixedWidth(_FIELD_WIDTH // 2)
        framework.setItemText(0, "Any framework")
        framework.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        limit = self.fields["token_limit"].widget
        limit.setFixedWidth(_FIELD_WIDTH // 2)
        batch_title, limit_title, framework_title = (more.labelForField(each) for each in (batch, limit, framework))
        for field_in_bar in (batch, limit, framework):
            more.takeRow(field_in_bar)
        self._for_training, self._for_serving = (batch_title, batch, framework), (limit_title, limit)
        framework_title.deleteLater()
        self.hold.setToolTip(tooltip("The parts of a layout that the search must keep, as in TP 8, recompute none."))
        self.why_not.setToolTip(
            tooltip("Name parts of a layout, and Enter tells what becomes of the best that has them.")
        )
        for line, name in ((self.hold, "Hold"), (self.why_not, "Why not")):
            line.setAccessibleName(name)
            line.setMaximumWidth(_FIELD_WIDTH)
        self.popover = Popover(window, self.more, others, _OPTIONS_WIDTH)
        for control in (*self._for_training, *self._for_serving, self.hold, self.more, self.search):
            bar.addWidget(control)
        bar.addStretch(1)
        bar.addWidget(self.plots)
        self._split = QSplitter(childrenCollapsible=False)
        self._split.addWidget(self.table)
        self.status.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.status.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        foot, column = QHBoxLayout(), QVBoxLayout(self)
        self.why_not.setFixedWidth(_FIELD_WIDTH - 30)
        foot.addWidget(self.why_not)
        foot.addWidget(self.status, 1)
        foot.addWidget(self._legend)
        for row in (bar, foot):
            row.setContentsMargins(GAP, TIGHT, GAP, TIGHT)
            row.setSpacing(GAP)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addLayout(bar)
        column.addWidget(self._split, 1)
        column.addLayout(foot)

    def _start(self) -> None:
        self._error = ""
        self.finder.start()

    def _read_option(self, name: str, *_: Any) -> None:
        finder = self.finder
        try:
            value = self.fields[name].read()
        except InputError as error:
            self.popover.show_error(str(error))
            return
        self.popover.show_error("")
        if value != getattr(finder.options, name):
            finder.options = replace(finder.options, **{name: value})
            self._refresh() if name in _ONLY_SHOWN else self._start()

    def _read_held(self) -> None:
        try:
            held = parse_held(self.hold.text()) if self.hold.text().strip() else {}
        except InputError as error:
            self._fail(f"Hold: {error}")
            return
        self._fail("")
        if held != self.finder.held:
            self.finder.held = held
            self._start()

    def _ask(self) -> None:
        try:
            self.finder.ask_why_not(parse_held(self.why_not.text().lower().strip().removeprefix("why not")))
            self._fail("")
        except InputError as error:
            self._fail(str(error))

    def _fail(self, message: str) -> None:
        self._error = message
        self._explain()

    def _choose_plot(self, key: str) -> None:
        self._chosen_plot, self._error = key, ""
        if key == SCALING and self.finder.answer and not self.finder.answer.scaling:
            self.finder.find_scaling()
        self._refresh()

    def _point_at(self, row: Row | None) -> None:
        self._pointed = row
        self.finder.preview(row)
        self._explain()
        if self.plot:
            self.plot.ring(row)

    def _refresh(self) -> None:
        finder, answer, rows = self.finder, self.finder.answer, self.finder.rows
        self.search.setText("Stop" if finder.progress else "Search")
        for control in (*self._for_training, *self._for_serving):
            control.setVisible((control in self._for_serving) == finder.serves)
        self.plots.show_choice(self._plotted)
        self.plots.setEnabled(bool(answer) and not finder.progress)
        self.why_not.setReadOnly(not answer or bool(finder.progress))
        if not finder.held and not (self.hold.hasFocus() or self._error):
            self.hold.clear()
        self.fields["global_batch"].show(finder.options.global_batch)
        self._explain()
        chosen, when_empty = [finder.is_chosen(row) for row in rows], self._why_empty()
        shown = answer, finder.asked, chosen, finder.options, self._plotted, when_empty, theme.now()
        if shown == self._shown:
            return
        self._shown = shown
        self.table.show_rows(rows, len(answer.rows) if answer else 0, finder.options, finder.is_chosen, when_empty)
        self._legend.setText(legend_of(rows))
        if self.plot:
            self.plot.setVisible(bool(answer) and self._plotted != NO_PLOT)
        if answer and self._plotted == SCALING:
            self._made_plot().show_scaling(answer, finder.options)
        elif answer and self._plotted == MEMORY:
            self._made_plot().show_memory(answer, rows, finder.options)

    def _made_plot(self) -> "LayoutPlot":
        if self.plot is None:
            from studio.ui.layouts.plot import LayoutPlot  # It loads pyqtgraph, which would slow the start.

            self.plot = LayoutPlot()
            self.plot.setMinimumWidth(200)
            self.plot.pointed.connect(self._point_at)
            self.plot.chosen.connect(self.finder.choose)
            self._split.addWidget(self.plot)
            self._split.setSizes([3 * self.width() // 4, self.width() // 4])
        return self.plot

    def _why_empty(self) -> str:
        finder = self.finder
        if finder.progress:
            return "Searching…"
        if finder.answer and finder.answer.no_fit:
            return "\n\n".join(report.no_fit_lines(finder.answer))
        return sentence(finder.message) or _BEFORE_A_SEARCH

    def _explain(self) -> None:
        finder, answer, row = self.finder, self.finder.answer, self._pointed
        if self._error:
            text = sentence(self._error)
        elif row:
            text = f"{row.title}: {row.why_not or 'It is the fastest that fits.'} Click to use it."
        elif finder.progress:
            text = "Stopping…" if finder.progress.cancelled else f"{finder.progress.status}…"
        elif answer and answer.why_not:
            text = f"Why not {answer.why_not[0]}"
        else:
            text = f"{answer.heading}. {report.tally(answer)} {sentence(finder.message)}" if answer else ""
        is_plain = not (row or self._error or (answer and answer.why_not))
        set_color(self.status, theme.now().bad if self._error else theme.now().muted if is_plain else theme.now().ink)
        self.status.setText(text)
        self.status.setToolTip(tooltip(text))
