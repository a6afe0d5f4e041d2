"""From a simulated training step to a framework's launch configuration."""

from dataclasses import replace

from studio.engine.optimize.layers.counts import counts_of
from studio.engine.optimize.layouts.space import USUAL_NODE
from studio.engine.sim import throughput
from studio.formats.exports.launch.launch import Framework, Launch
from studio.formats.io.json import parse_json
from studio.formats.models import hf_config
from studio.model.errors import InputError, at
from studio.model.layout import Layout
from studio.model.project import Project, Source
from studio.model.result import Result
from studio.model.units import SIZE, TIME
from studio.workloads.language_model import architecture_of


def is_language_model(project: Project) -> bool:
    return project.source is not None and project.source.format == hf_config.FORMAT


def config_of(project: Project) -> Source:
    if project.source is None or not is_language_model(project):
        raise InputError(
            f"{project.graph.name} has no config.json; open that file, hf:ORG/NAME or a built-in language model, "
            "such as template:llama-3-8b."
        )
    return project.source


def launch_of(project: Project, layout: Layout) -> Launch:
    source = config_of(project)
    document = parse_json(source.content)
    nested = document.get("text_config")
    config = {**document, **nested} if isinstance(nested, dict) else document
    per_node = project.cluster.node_size or USUAL_NODE
    model, sequence = architecture_of(source), project.dims["sequence"]
    return Launch(source.name, model, config, sequence, project.settings, layout, per_node)


def layout_of(result: Result) -> Layout:
    """A plan that no layout describes is refused, with the reason."""
    project, stages = result.project, len(result.computing_devices)
    settings = replace(project.settings, pipeline=result.pipeline)
    return Layout.of(settings, project.dims["batch"], stages, counts_of(result))


def launch_configuration(framework: Framework, result: Result, notes: list[str]) -> bytes:
    project = result.project
    with at(f"{framework.title} cannot run this plan"):
        config_of(project)
        if not project.settings.trains:
            raise InputError("it is no training step; give --train.")
        launch = launch_of(project, layout_of(result))
        if obstacles := list(framework.obstacles(launch)):
            raise InputError(" Also, ".join(obstacles))
    needed = max(device.needed_bytes for device in result.devices)
    prediction = (
        f"Predicted: {TIME.format(result.makespan_us)} a step, {throughput.tokens_per_s(result):,.0f} tokens/s, "
        f"{SIZE.format(needed)} on the fullest GPU{'' if result.fits else ', which does not fit'}."
    )
    notes += framework.notes(launch)
    if not result.fits:
        notes.append("this plan runs out of memory.")
    if launch.layout.gpus > project.cluster.gpus:
        notes.append(f"the job takes {launch.layout.gpus:,} GPUs, and the cluster has {project.cluster.gpus:,}.")
    if project.recipe.ranges or project.recipe.fusions or project.recipe.moves:
        notes.append(f"{framework.title} keeps its own launch order, without the plan's chunks, fusions and moves.")
    return framework.dump(replace(launch, prediction=prediction)).encode()
