"""Writing a plan for PyTorch's runtimes, or saying why that cannot be done."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from studio.engine.module_cuts import Obstacle, device_map_obstacles, split_spec_obstacles
from studio.engine.module_cuts.device_map import module_devices
from studio.engine.module_cuts.program import program
from studio.engine.module_cuts.split_spec import split_points, split_spec_caveats
from studio.formats import onnx, torch_plans
from studio.model.errors import InputError, listing, suggestion
from studio.model.result import Result

Setting = TypeVar("Setting")

_MOST_OBSTACLES = 8


def device_map(result: Result, module_root: str, notes: list[str]) -> bytes:
    _refuse("a device map", device_map_obstacles(result))
    cluster = result.project.cluster.devices
    gpus = [position for position, device in enumerate(cluster) if not device.host and device.backend.upper() != "CPU"]
    source = result.project.source
    folded = onnx.folded_weights(source) if source and source.format == "onnx" else {}
    positions = _below_root(result, module_devices(result, folded), module_root, notes)
    keys: dict[str, int | str] = {key: gpus.index(at) if at in gpus else "cpu" for key, at in positions.items()}
    if len(set(positions.values())) > 1 and not gpus:
        notes.append("accelerate knows only one CPU, so the device map has everything on it.")
    elif "cpu" in keys.values() and len(set(keys.values())) > 1:
        notes.append("accelerate only stores modules on the CPU, and runs them on the first GPU.")
    if "" not in keys:
        notes.append("the device map covers what the graph shows; add keys for parameters that the export left out.")
    return torch_plans.dump_device_map(keys)


def split_spec(result: Result, module_root: str, notes: list[str]) -> bytes:
    _refuse("a split_spec", split_spec_obstacles(result))
    points, stages = split_points(result)
    below = _below_root(result, points, module_root, notes)
    if len(below) < len(points) or "" in below:
        raise InputError(f"a cut lies outside the module '{module_root}'; give a root that holds all the cuts.")
    notes += split_spec_caveats(result)
    return torch_plans.dump_split_spec(result, below, stages)


def _refuse(what: str, obstacles: Sequence[Obstacle]) -> None:
    if not obstacles:
        return
    lines = [f"the plan cannot be written as {what}:", *(f"  {each.message}" for each in obstacles[:_MOST_OBSTACLES])]
    if len(obstacles) > _MOST_OBSTACLES:
        lines.append(f"  And {len(obstacles) - _MOST_OBSTACLES:,} more.")
    if any(each.can_snap for each in obstacles):
        lines.append("Snap the cuts to module boundaries (--snap-to-modules), or split the model as ONNX (--split).")
    raise InputError("\n".join(lines))


def _below_root(result: Result, keyed: Mapping[str, Setting], root: str, notes: list[str]) -> dict[str, Setting]:
    """Paths as the module `root` knows them. A model is often exported inside a wrapper, and loaded without it."""
    modules, root = program(result.project.graph).spans, root.strip(".")
    if not root:
        tops = [path for path in modules if path and "." not in path]
        if len(tops) == 1 and any(keyed) and not any(f"{tops[0]}.{number}" in modules for number in (0, 1)):
            notes.append(
                f"all module paths start with '{tops[0]}'; if a wrapper added that, use --module-root {tops[0]}."
            )
        return dict(keyed)
    if root not in modules:
        raise InputError(f"the model has no module '{root}'.{suggestion(root, modules)}")
    if above := [key for key in keyed if not key or f"{root}.".startswith(f"{key}.")]:
        return {"": keyed[above[0]]}
    if outside := [key for key in keyed if not key.startswith(f"{root}.")]:
        notes.append(f"left out {listing(outside, most=3)}, outside '{root}'.")
    return {key.removeprefix(f"{root}."): setting for key, setting in keyed.items() if key not in outside}
