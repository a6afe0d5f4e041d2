"""How a long job tells how far it is, and learns that it should stop."""

from collections.abc import Callable
from dataclasses import dataclass, field

from studio.model.result import Result


@dataclass
class Progress:
    """The job writes `share` and `status`; any thread may read them, and set `cancelled`."""

    share: float = 0.0
    status: str = ""
    cancelled: bool = False
    found: Callable[[Result], None] = field(default=lambda result: None)
    """Called, on the job's thread, with each result that is the best so far."""

    part: tuple[float, float] = (0.0, 1.0)
    """Where in the whole lies the part that is reporting."""

    def report(self, share: float, status: str) -> bool:
        """Whether to go on."""
        self.share, self.status = self.part[0] + share * (self.part[1] - self.part[0]), status
        return not self.cancelled
