"""The table of files that a result can be written as. The suffix picks the format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from studio.engine.edit.moves import settled
from studio.formats import devices, graph_json, plan_json, project_file, task_csv
from studio.formats.files import write_file
from studio.model.errors import InputError
from studio.model.result import Result


@dataclass(frozen=True)
class Export:
    suffix: str
    title: str
    write: Callable[[Result, Path, list[str]], None]
    """Its last argument collects warnings."""


def _bytes(dump: Callable[[Result], bytes]) -> Callable[[Result, Path, list[str]], None]:
    return lambda result, path, notes: write_file(path, dump(result))


def _plan(result: Result) -> bytes:
    project = result.project
    return plan_json.dump(settled(project), project.graph, project.cluster)


FILE_EXPORTS = (
    Export(".plan.json", "Plan", _bytes(_plan)),
    Export(".csv", "Tasks", _bytes(task_csv.dump)),
    Export(".graph.json", "Graph", _bytes(lambda result: graph_json.dump(result.graph))),
    Export(".devices.yaml", "Devices", _bytes(lambda result: devices.dump(result.project.cluster))),
    Export(".studio", "Project", lambda result, path, notes: project_file.save(result.project, path)),
)

IMAGE_SUFFIXES = (".png", ".svg", ".pdf", ".dag.png", ".dag.svg", ".dag.pdf")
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


def export_file(result: Result, path: Path, notes: list[str]) -> None:
    exports = {export.suffix: export for export in FILE_EXPORTS}
    exports[suffix_of(path, exports)].write(result, path, notes)
