"""Writes a source as a model that a runtime can load, and that refers to no file but its own."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from onnx import ModelProto, TensorProto, numpy_helper

from studio.formats.onnx.protos import parse_model
from studio.formats.onnx.stamps import pop_stamps
from studio.formats.onnx.values import Array
from studio.formats.onnx.weights import WeightFiles, external_tensors, reference_of
from studio.formats.onnx.wire import INLINE_BYTES
from studio.model.errors import InputError, counted, listing
from studio.model.source import Source
from studio.model.units import SIZE
from studio.workflow.measuring.synthetic import Synthetic

_PAGE_BYTES = 4096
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
    with closing(WeightFiles(Path(source.folder), stamps, [])) as files:
        absent = _gather_weights(model, files, synthetic, path.with_name(f"{path.name}.data"), report)
    path.write_bytes(model.SerializeToString())
    if absent:
        notes.append(
            f"the weights in {listing(sorted(set(absent)), most=3)} are absent, so {counted(len(absent), 'tensor')} "
            "got made-up values. Times hold, except for ops whose work depends on the values."
        )
    return feeds


def _gather_weights(
    model: ModelProto, files: WeightFiles, synthetic: Synthetic, data: Path, report: Callable[[float], None]
) -> list[str]:
    """Return the file that each made-up tensor should have been in."""
    entries = [(reference_of(tensor), tensor, may_stay_out) for tensor, may_stay_out in external_tensors(model.graph)]
    entries.sort(key=lambda entry: entry[0][:2])  # A gzipped file can only be read forwards.
    absent = [reference.file for reference, _, _ in entries if not files.has(reference)]
    total = sum(reference.length or 0 for reference, _, _ in entries)
    _check_room(data.parent, _COPIES_ON_DISK * total)
    with data.open("wb") as stream:
        for reference, tensor, may_stay_out in entries:
            report(min(stream.tell() / max(total, 1), 1))
            del tensor.external_data[:]
            tensor.ClearField("data_location")
            blocks: Iterable[bytes]
            if not files.has(reference):
                blocks = (numpy_helper.from_array(block).raw_data for block in synthetic.weight(tensor))
            elif reference.is_message:
                unpacked = files.unpacked(reference)
                if unpacked.data_type == TensorProto.STRING:
                    tensor.string_data.extend(unpacked.string_data)
                    continue
                blocks = [unpacked.raw_data]
            else:
                blocks = files.blocks(reference)
            if may_stay_out and (reference.length is None or reference.length > INLINE_BYTES):
                _append(stream, data.name, blocks, tensor)
            else:
                tensor.raw_data = b"".join(blocks)
    return absent


def _check_room(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"measuring needs {SIZE.format(needed)} for copies of the weights, and {folder.parent} has "
            f"{SIZE.format(free)} free. Make room, or set TMPDIR to a folder on another disk."
        )


def _append(stream: BinaryIO, name: str, blocks: Iterable[bytes], tensor: TensorProto) -> None:
    stream.write(bytes(-stream.tell() % _PAGE_BYTES))
    offset = stream.tell()
    stream.writelines(blocks)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", name), ("offset", offset), ("length", stream.tell() - offset)):
        tensor.external_data.add(key=key, value=str(value))
