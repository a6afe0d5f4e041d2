"""What the commands are asked to write, and how they end. The fields are named after their options."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from studio.workflow.image_options import ImageOptions

INVALID_PLAN = 1
BAD_INPUT = 2
INTERRUPTED = 130

SWEEP_SUFFIXES = (".csv", ".png", ".svg", ".pdf")


@dataclass(frozen=True)
class Outputs:
    export: Sequence[Path] = ()
    split: Path | None = None
    dump_partitions: Path | None = None
    snap_to_modules: bool = False
    module_root: str = ""
    ablation: bool = False
    suggest: bool = False
    why: str | None = None
    sweep_buckets: bool = False
    json: bool = False
    save_scenario: str | None = None
    baseline: str | None = None
    compare: Sequence[str] = ()
    image: ImageOptions = field(default_factory=ImageOptions)


@dataclass(frozen=True)
class SweepOrders:
    vary: Sequence[tuple[str, str]]
    """Pairs of a name and its values."""
    jobs: int | None = None
    dask: str | None = None
    figure: str | None = None
    export: Sequence[Path] = ()
    json: bool = False
