"""A cluster for a file that names its devices but does not describe them."""

from collections.abc import Sequence
from dataclasses import replace

from studio.formats.presets import DEFAULT_CLUSTER, preset_cluster
from studio.model.cluster import Cluster


def named_cluster(names: Sequence[str]) -> Cluster:
    """One device of the usual preset for each name."""
    cluster = preset_cluster(f"{len(names)}x{DEFAULT_CLUSTER.partition('x')[2]}")
    named = (replace(device, name=name) for device, name in zip(cluster.devices, names, strict=True))
    return replace(cluster, devices=tuple(named))
