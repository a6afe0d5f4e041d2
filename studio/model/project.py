"""All that the user has put in. An edit makes a new `Project`, and undo keeps the old one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from studio.model.cluster import Cluster
from studio.model.graph import Graph
from studio.model.options import Choice, Count, described
from studio.model.plan import Plan
from studio.model.profile import Profile
from studio.model.source import Source

Times = Literal["scaled", "measured", "estimated"]

PRECISIONS = ("float32", "float16", "bfloat16", "float8")
MAX_MICROBATCHES = 4096
MAX_CONTEXTS = 1024


@dataclass(frozen=True)
class Settings:
    precision: str = described(
        "",
        Choice(
            "Precision",
            "Replaces every floating-point type in the graph.",
            {"": "As in the model", **{name: name for name in PRECISIONS}},
        ),
    )
    microbatches: int = described(
        1,
        Count(
            "Requests",
            "Requests, or microbatches, in flight. With several, the timeline shows a pipeline.",
            MAX_MICROBATCHES,
        ),
    )
    contexts: int = described(
        1, Count("Contexts", "How many sets of inputs and outputs each partition holds in memory.", MAX_CONTEXTS)
    )
    times: Times = described(
        "scaled",
        Choice(
            "Op times",
            "Scaled: the profile's times follow each device's speed and the current shapes. "
            "Measured: they hold as they are. Estimated: the profile is left aside for the roofline.",
            {"scaled": "Scaled", "measured": "Measured", "estimated": "Estimated"},
        ),
    )


@dataclass(frozen=True, eq=False)
class Project:
    graph: Graph
    cluster: Cluster
    plan: Plan
    settings: Settings = Settings()
    profile: Profile | None = None
    source: Source | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    """The values of the source's symbolic dimensions at which `graph` was sized."""
