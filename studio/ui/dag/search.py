"""The search in the graph: it counts and marks hits as one types, and goes from one to the next."""

from collections.abc import Callable

from PySide6.QtCore import QObject, QTimer, Signal

from studio.engine.layout.finding import Hits, find
from studio.model.errors import counted
from studio.model.graph import Graph
from studio.ui.dag.bar import Bar
from studio.ui.dag.errands import Errands

TYPING_MS = 150


class Search(QObject):
    changed = Signal()
    """`hits` is different."""
    arrived = Signal(object)
    """At the hit with these ops."""

    def __init__(self, bar: Bar, failed: Callable[[str], None], parent: QObject) -> None:
        super().__init__(parent)
        self.hits: Hits | None = None
        self.errands = Errands(self, failed)
        self._bar = bar
        self._graph: Graph | None = None
        self._at: int | None = None
        self._steps_wanted = 0
        self._typing = QTimer(self, singleShot=True, interval=TYPING_MS)
        self._typing.timeout.connect(self._look)
        bar.field.textChanged.connect(self._start_over)
        bar.field.stepped.connect(self.step)

    @property
    def busy(self) -> bool:
        return self._typing.isActive() or self.errands.busy

    def look_in(self, graph: Graph | None) -> None:
        if graph is not self._graph:
            self._graph = graph
            self._start_over()

    def step(self, by: int) -> None:
        if self.busy:
            self._steps_wanted += by
            if self._typing.isActive():
                self._look()
        elif self.hits and len(self.hits.each):
            start = self._at if self._at is not None else -1 if by > 0 else 0
            self._at = (start + by) % len(self.hits.each)
            self._bar.count.setText(f"{self._at + 1:,} of {len(self.hits.each):,}")
            self.arrived.emit(self.hits.each[self._at])

    def _start_over(self) -> None:
        self.errands.cancel()
        self._steps_wanted = 0
        self._show(None)
        self._typing.start() if self._graph is not None and self._bar.field.text().strip() else self._typing.stop()

    def _look(self) -> None:
        self._typing.stop()
        graph, query = self._graph, self._bar.field.text()
        if graph is not None:
            self.errands.run(lambda pause: find(graph, query, pause), self._show)

    def _show(self, hits: Hits | None) -> None:
        self.hits, self._at, steps, self._steps_wanted = hits, None, self._steps_wanted, 0
        self._bar.count.setText("" if hits is None else counted(len(hits.each), "hit") if len(hits.each) else "No hits")
        self.changed.emit()
        if steps:
            self.step(steps)
