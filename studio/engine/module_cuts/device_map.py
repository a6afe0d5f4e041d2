"""A plan as accelerate runs it.

A module with a key gets its inputs moved to its device. The code of a module that is spread over devices gets no such
help: it runs where its inputs are, and fails if they are in two places.
"""

from collections.abc import Iterator

import numpy as np

from studio.engine.dataflow import dataflow
from studio.engine.module_cuts.obstacles import Obstacle, common_obstacles, spelled
from studio.engine.module_cuts.program import Program, lineage, program
from studio.model.arrays import NONE, Ints, ints
from studio.model.errors import listing
from studio.model.result import Result


def _op_devices(result: Result) -> Ints:
    return ints(figures.devices[0] for figures in result.placement.partitions)[result.source_partition]


def device_map_obstacles(result: Result) -> list[Obstacle]:
    steps, obstacles = program(result.project.graph), list(common_obstacles(result))
    if any(steps.callers):
        device = _op_devices(result)[steps.ops]
        obstacles += (*cuts_through_modules(steps, device), *ties_apart(steps, device))
    return obstacles


def cuts_through_modules(steps: Program, device: Ints) -> Iterator[Obstacle]:
    stranded = (device[steps.source] != device[steps.target]) & steps.is_split(device)[steps.codes[steps.target]]
    readers = np.unique(steps.target[stranded])
    for code in dict.fromkeys(steps.codes[readers].tolist()):
        yield Obstacle(
            f"A cut runs through {spelled(steps.paths[code])}, whose own code would get tensors from another device.",
            steps.ops[readers[steps.codes[readers] == code]],
        )


def ties_apart(steps: Program, device: Ints) -> Iterator[Obstacle]:
    for weight, readers in steps.ties:
        if (device[readers] != device[readers[0]]).any():
            modules = listing(dict.fromkeys(spelled(steps.module(step)) for step in readers.tolist()), most=3)
            yield Obstacle(
                f"The tied weight '{weight}' must stay on one device: {modules} read it.", steps.ops[readers]
            )


def module_devices(result: Result) -> dict[str, int]:
    """Keys that cover all modules and named weights, with positions in the cluster. No key lies below another.

    A key for a parent would be a simpler way to cover the rest, but accelerate then moves all of it to that device.
    """
    graph, op_devices = result.project.graph, _op_devices(result)
    steps = program(graph)
    groups = steps.groups_by_module(op_devices[steps.ops])
    keys: dict[str, int] = {}

    def cover(path: str, device: int) -> None:
        key = next((each for each in lineage(path) if len(groups.get(each, ())) < 2), None)
        if key is not None:
            keys.setdefault(key, min(groups.get(key, {device})))

    # Constant ops count too: a module such as a rotary embedding has a buffer, and no other ops.
    for op in np.sort(np.unique(graph.modules.codes, return_index=True)[1]).tolist():
        cover(graph.modules[op], int(op_devices[op]))
    readers = dataflow(graph).readers
    for weight in np.flatnonzero(graph.tensors.is_weight & (graph.producer == NONE)).tolist():
        name = graph.tensors.names[weight]
        if len(readers[weight]) and _is_attribute_path(name, steps, graph.modules[readers[weight][0]]):
            cover(name, int(op_devices[readers[weight][0]]))
    return keys


def _is_attribute_path(name: str, steps: Program, reader: str) -> bool:
    """The dynamo exporter keeps a parameter's path as its name, and calls what it makes up `val_7` or the like."""
    if "." in name:
        return name.partition(".")[0] in steps.spans
    return not reader and name.isidentifier() and not name.rpartition("_")[2].isdigit()
