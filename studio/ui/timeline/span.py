"""The stretch of time that is on screen."""

from dataclasses import dataclass

MARGIN = 1.02
_NARROWEST_SHARE = 1e-10
_REFIT_BELOW = 0.4


@dataclass(frozen=True)
class Span:
    start: float = 0.0
    end: float = 1.0
    limit: float = 1.0
    """How far the view can go."""

    @classmethod
    def whole(cls, makespan: float) -> "Span":
        limit = makespan * MARGIN or 1.0
        return cls(0.0, limit, limit)

    @property
    def length(self) -> float:
        return self.end - self.start

    def showing(self, start: float, length: float) -> "Span":
        length = min(max(length, self.limit * _NARROWEST_SHARE), self.limit)
        start = min(max(start, 0.0), self.limit - length)
        return Span(start, start + length, self.limit)

    def panned(self, by_us: float) -> "Span":
        return self.showing(self.start + by_us, self.length)

    def centred(self, on_us: float) -> "Span":
        return self.showing(on_us - self.length / 2, self.length)

    def fitting(self, start_us: float, end_us: float) -> "Span":
        """With a margin. An instant is only centred."""
        length = end_us - start_us
        return self.showing(start_us - length * 0.1, length * 1.2) if length else self.centred(start_us)

    def revealing(self, start_us: float, end_us: float) -> "Span":
        is_in_sight = (end_us > self.start or start_us >= self.start) and start_us < self.end
        return self if is_in_sight else self.centred(min((start_us + end_us) / 2, start_us + self.length * 0.4))

    def zoomed(self, factor: float, around_us: float) -> "Span":
        length = self.showing(0.0, self.length / factor).length
        return self.showing(around_us - (around_us - self.start) * length / self.length, length)

    def after_edit(self, makespan: float) -> "Span":
        """A shorter timeline keeps the old axis, within reason, so that the gain can be seen."""
        whole = Span.whole(makespan)
        if _REFIT_BELOW * self.limit <= whole.limit <= self.limit:
            return self
        return whole if self.length >= self.limit else whole.showing(self.start, self.length)
