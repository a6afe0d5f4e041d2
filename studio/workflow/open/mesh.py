"""Laying a mesh out on a cluster: one device is simulated for each stage."""

from dataclasses import replace

from studio.engine.core.module_tree import layers
from studio.formats.native.devices import MAX_DEVICES
from studio.model.cluster import Cluster
from studio.model.errors import InputError, counted
from studio.model.mesh import Mesh
from studio.model.plan import Plan
from studio.model.project import Project
from studio.model.settings import Settings


def with_stages(project: Project, stages: int | None, notes: list[str]) -> Project:
    """The project on the devices that its mesh calls for. If their number changes, the plan becomes one partition.

    With no `stages`, a cluster that is already laid out stays as it is, and any other gets as many as it has room for.
    """
    cluster, settings = project.cluster, project.settings
    if settings.on_mesh:
        settings.mesh.check()
        cluster = cluster.regrouped(*_layout(project, stages))
        if cluster is not project.cluster:
            note_unused_gpus(cluster, settings.mesh, notes)
    elif any(device.stands_for > 1 for device in cluster.devices):
        cluster = cluster.regrouped(min(cluster.gpus, MAX_DEVICES), 1)
    if cluster is project.cluster:
        return project
    if len(cluster.devices) != len(project.cluster.devices):
        return replace(project, cluster=cluster, plan=Plan.whole(len(project.graph), cluster.devices[0].id))
    position = project.cluster.position
    partitions = (
        replace(each, devices=tuple(map(position.__getitem__, each.devices))) for each in project.plan.partitions
    )
    return replace(project, cluster=cluster, plan=replace(project.plan, partitions=tuple(partitions)))


def note_unused_gpus(cluster: Cluster, mesh: Mesh, notes: list[str]) -> None:
    holds_all = cluster.devices[0].stands_for == mesh.width
    if holds_all and (idle := sum(device.stands_for for device in cluster.spare)):
        notes.append(f"this layout leaves {idle:,} of the {cluster.gpus:,} GPUs unused.")


def with_usual_schedule(settings: Settings, virtual_stages: int) -> Settings:
    """On a mesh, microbatches accumulate one after another even on one stage."""
    if settings.on_mesh and settings.trains and virtual_stages > 1 and settings.pipeline in ("", "1f1b"):
        return replace(settings, pipeline="interleaved")
    return replace(settings, pipeline=settings.pipeline or "1f1b") if settings.on_mesh and settings.trains else settings


def _layout(project: Project, stages: int | None) -> tuple[int, int]:
    """The number of stages, and the GPUs of the cluster that each takes."""
    cluster, mesh = project.cluster, project.settings.mesh
    replica = mesh.tensor * mesh.context
    if stages is None and _is_laid_out(cluster, mesh):
        stages = len(cluster.devices)
    elif stages is None:
        room = cluster.gpus // mesh.width or cluster.gpus // replica
        stages = max(min(room, _blocks(project), MAX_DEVICES), 1)
    if stages > MAX_DEVICES:
        raise InputError(f"{stages:,} stages are more than the {MAX_DEVICES:,} that can be simulated.")
    if stages * replica > cluster.gpus:
        raise InputError(
            f"{counted(stages, 'stage')} with tensor parallelism of {mesh.tensor} and context parallelism of "
            f"{mesh.context} need {stages * replica:,} GPUs, and the cluster has {cluster.gpus:,}."
        )
    # A cluster that is too small for all replicas stands for each of them.
    return stages, mesh.width if stages * mesh.width <= cluster.gpus else replica


def _is_laid_out(cluster: Cluster, mesh: Mesh) -> bool:
    is_grouped = bool(cluster.spare) or mesh.width > 1
    return (
        is_grouped
        and len(cluster.devices) < MAX_DEVICES
        and all(each.stands_for == mesh.width for each in cluster.devices)
    )


def _blocks(project: Project) -> int:
    """The most stages that a model can have with a whole layer in each."""
    numbered = sum(name.rpartition(".")[2].isdigit() for name in layers(project.graph).names)
    return numbered or len(project.graph)
