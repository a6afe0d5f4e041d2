"""One way to run a project's model: all that the user chose, apart from the model itself."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from studio.model.cluster import Cluster
from studio.model.curve import Samples
from studio.model.errors import InputError
from studio.model.plan import Plan
from studio.model.profile import Profile
from studio.model.recipe import Recipe

if TYPE_CHECKING:
    from studio.model.project import Project, Settings

MAX_NAME_LENGTH = 80


@dataclass(frozen=True, eq=False)
class Scenario:
    """Its fields are a project's. Its name is its key there, so a renamed one is still the same to a cache."""

    cluster: Cluster
    plan: Plan
    settings: "Settings"
    profile: Profile | None
    dims: Mapping[str, int]
    curves: tuple[Samples, ...]
    recipe: Recipe

    @classmethod
    def of(cls, project: "Project") -> Self:
        return cls(**{each.name: getattr(project, each.name) for each in fields(cls)})

    def choices(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def is_shown_by(self, project: "Project") -> bool:
        """Whether switching to it would change nothing."""
        if any(value != getattr(project, name) for name, value in self.choices().items() if name != "plan"):
            return False
        ours, theirs = self.plan, project.plan
        return ours is theirs or (
            ours.partitions == theirs.partitions
            and np.array_equal(ours.pinned, theirs.pinned)
            and bool(((ours.assignment == theirs.assignment) | project.graph.constant).all())
        )


def checked_name(text: str) -> str:
    name = text.strip()
    if not name or len(name) > MAX_NAME_LENGTH or not name.isprintable():
        raise InputError(f"a scenario's name is one line of 1 to {MAX_NAME_LENGTH} characters.")
    return name
