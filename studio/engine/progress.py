"""How a long job tells how far it is, and learns that it should stop."""

from dataclasses import dataclass


@dataclass
class Progress:
    """The job writes `share` and `status`; any thread may read them, and set `cancelled`."""

    share: float = 0.0
    status: str = ""
    cancelled: bool = False

    def report(self, share: float, status: str) -> bool:
        """Whether to go on."""
        self.share, self.status = share, status
        return not self.cancelled
