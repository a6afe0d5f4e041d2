"""Timing, and the one form in which every benchmark reports."""

import gc
from dataclasses import dataclass
from statistics import median
from time import perf_counter

from studio.model.units import TIME, rounded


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
    """A time beside a baseline from the same run. The target is a least speed-up, a longest time, or both."""

    what: str
    seconds: float
    baseline: str
    baseline_seconds: float
    least_speedup: float | None = None
    most_seconds: float | None = None

    @property
    def speedup(self):
        return self.baseline_seconds / self.seconds

    @property
    def met(self):
        return self.speedup >= (self.least_speedup or 0) and self.seconds <= (self.most_seconds or self.seconds)

    def __str__(self):
        targets = [f"at least {self.least_speedup:g}×"] if self.least_speedup else []
        targets += [f"at most {_shown(self.most_seconds)}"] if self.most_seconds else []
        return (
            f"{self.what}: {_shown(self.seconds)} | {self.baseline}: {_shown(self.baseline_seconds)} | "
            f"{rounded(self.speedup)}× | target {' and '.join(targets)} | {'met' if self.met else 'MISSED'}"
        )


def _shown(seconds):
    return TIME.format(seconds * 1e6)
