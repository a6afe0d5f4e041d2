"""A strategy's options, before it runs."""

from dataclasses import replace

from PySide6.QtWidgets import QWidget

from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import SPARSE_OPTIONS, STRATEGIES, Strategy
from studio.model.errors import counted
from studio.model.options import options_of
from studio.ui.dialogs.form import FormDialog
from studio.ui.forms import add_field, enable_row


class StrategyDialog(FormDialog[PartitionOptions]):
    def __init__(self, parent: QWidget, strategy: Strategy, last: PartitionOptions, pinned: int) -> None:
        pins = f" {counted(pinned, 'pinned op')} will stay put." if pinned else ""
        verb = "Optimize" if strategy is STRATEGIES["search"] else "Partition"
        super().__init__(parent, f"Partition: {strategy.title}", strategy.summary + pins, verb)
        self._last, options = last, options_of(PartitionOptions)
        self.fields = {name: add_field(self.form, options[name], getattr(last, name)) for name in strategy.options}
        if "use_sparse" in self.fields:
            self.fields["use_sparse"].edited.connect(self._enable_sparse_options)
            self._enable_sparse_options()

    def answer(self) -> PartitionOptions:
        return replace(self._last, **{name: field.read() for name, field in self.fields.items()})

    def _enable_sparse_options(self) -> None:
        for name in SPARSE_OPTIONS:
            enable_row(self.form, self.fields[name], self.fields["use_sparse"].read())
