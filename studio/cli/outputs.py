"""What `run` is asked to write. The fields are named after its options."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Outputs:
    export: Sequence[Path] = ()
    split: Path | None = None
    dump_partitions: Path | None = None
    snap_to_modules: bool = False
    module_root: str = ""
    ablation: bool = False
    json: bool = False
