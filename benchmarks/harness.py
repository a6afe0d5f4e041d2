"""Timing, and the one form in which every benchmark reports."""

import gc
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from studio.model.units import SIZE, TIME, rounded


def median_seconds(*calls, rounds=7):
    """The median time of each call, after one to warm up. They take turns, so that a busy spell slows all alike."""
    samples = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, times in zip(calls, samples, strict=True):
            gc.collect()
            started = perf_counter()
            call()
            times.append(perf_counter() - started)
    return [median(times[1:]) for times in samples]


@dataclass(frozen=True)
class Comparison:
    """A time in seconds, or with `most_bytes` a size, beside a baseline from the same run.

    The target is a least ratio of the baseline to it, a ceiling, or both.
    """

    what: str
    amount: float
    baseline: str
    baseline_amount: float
    least_speedup: float | None = None
    most_seconds: float | None = None
    most_bytes: float | None = None

    @property
    def ratio(self):
        return self.baseline_amount / self.amount

    @property
    def most(self):
        return self.most_bytes or self.most_seconds

    @property
    def met(self):
        return self.ratio >= (self.least_speedup or 0) and self.amount <= (self.most or self.amount)

    def __str__(self):
        targets = [f"at least {self.least_speedup:g}×"] if self.least_speedup else []
        targets += [f"at most {self._shown(self.most)}"] if self.most else []
        verdict = f" | target {' and '.join(targets)} | {'met' if self.met else 'MISSED'}" if targets else ""
        return (
            f"{self.what}: {self._shown(self.amount)} | {self.baseline}: {self._shown(self.baseline_amount)} | "
            f"{rounded(self.ratio)}×{verdict}"
        )

    def _shown(self, amount):
        return SIZE.format(amount) if self.most_bytes else TIME.format(amount * 1e6)
