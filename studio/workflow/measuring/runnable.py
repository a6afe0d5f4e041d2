"""Writes a source as a model that a runtime can load, and that refers to no file but its own."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from onnx import numpy_helper

from studio.formats.onnx.copying import copy_weights, external_bytes
from studio.formats.onnx.protos import parse_model
from studio.formats.onnx.stamps import pop_stamps
from studio.formats.onnx.values import Array
from studio.formats.onnx.weights import WeightFiles
from studio.model.errors import InputError, counted, listing
from studio.model.source import Source
from studio.model.units import SIZE
from studio.workflow.measuring.synthetic import Synthetic

_COPIES_ON_DISK = 2
"""Ours, and the one that the runtime saves with its optimised graph."""


def write_runnable(
    source: Source,
    dims: Mapping[str, int],
    path: Path,
    notes: list[str],
    report: Callable[[float], None] = lambda share: None,
) -> dict[str, Array]:
    """Return inputs for it. Weights are copied if they are there, and else made up."""
    model = parse_model(source.content)
    stamps = pop_stamps(model)
    # Calls were inlined on opening, and a path in either of these would escape the checks below.
    model.ClearField("functions")
    model.ClearField("training_info")
    synthetic = Synthetic(model, dims)
    feeds = synthetic.inputs()
    total = external_bytes(model.graph)
    _check_room(path.parent, _COPIES_ON_DISK * total)
    with closing(WeightFiles(Path(source.folder), stamps, [])) as files:
        absent = copy_weights(
            model.graph,
            files,
            path.with_name(f"{path.name}.data"),
            stand_in=lambda tensor: (numpy_helper.from_array(block).raw_data for block in synthetic.weight(tensor)),
            report=lambda copied_bytes: report(copied_bytes / max(total, 1)),
        )
    path.write_bytes(model.SerializeToString())
    if absent:
        notes.append(
            f"the weights in {listing(sorted(set(absent)), most=3)} are absent, so {counted(len(absent), 'tensor')} "
            "got made-up values. Times hold, except for ops whose work depends on the values."
        )
    return feeds


def _check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"measuring needs {SIZE.format(needed)} for copies of the weights, and {folder.parent} has "
            f"{SIZE.format(free)} free. Make room, or set TMPDIR to a folder on another disk."
        )
