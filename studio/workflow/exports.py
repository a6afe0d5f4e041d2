"""The table of files that a result can be written as. The suffix picks the format."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from studio.engine.edit.moves import settled
from studio.formats import (
    chrome_trace,
    devices,
    dot,
    graph_json,
    partition_csv,
    plan_json,
    project_file,
    schedule_json,
    task_csv,
)
from studio.formats.files import write_file
from studio.formats.folders import make_folder, safe_stems
from studio.formats.lancet import dfg
from studio.formats.lancet import profile as lancet_profile
from studio.model.errors import InputError, at
from studio.model.result import Result
from studio.workflow import torch_exports
from studio.workflow.image_options import ImageOptions


class Writer(Protocol):
    def __call__(self, result: Result, path: Path, notes: list[str], module_root: str = "") -> None:
        """`notes` collects warnings. Module paths are written as the module `module_root` knows them."""


@dataclass(frozen=True)
class Export:
    suffix: str
    title: str
    write: Writer
    names_modules: bool = False
    """Whether `module_root` has a say in it."""


def _bytes(dump: Callable[[Result], bytes]) -> Writer:
    return lambda result, path, notes, module_root="": write_file(path, dump(result))


def _in_place(write: Callable[[Result, Path], None]) -> Writer:
    return lambda result, path, notes, module_root="": write(result, path)


def _with_notes(dump: Callable[[Result, str, list[str]], bytes]) -> Writer:
    def write(result: Result, path: Path, notes: list[str], module_root: str = "") -> None:
        own_notes: list[str] = []
        with at(path):
            content = dump(result, module_root, own_notes)
        write_file(path, content)
        notes += (f"{path.name}: {note}" for note in own_notes)

    return write


def _plan(result: Result) -> bytes:
    project = result.project
    return plan_json.dump(settled(project), project.graph, project.cluster)


FILE_EXPORTS = (
    Export(".plan.json", "Plan", _bytes(_plan)),
    Export(".csv", "Tasks", _bytes(task_csv.dump)),
    Export(".trace.json", "Chrome Trace for Perfetto", _in_place(chrome_trace.write)),
    Export(".partitions.csv", "Partition Log", _bytes(partition_csv.dump)),
    Export(".dot", "Partition Graph as DOT", _bytes(dot.dump_partitions)),
    Export(".device_map.json", "Device Map for accelerate", _with_notes(torch_exports.device_map), True),
    Export(".split_spec.py", "Split Spec for PyTorch Pipelining", _with_notes(torch_exports.split_spec), True),
    Export(".graph.json", "Graph", _bytes(lambda result: graph_json.dump(result.graph))),
    Export(".devices.yaml", "Devices", _bytes(lambda result: devices.dump(result.project.cluster))),
    Export(".schedule.json", "Schedule, as Advice", _bytes(schedule_json.dump)),
    Export(".dfg.txt", "Graph Dump for Lancet", _bytes(dfg.dump)),
    Export(".profile", "Profile for Lancet", _with_notes(lambda result, _, notes: lancet_profile.dump(result, notes))),
    Export(".studio", "Project", _in_place(lambda result, path: project_file.save(result.project, path))),
)

IMAGE_SUFFIXES = tuple(f"{kind}.{form}" for kind in ("", ".dag", ".compare") for form in ("png", "svg", "pdf"))
"""These are painted by `studio.ui.images`, so that Qt is loaded only for them."""

SUFFIXES = (*IMAGE_SUFFIXES, *(export.suffix for export in FILE_EXPORTS))


def suffix_of(path: Path, known: Iterable[str] = SUFFIXES) -> str:
    """The longest that fits; any but an image's may have `.gz` after it."""
    name = f".{path.name.lower()}"
    packed = name.removesuffix(".gz")
    fitting = [suffix for suffix in known if (name if suffix in IMAGE_SUFFIXES else packed).endswith(suffix)]
    if not fitting:
        raise InputError(f"{path}: the name does not say what to export. End it in one of {' '.join(known)}")
    return max(fitting, key=len)


def is_comparison(path: Path) -> bool:
    return suffix_of(path).startswith(".compare")


def idle_options(paths: Iterable[Path], module_root: str, image: ImageOptions) -> Iterator[str]:
    """Warnings of options that none of these exports reads."""
    suffixes = {suffix_of(path) for path in paths}
    by_module = [export.suffix for export in FILE_EXPORTS if export.names_modules]
    if module_root and suffixes.isdisjoint(by_module):
        yield f"the module root had no effect, since it is for {' and '.join(by_module)}."
    if image != ImageOptions() and suffixes.isdisjoint(IMAGE_SUFFIXES):
        yield "the image options had no effect, since no image was exported."


def export_file(result: Result, path: Path, notes: list[str], module_root: str = "") -> None:
    exports = {export.suffix: export for export in FILE_EXPORTS}
    exports[suffix_of(path, exports)].write(result, path, notes, module_root)


def export_partition_dot(result: Result, partition: int, path: Path) -> None:
    write_file(path, dot.dump_ops(result, partition))


def dump_partitions(result: Result, folder: Path, paint: Callable[[Result, int, Path], None]) -> None:
    """A DOT file for each partition, and an SVG file by `paint`."""
    make_folder(folder)
    for position, stem in enumerate(safe_stems(partition.name for partition in result.project.plan.partitions)):
        export_partition_dot(result, position, folder / f"{stem}.dot")
        paint(result, position, folder / f"{stem}.svg")


def export_pieces(result: Result, folder: Path, notes: list[str]) -> None:
    """One runnable ONNX file for each partition, and a manifest."""
    source = result.project.source
    if source is None or source.format != "onnx":
        raise InputError(
            f"{result.project.graph.name} did not come from an ONNX file, so it cannot be split into ONNX pieces. "
            "Export the plan as .plan.json instead."
        )
    if cycle := next((problem for problem in result.problems if problem.code == "cycle"), None):
        raise InputError(f"the pieces could not run in any order; mend the cycle first. {cycle.message}")
    from studio.formats.pieces.writing import write_pieces

    write_pieces(result, source, folder, notes)
