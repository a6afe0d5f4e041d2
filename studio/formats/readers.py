"""The table of formats that we read. Formats are told by content, never by suffix."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from studio.formats import (
    devices,
    glow_devices,
    graph_json,
    onnx,
    op_times,
    ort,
    pipedream,
    placement,
    plan_json,
    project_file,
)
from studio.formats.bundle import Bundle
from studio.formats.curves import nccl_json, nccl_text
from studio.formats.curves import table as curve_table
from studio.formats.curves.runs import CurveFile
from studio.formats.documents import parse_json
from studio.formats.files import InputFile, read_file
from studio.formats.lancet import dfg
from studio.formats.lancet import profile as lancet_profile
from studio.formats.pieces import manifest
from studio.model.cluster import Cluster
from studio.model.errors import InputError, at
from studio.model.graph import Graph
from studio.model.profile import Profile
from studio.model.project import Project
from studio.model.source import Source

Purpose = Literal["model", "profile", "devices", "plan", "curve"]


class Measurements(Protocol):
    """A profile that has been read, but not yet matched with a graph."""

    def measured_dims(self, source: Source) -> dict[str, int]: ...

    def place(self, graph: Graph, notes: list[str]) -> Profile: ...


Content = Source | Bundle | Project | Measurements | Cluster | plan_json.PlanRecord | CurveFile


@dataclass(frozen=True)
class Reader:
    name: str
    purpose: Purpose
    sniff: Callable[[InputFile], bool]
    read: Callable[[InputFile, list[str]], Content]
    """Its second argument collects warnings."""


_CURVE_TABLE = Reader("a curve (columns bytes and time_us)", "curve", curve_table.sniff, curve_table.read)

READERS = (
    Reader("a Lancet profile", "profile", lancet_profile.sniff, lancet_profile.read),
    Reader("a project", "model", project_file.sniff, project_file.read),
    Reader("a graph", "model", graph_json.sniff, graph_json.read_source),
    Reader("a manifest of ONNX pieces", "model", manifest.sniff, manifest.read),
    Reader("a placement benchmark instance", "model", placement.sniff, placement.read),
    Reader("a PipeDream profile", "model", pipedream.sniff, pipedream.read),
    Reader("a plan", "plan", plan_json.sniff, plan_json.read),
    Reader("an ONNX model", "model", onnx.sniff, onnx.read_source),
    Reader("the output of nccl-tests", "curve", nccl_json.sniff, nccl_json.read),
    Reader("an ONNX Runtime profile", "profile", ort.sniff, ort.read),
    Reader("a device file", "devices", devices.sniff, devices.read),
    Reader("a device file", "devices", glow_devices.sniff, glow_devices.read),
    Reader("a Lancet graph dump", "model", dfg.sniff, dfg.read_source),
    Reader("the output of nccl-tests", "curve", nccl_text.sniff, nccl_text.read),
    Reader("a table of op times (columns op and time_us)", "profile", op_times.sniff, op_times.read),
    _CURVE_TABLE,
)

BUILDERS: Mapping[str, Callable[[Source, Mapping[str, int], list[str]], Graph]] = {
    "onnx": onnx.build_graph,
    graph_json.FORMAT: graph_json.build_graph,
    dfg.FORMAT: dfg.build_graph,
}
"""By `Source.format`: the function that sizes it."""


@dataclass(frozen=True)
class Loaded:
    path: Path
    purpose: Purpose
    content: Content


def load(path: Path, notes: list[str], purpose: Purpose | None = None) -> Loaded:
    """Read any file that we know, or one for the given purpose. Errors and notes name the file."""
    own_notes: list[str] = []
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on a long name)
        if not os.path.lexists(path / manifest.FILE_NAME):
            raise InputError(f"{path}: cannot be read: a folder needs a {manifest.FILE_NAME} that lists ONNX pieces.")
        path /= manifest.FILE_NAME
    with at(path):
        file = read_file(path)
        reader = _reader_for(file, purpose)
        content = reader.read(file, own_notes)
    notes += (f"{path.name}: {note}" for note in own_notes)
    return Loaded(path, reader.purpose, content)


def _reader_for(file: InputFile, purpose: Purpose | None) -> Reader:
    fitting = [reader for reader in READERS if purpose in (None, reader.purpose)]
    names = list(dict.fromkeys(reader.name for reader in fitting))
    found = next((reader for reader in READERS if reader.sniff(file)), None)
    if found in fitting:
        return found
    if found and purpose == "curve" and _CURVE_TABLE.sniff(file):
        return _CURVE_TABLE  # With a column that names the collective, it looks like op times as well.
    if found:
        raise InputError(f"this is {found.name}, where {' or '.join(names)} is needed.")
    if len(names) == 1:
        return fitting[0]  # Our own format's complaint is the more precise.
    raise InputError(f"{_what_it_is(file)}. It should be {', '.join(names[:-1])} or {names[-1]}.")


def _what_it_is(file: InputFile) -> str:
    start = file.head.lstrip()
    if start.startswith("version https://git-lfs"):
        return "this is a Git LFS pointer; fetch the real file with 'git lfs pull'"
    if start.startswith("<"):
        return "this is HTML or XML, perhaps from a failed download"
    if start.startswith("PK"):
        return "this is a zip archive, such as a PyTorch checkpoint or a workbook; export it to ONNX or CSV first"
    if start.startswith(("{", "[")):
        parse_json(file.text)
        return 'this is JSON of no known kind; a graph has "format": "studio-graph"'
    return "the format is not known"
