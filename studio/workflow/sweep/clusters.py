"""The changes that a sweep makes to the devices and links of a project."""

from collections import Counter
from dataclasses import replace
from typing import Any

from studio.engine.edit.devices import add_devices, change_device, remove_devices
from studio.model.cluster import Cluster, Device, unused_name
from studio.model.errors import InputError
from studio.model.project import Project


def counted_devices(cluster: Cluster) -> list[Device]:
    """Those whose number `devices` varies: of the first backend that is not a host's."""
    first = next((device for device in cluster.devices if not device.host), cluster.devices[0])
    return [device for device in cluster.devices if (device.backend, device.host) == (first.backend, first.host)]


def with_device_count(project: Project, count: int) -> Project:
    """The last ones go, or the last one is copied. Copies fill its node, and then new nodes as large as the largest."""
    counted = counted_devices(project.cluster)
    if count <= len(counted):
        surplus = {device.id for device in counted[count:]}
        return remove_devices(project, surplus, heir=counted[count - 1].id) if surplus else project
    last = counted[-1]
    grown = add_devices(project, last, count - len(counted), after=project.cluster.position[last.id])
    if not last.node:
        return grown
    filled = Counter(device.node for device in counted)
    room, node, devices = max(filled.values()), last.node, list(grown.cluster.devices)
    for position, device in enumerate(devices):
        if device.id not in project.cluster.position:
            if filled[node] == room:
                node = unused_name(last.node, (each.node for each in devices))
            filled[node] += 1
            devices[position] = replace(device, node=node)
    return replace(grown, cluster=replace(grown.cluster, devices=tuple(devices)))


def with_device_field(project: Project, name: str | None, field: str, value: Any) -> Project:
    """On the device of that name, or with None on all."""
    chosen = [device for device in project.cluster.devices if name in (None, device.name)]
    if not chosen:
        raise InputError(f"with so few devices there is no {name}.")
    for device in chosen:
        project = change_device(project, _changed(device, field, value))
    return project


def _changed(device: Device, field: str, value: Any) -> Device:
    speed = device.speed
    if field == "compute":
        fastest = max(rate for _, rate in speed.compute)
        value = tuple((dtype, value * (rate / fastest)) for dtype, rate in speed.compute)
    if hasattr(speed, field):
        return replace(device, speed=replace(speed, **{field: value}))
    return replace(device, **{field: value})


def check_devices(cluster: Cluster) -> None:
    for device in cluster.devices:
        if device.speed.sram and not device.speed.sram_bandwidth:
            raise InputError(f"{device.name} has no SRAM bandwidth; give one by varying device.sram_bandwidth too.")


def with_link_field(project: Project, field: str, value: Any) -> Project:
    cluster, change = project.cluster, {field: value}
    if field == "transport":
        return replace(project, cluster=replace(cluster, transport=value))
    return replace(project, cluster=replace(cluster, link=replace(cluster.link, **change)))


def with_network_field(project: Project, field: str, value: Any) -> Project:
    """A cluster with no network gets one that is otherwise like its link."""
    cluster = project.cluster
    network = replace(cluster.network or cluster.link, **{field: value})
    return replace(project, cluster=replace(cluster, network=network))
