"""All that the user has put in. An edit makes a new `Project`, and undo keeps the old one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from studio.model.cluster import Cluster
from studio.model.graph import Graph
from studio.model.plan import Plan
from studio.model.profile import Profile
from studio.model.source import Source

Times = Literal["scaled", "measured", "estimated"]

PRECISIONS = ("float32", "float16", "bfloat16", "float8")
MAX_MICROBATCHES = 4096
MAX_CONTEXTS = 1024


@dataclass(frozen=True)
class Settings:
    precision: str = ""
    """The type that replaces every floating-point type in the graph, or empty to leave them."""
    microbatches: int = 1
    contexts: int = 1
    times: Times = "scaled"
    """A profile's times are scaled to each device and to the current shapes, used as they are, or left aside."""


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
