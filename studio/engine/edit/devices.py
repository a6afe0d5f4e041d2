"""Edits to the cluster."""

from dataclasses import replace

from studio.model.cluster import Device
from studio.model.errors import InputError
from studio.model.project import Project


def change_device(project: Project, changed: Device) -> Project:
    """A change of speed ties an untied profile to the device as it was, since it would otherwise do nothing."""
    cluster, profile = project.cluster, project.profile
    old = cluster.devices[cluster.position[changed.id]]
    if any(other.name == changed.name and other.id != changed.id for other in cluster.devices):
        raise InputError(f"another device is already named '{changed.name}'.")
    if changed == old:
        return project
    if profile and not profile.device and changed.speed != old.speed and project.settings.times == "scaled":
        profile = replace(profile, device=old)
    return replace(project, cluster=cluster.with_device(changed), profile=profile)
