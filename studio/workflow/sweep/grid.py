"""What a sweep asks for, and the project at each of its points."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from studio.engine.partition.options import PartitionOptions
from studio.model.project import Project
from studio.model.recipe import OverlapOptions
from studio.workflow.opening import DEFAULT_STRATEGY, is_one_rank
from studio.workflow.sizing import with_dims
from studio.workflow.sweep import clusters
from studio.workflow.sweep.axes import Axis
from studio.workflow.sweep.variables import Target

Values = tuple[Any, ...]
"""One for each axis."""


@dataclass(frozen=True, eq=False)
class Sweep:
    project: Project
    axes: tuple[Axis, ...]
    strategy: str | None = None
    """Partitions every point. With None the plan is kept, unless what is varied calls for a new one."""
    options: PartitionOptions = field(default_factory=PartitionOptions)
    overlap: OverlapOptions = field(default_factory=OverlapOptions)

    def grid(self) -> list[Values]:
        """The last axis changes fastest."""
        return list(product(*(axis.values for axis in self.axes)))

    def spell(self, values: Values) -> list[str]:
        return [axis.variable.spell(value) for axis, value in zip(self.axes, values, strict=True)]

    def label(self, values: Values) -> str:
        return ", ".join(f"{axis.name}={text}" for axis, text in zip(self.axes, self.spell(values), strict=True))

    def varies(self, target: Target, name: str | None = None) -> bool:
        return any(axis.variable.target == target and name in (None, axis.variable.field) for axis in self.axes)

    @property
    def common_strategy(self) -> str | None:
        """What partitions each point, unless the strategy itself is varied. One rank of many needs no more devices."""
        stays_whole = is_one_rank(self.project) or self.varies("settings", "data_parallel")
        is_whole = len(self.project.plan.partitions) == 1
        needs_plan = self.varies("partitioning") or (self.varies("count") and not (stays_whole and is_whole))
        return self.strategy or (DEFAULT_STRATEGY if needs_plan else None)

    @property
    def optimises(self) -> bool:
        return self.overlap != OverlapOptions() or self.varies("overlap")

    @property
    def method(self) -> str:
        """How the points come by their plans, as a sentence."""
        strategy = "its strategy" if self.varies("strategy") else self.common_strategy
        plan = f"Each point is partitioned by {strategy}" if strategy else "The plan is kept"
        return plan + (", and the overlap is optimised anew." if self.optimises else ".")

    def strategy_at(self, values: Values) -> str | None:
        chosen: str | None = self._changes(values, "strategy").get("", self.common_strategy)
        return chosen

    def options_at(self, values: Values) -> PartitionOptions:
        return replace(self.options, **self._changes(values, "partitioning"))

    def overlap_at(self, values: Values) -> OverlapOptions:
        return replace(self.overlap, **self._changes(values, "overlap"))

    def project_at(self, values: Values, notes: list[str]) -> Project:
        """With the values applied, but not yet partitioned or optimised again."""
        project = with_dims(self.project, self._changes(values, "dim"), notes)
        project = replace(project, settings=replace(project.settings, **self._changes(values, "settings")))
        for count in self._changes(values, "count").values():
            project = clusters.with_device_count(project, count)
        pairs = [(axis.variable, value) for axis, value in zip(self.axes, values, strict=True)]
        # One device's value comes after that of all, and so wins.
        for variable, value in sorted(pairs, key=lambda pair: pair[0].device is not None):
            if variable.target == "device":
                project = clusters.with_device_field(project, variable.device, variable.field, value)
        clusters.check_devices(project.cluster)
        for name, value in self._changes(values, "network").items():
            project = clusters.with_network_field(project, name, value)
        for name, value in self._changes(values, "link").items():
            project = clusters.with_link_field(project, name, value)
        return project

    def _changes(self, values: Values, target: Target) -> dict[str, Any]:
        pairs = zip(self.axes, values, strict=True)
        return {axis.variable.field: value for axis, value in pairs if axis.variable.target == target}
