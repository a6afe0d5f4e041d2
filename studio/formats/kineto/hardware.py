"""The cluster that a trace implies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from studio.formats.kineto.records import RankTrace, Work
from studio.formats.presets import DEFAULT_CLUSTER, preset_cluster
from studio.model import kinds
from studio.model.cluster import UNLIMITED, Cluster, Link


def recorded_cluster(traces: Mapping[int, RankTrace], transfers: Sequence[Work]) -> Cluster:
    """A trace tells nothing of its devices' speed, and its times hold at any, so the usual preset's stands in."""
    usual = preset_cluster(DEFAULT_CLUSTER)
    devices = []
    for position, (rank, trace) in enumerate(traces.items()):
        memory = trace.device.get("totalGlobalMem")
        memory = memory if isinstance(memory, int) and 0 < memory < UNLIMITED else UNLIMITED
        devices.append(replace(usual.devices[0], id=position, name=f"rank{rank}", memory=memory))
    return Cluster(tuple(devices), Link(_bus_bandwidth(transfers) or usual.link.bandwidth))


def _bus_bandwidth(transfers: Sequence[Work]) -> float | None:
    """The rate at which a ring would have taken as long, in all, as the collectives of known size did."""
    carried = time_us = 0.0
    for work in transfers:
        if work.message and work.message.size and (ranks := work.message.group_size or 2) > 1:
            rounds = 2 if work.kind == "AllReduce" else 1
            carried += work.message.size * (rounds * (ranks - 1) / ranks if work.kind in kinds.COLLECTIVES else 1)
            time_us += work.end - work.start
    return max(float(f"{carried / time_us * 1e6:.3g}"), 1.0) if time_us else None
