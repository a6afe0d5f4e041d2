"""One state of the document, ready to be drawn."""

from dataclasses import dataclass

from studio.engine.edit.boundaries import neighbours
from studio.engine.evaluate import evaluate
from studio.model.project import Project
from studio.model.result import Problem, Result
from studio.ui.history import History, Step
from studio.ui.timeline.chart import Chart, build_chart
from studio.ui.timeline.colors import Coloring
from studio.workflow.opening import Opened
from studio.workflow.report import problems_of


@dataclass(frozen=True, eq=False)
class Snapshot:
    """All that the views draw. It is made on the worker and swapped in whole, so they always agree."""

    history: History
    result: Result
    chart: Chart
    coloring: Coloring | None = None
    """As the user chose it; None leaves it to the kind of step."""
    neighbours: tuple[tuple[int, int], ...] = ()
    """Each pipeline stage with the next."""

    @classmethod
    def of(cls, history: History, coloring: Coloring | None = None) -> "Snapshot":
        result = evaluate(history.state.project)
        chart = build_chart(result, coloring)
        return cls(history, result, chart, coloring, () if chart.trace else neighbours(result.project))

    def followed_by(self, label: str, project: Project) -> "Snapshot":
        """What an edit would lead to."""
        return Snapshot.of(self.history.pushed(Step(label, Opened(project, self.history.state.notes))), self.coloring)

    @property
    def project(self) -> Project:
        return self.result.project

    @property
    def problems(self) -> list[Problem]:
        return problems_of(self.result, self.history.state.failure)
