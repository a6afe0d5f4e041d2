"""The sweep of DDP's bucket size: its job, and the dialog that shows it."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QProgressBar, QVBoxLayout, QWidget

from studio.engine.progress import Progress
from studio.engine.trace.bucket_sweep import MB, BucketSweep, sweep_buckets
from studio.model.errors import Cancelled
from studio.ui import theme
from studio.ui.dialogs.asking import ask
from studio.ui.document import Document, Snapshot
from studio.ui.fields import ok_cancel
from studio.ui.text import plain_label, sentence
from studio.ui.trace import edits
from studio.ui.worker import explain
from studio.workflow.trace_report import bucket_advice

if TYPE_CHECKING:
    from studio.ui.trace.bucket_plot import BucketPlot

REFRESH_MS = 100


class BucketDialog(QDialog):
    def __init__(self, parent: QWidget, progress: Progress, scope: str) -> None:
        from studio.ui.trace import bucket_plot

        super().__init__(parent)
        self.setWindowTitle("Sweep DDP's Bucket Size")
        self.resize(620, 400)
        self.sweep: BucketSweep | None = None
        self.plot: BucketPlot = bucket_plot.BucketPlot()
        self.advice = plain_label("Replaying…", wrap=True)
        self.advice.setFont(theme.font(13, bold=True))
        self._bar = QProgressBar(textVisible=False)
        buttons = ok_cancel(self, "Use It")
        self._use = buttons.button(QDialogButtonBox.StandardButton.Ok)
        self._use.setEnabled(False)
        basis = "Each point is a replay with the other what-ifs in force." + f" Drawn from {scope}." * bool(scope)
        column = QVBoxLayout(self)
        column.addWidget(self.plot, 1)
        for widget in (self._bar, self.advice, plain_label(basis, theme.now().muted, wrap=True), buttons):
            column.addWidget(widget)
        self._timer = QTimer(self, interval=REFRESH_MS)
        self._timer.timeout.connect(lambda: self._bar.setValue(round(100 * progress.share)))
        self._timer.start()

    def show_outcome(self, outcome: BucketSweep | str) -> None:
        """The sweep, or why there is none."""
        self._timer.stop()
        self._bar.hide()
        if isinstance(outcome, str):
            self.advice.setText(sentence(outcome))
            return
        self.sweep = outcome
        self.plot.show_sweep(outcome)
        self.advice.setText(bucket_advice(outcome))
        self._use.setText(f"Use {outcome.best.cap_mb} MiB")
        self._use.setEnabled(True)


class BucketSweeping:
    def __init__(self, document: Document, parent: QWidget) -> None:
        self._document, self._parent = document, parent
        self._progress = Progress()

    def show(self) -> None:
        document, trace = self._document, self._document.trace
        if trace is None or trace.diagnosis is None:
            return
        self._progress = progress = Progress()
        dialog = BucketDialog(self._parent, progress, trace.diagnosis.scope)

        def use() -> None:
            if dialog.sweep:
                edits.change_bucket(document, dialog.sweep.best.cap_mb * MB)

        def done(outcome: BucketSweep | str) -> None:
            if not progress.cancelled:
                dialog.show_outcome(outcome)

        dialog.finished.connect(self.cancel)
        ask(dialog, use)
        document.run("Sweeping the bucket size", partial(_sweep, progress), done)

    def cancel(self) -> None:
        self._progress.cancelled = True


def _sweep(progress: Progress, snapshot: Snapshot | None) -> BucketSweep | str:
    try:
        return sweep_buckets(snapshot.project, progress) if snapshot else "nothing is open."
    except Cancelled as error:
        return str(error)
    except Exception as error:  # The dialog would wait for ever.
        return explain(error)
