"""Gives a model that is being written its own copy of the weights."""

from collections.abc import Callable, Iterable
from pathlib import Path

from onnx import GraphProto, TensorProto

from studio.formats.onnx.weights import WeightFiles, external_tensors, reference_of
from studio.formats.onnx.wire import INLINE_BYTES

_PAGE_BYTES = 4096
"""Runtimes map weights that start on a page into memory, and copy the others."""


def external_bytes(graph: GraphProto) -> int:
    return sum(reference_of(tensor).length or 0 for tensor, _ in external_tensors(graph))


def copy_weights(
    graph: GraphProto,
    files: WeightFiles,
    data: Path,
    stand_in: Callable[[TensorProto], Iterable[bytes]] | None = None,
    report: Callable[[int], None] = lambda copied_bytes: None,
) -> list[str]:
    """Point the graph's tensors at copies in `data`, which is made only if one is too large to go inline.

    A tensor whose file is absent is left as it is, or filled by `stand_in`. Returns that file's name for each.
    """
    absent, copied_bytes = [], 0
    entries = [(reference_of(tensor), tensor, may_stay_out) for tensor, may_stay_out in external_tensors(graph)]
    # In the order of the file, since a gzipped one can only be read forwards.
    for reference, tensor, may_stay_out in sorted(entries, key=lambda entry: entry[0][:2]):
        report(copied_bytes)
        copied_bytes += reference.length or 0
        blocks: Iterable[bytes]
        if not files.has(reference):
            absent.append(reference.file)
            if stand_in is None:
                continue
            blocks = stand_in(tensor)
        elif reference.is_message:
            unpacked = files.unpacked(reference)
            tensor.string_data.extend(unpacked.string_data)
            blocks = [unpacked.raw_data]
        else:
            blocks = files.blocks(reference)
        del tensor.external_data[:]
        tensor.ClearField("data_location")
        if reference.is_message and tensor.data_type == TensorProto.STRING:
            continue
        if may_stay_out and (reference.length is None or reference.length > INLINE_BYTES):
            _append(data, blocks, tensor)
        else:
            tensor.raw_data = b"".join(blocks)
    return absent


def _append(data: Path, blocks: Iterable[bytes], tensor: TensorProto) -> None:
    with data.open("ab") as stream:
        stream.write(bytes(-stream.tell() % _PAGE_BYTES))
        offset = stream.tell()
        stream.writelines(blocks)
        length = stream.tell() - offset
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", data.name), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
