"""What passes between the measuring process and its parent."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from studio.formats.ort.recording import Recording
from studio.model.errors import InputError
from studio.model.source import Source
from studio.workflow.measuring.options import MeasureOptions

INSTALL_HINT = f"install the extra partition-studio[measure], or: {sys.executable} -m pip install onnxruntime"


@dataclass(frozen=True)
class Measured:
    recording: Recording
    file: Path
    plain_us: float
    """A whole run with the profiler off."""
    core_share: float
    """CPU time over elapsed time, during the profiled runs."""
    notes: list[str]


@dataclass(frozen=True)
class Order:
    source: Source
    dims: Mapping[str, int]
    options: MeasureOptions
    folder: Path
    """For scratch files. The parent removes it, however the process ends."""

    def carry_out(self) -> Measured:
        try:
            from studio.workflow.measuring.worker import take_profile
        except ImportError as error:
            raise InputError(f"onnxruntime cannot be loaded ({error}); {INSTALL_HINT}") from None
        return take_profile(self)

    def tell(self, share: float, status: str) -> None:
        with (self.folder / "progress").open("a", encoding="utf-8") as log:
            log.write(f"{share} {status}\n")

    def last_told(self) -> tuple[float, str]:
        try:
            *_, line, _unfinished = (self.folder / "progress").read_text(encoding="utf-8").split("\n")
        except (OSError, ValueError):
            return 0.0, "Starting"
        share, status = line.split(" ", 1)
        return float(share), status
