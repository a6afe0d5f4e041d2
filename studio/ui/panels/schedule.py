"""The training step, its launch order, the optimiser, and what that found."""

from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import (
    QFormLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from studio.model.options import Choice, options_of
from studio.model.project import Settings
from studio.model.recipe import OverlapOptions
from studio.model.result import Result
from studio.ui import theme
from studio.ui.document import Document
from studio.ui.forms import add_field, enable_row
from studio.ui.optimising import Optimising, has_recipe
from studio.ui.panels.ablation import AblationTable
from studio.ui.panels.recipe import RecipeList
from studio.ui.panels.setting_fields import add_settings, show_settings
from studio.ui.panels.when_shown import WhenShown
from studio.ui.text import plain_label, sentence, tooltip

POLL_MS = 100
WIDEST_FORM, NARROWEST_FIELD = 250, 88
_TRAINING = ("train", "pipeline", "recompute", "data_parallel", "optimizer", "sharded_optimizer")
_ORDERING = ("order", "bucket", "bucket_rule", "slowdown", "delay_all_to_alls")


class SchedulePanel(QScrollArea):
    def __init__(self, document: Document, optimising: Optimising) -> None:
        super().__init__()
        self._document, self._optimising = document, optimising
        self._step_form, self._order_form, self._options_form = _form(), _form(), _form()
        self.fields = add_settings(self._step_form, document, _TRAINING)
        self.fields |= add_settings(self._order_form, document, _ORDERING)
        self.options = {
            name: add_field(self._options_form, option, self._option(name))
            for name, option in options_of(OverlapOptions).items()
        }
        for name, field in self.options.items():
            field.edited.connect(lambda *_, name=name: self._change_option(name))
        self.optimise = _button("Find Overlap", "Chunk and fuse for the launch order at the left.", optimising.optimise)
        self.cancel = _button("Cancel", "Stop, and keep the best so far.", optimising.cancel)
        self.compare = _button("Compare", "Switch the optimisations on one by one.", optimising.compare)
        self.clear = _button("Clear", "Drop all chunks, fusions and moves.", optimising.clear)
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedHeight(8)
        self.chosen_order, self._status = _remark(), _remark()
        self.ablation, self.recipe = AblationTable(document, optimising), RecipeList(document)
        self._poll = QTimer(self, interval=POLL_MS)
        self._poll.timeout.connect(self._show_progress)
        self._arrange()
        self.setAccessibleName("Schedule")
        WhenShown(self, self._refresh, document.changed, document.failed, optimising.changed).request()

    def _arrange(self) -> None:
        buttons = QHBoxLayout()
        buttons.setSpacing(6)
        buttons.addWidget(self.optimise)
        buttons.addWidget(self.cancel)
        for row in (buttons, self.bar, self._status):
            self._options_form.addRow(row)
        self._order_form.addRow(self.chosen_order)
        for field in (*self.fields.values(), *self.options.values()):
            field.widget.setMinimumWidth(NARROWEST_FIELD)
        self._options_form.setRowWrapPolicy(QFormLayout.RowWrapPolicy.WrapLongRows)
        self.options["overlap"].widget.setMinimumWidth(160)  # Its choices are long, so it may take a line of its own.
        page = QWidget()
        page.setFont(theme.font(11))
        columns = QHBoxLayout(page)
        columns.setContentsMargins(10, 4, 8, 4)
        columns.setSpacing(12)
        for title, form in (("Step", self._step_form), ("Order", self._order_form), ("Overlap", self._options_form)):
            holder = QWidget()
            holder.setMaximumWidth(WIDEST_FORM)
            holder.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
            column = QVBoxLayout(holder)
            column.setContentsMargins(0, 4, 0, 0)
            column.addWidget(_heading(title))
            column.addLayout(form)
            column.addStretch()
            columns.addWidget(holder, 3)
            holder.setMinimumWidth(column.minimumSize().width())
        answers = QVBoxLayout()
        answers.setSpacing(3)
        for title, button, view in (("Ablation", self.compare, self.ablation), ("Recipe", self.clear, self.recipe)):
            top = QHBoxLayout()
            top.addWidget(_heading(title), 1)
            top.addWidget(button)
            answers.addLayout(top)
            answers.addWidget(view)
        columns.addLayout(answers, 5)
        self.setWidget(page)
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setFocusProxy(self.fields["train"].widget)

    def _option(self, name: str) -> object:
        return getattr(self._optimising.options, "fuses" if name == "fusion" else name)

    def _change_option(self, name: str) -> None:
        self._optimising.options = replace(self._optimising.options, **{name: self.options[name].read()})
        self._refresh()

    def _refresh(self) -> None:
        result, busy = self._document.result, self._optimising.progress is not None
        self.setEnabled(result is not None)
        self.optimise.setEnabled(not busy)
        self.compare.setEnabled(not busy)
        self.cancel.setEnabled(busy)
        self.cancel.setVisible(busy)
        self.clear.setEnabled(not busy and has_recipe(self._document))
        self._show_progress()
        self._show_options()
        if result:
            self._show_step(result)
            self.ablation.refresh()
            self.recipe.refresh()

    def _show_step(self, result: Result) -> None:
        settings = result.project.settings
        show_settings(self.fields, self._document)
        if settings.data_parallel > 1:
            self.fields["train"].show(True)
        for name, matters in (
            ("pipeline", result.is_training or bool(settings.pipeline)),
            ("recompute", result.is_training or bool(settings.recompute)),
            ("optimizer", settings.trains),
            ("sharded_optimizer", settings.data_parallel > 1),
        ):
            enable_row(self._step_form, self.fields[name], matters)
        enable_row(self._order_form, self.fields["bucket_rule"], bool(settings.bucket))
        orders = options_of(Settings)["order"]
        assert isinstance(orders, Choice)
        self.chosen_order.setText(f"Best order: {orders.titles.get(result.order_name, result.order_name)}")
        self.chosen_order.setVisible(settings.order == "best")

    def _show_options(self) -> None:
        options = self._optimising.options
        for name, field in self.options.items():
            field.show(self._option(name))
        enable_row(self._options_form, self.options["chunking"], options.overlap != "none")
        enable_row(self._options_form, self.options["max_chunks"], options.overlap != "none" and options.chunking)
        self._options_form.setRowVisible(self.options["range_groups"].widget, options.overlap == "range")
        self._options_form.setRowVisible(self.options["iterations"].widget, options.overlap == "heuristic")

    def _show_progress(self) -> None:
        progress, result = self._optimising.progress, self._document.result
        self._poll.start() if progress else self._poll.stop()
        self.bar.setVisible(progress is not None)
        if progress:
            self.bar.setValue(round(progress.share * 100))
            self._status.setText("Stopping…" if progress.cancelled else sentence(progress.status))
        elif result and not result.graph.is_collective.any():
            self._status.setText("There are no collectives to overlap. Raise Data parallel to get some.")
        else:
            self._status.clear()


def _form() -> QFormLayout:
    form = QFormLayout()
    form.setVerticalSpacing(4)
    form.setHorizontalSpacing(6)
    form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    return form


def _heading(title: str) -> QLabel:
    label = plain_label(title)
    label.setFont(theme.font(12, bold=True))
    return label


def _remark() -> QLabel:
    label = plain_label(color=theme.now().muted, wrap=True)
    label.setAlignment(Qt.AlignmentFlag.AlignTop)
    label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    return label


def _button(title: str, meaning: str, run: Callable[[], None]) -> QPushButton:
    button = QPushButton(title)
    button.setToolTip(tooltip(meaning))
    button.clicked.connect(lambda: run())
    return button
