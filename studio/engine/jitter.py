"""What uneven run times cost a pipeline whose stages have no queue between them."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from studio.model.result import Result

_SLICES = 200
_DEVIATIONS = np.array([NormalDist().inv_cdf((at + 0.5) / _SLICES) for at in range(_SLICES)])
"""Equally likely values of a standard normal variable."""


def throughput_with_jitter(result: Result) -> float:
    """Devices without overlap hand each request over directly, so every beat lasts as long as its slowest stage."""
    profile, devices = result.project.profile, zip(result.project.cluster.devices, result.devices, strict=True)
    blocking = [figures.load_us for device, figures in devices if figures.load_us and not device.overlap]
    is_replicated = any(len(partition.devices) > 1 for partition in result.placement.partitions)
    if not (profile and profile.jitter) or len(blocking) < 2 or result.is_training or is_replicated:
        return result.throughput
    return 1e6 / max(expected_longest(blocking, profile.jitter), result.bottleneck_us)


def expected_longest(means: Sequence[float], jitter: float) -> float:
    """Of independent normal times, whose standard deviations are the share `jitter` of their means."""
    times = np.outer(means, 1 + jitter * _DEVIATIONS)
    candidates = np.unique(times[times >= times[:, 0].max()])
    all_done = np.ones(len(candidates))
    for own in times[times[:, -1] >= candidates[0]]:
        all_done *= own.searchsorted(candidates, side="right") / _SLICES
    return float(candidates @ np.diff(all_done, prepend=0))
