"""What a comparison needs of a result. It is small, so one can be kept for each scenario."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from studio.model.arrays import Flags, Ints
from studio.model.result import Result
from studio.model.scenario import Scenario
from studio.workflow.comparison.figures import ALL_FIGURES, Change, Figure, change_of, figures_of


@dataclass(frozen=True, eq=False)
class Outcome:
    scenario: Scenario
    model: str
    ops: tuple[str, ...]
    figures: tuple[Figure, ...]
    """Those of its own headline."""
    values: Mapping[str, float]
    """Of every figure, by name."""
    problems: tuple[str, ...]
    partition_of: Ints
    """By source op."""
    devices_of: tuple[tuple[int, ...], ...]
    """By partition, as positions in the cluster."""
    constant: Flags

    @classmethod
    def of(cls, result: Result) -> Self:
        graph = result.project.graph
        return cls(
            Scenario.of(result.project),
            graph.name,
            graph.names,
            figures_of(result),
            {figure.name: figure.value(result) for figure in ALL_FIGURES},
            tuple(problem.message for problem in result.problems),
            result.source_partition,
            tuple(partition.devices for partition in result.placement.partitions),
            graph.constant,
        )

    def text(self, figure: Figure) -> str:
        return figure.format(self.values[figure.name])

    def change(self, figure: Figure, baseline: "Outcome") -> Change:
        return change_of(baseline.values[figure.name], self.values[figure.name], figure.more_is_better)
