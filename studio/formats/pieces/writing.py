"""Writes the pieces, their weights and the manifest."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from onnx import ModelProto, TensorProto

from studio.formats import devices
from studio.formats.documents import encode
from studio.formats.files import read_file
from studio.formats.folders import replacing_files, safe_stems
from studio.formats.onnx.protos import parse_model
from studio.formats.onnx.stamps import pop_stamps
from studio.formats.onnx.weights import WeightFiles, external_tensors, file_of, reference_of
from studio.formats.onnx.wire import INLINE_BYTES
from studio.formats.pieces import manifest
from studio.formats.pieces.cutting import Cutter
from studio.model.errors import InputError, listing
from studio.model.result import Result
from studio.model.source import Source

_PAGE_BYTES = 4096
"""Runtimes map weights that start on a page into memory, and copy the others."""


def write_pieces(result: Result, source: Source, folder: Path, notes: list[str]) -> None:
    project, graph = result.project, result.project.graph
    whole = parse_model(source.content)
    stamps = pop_stamps(whole)
    if [node.name for node in whole.graph.node if node.name not in graph.index] or not whole.graph.node:
        raise InputError(f"the project's copy of {source.name} is not that of its graph; open the ONNX file again.")
    ops = [graph.index[node.name] for node in whole.graph.node]
    all_constant = graph.constant.all()
    homes = [None if graph.constant[op] and not all_constant else int(result.source_partition[op]) for op in ops]
    cutter = Cutter(whole, homes, project.dims)
    order, partitions = cutter.run_order(), project.plan.partitions
    notes += cutter.notes()
    if empty := [partition.name for home, partition in enumerate(partitions) if home not in order]:
        notes.append(f"no piece was written for {listing(empty)}, which has no ops.")

    weight_files = {file_of(tensor) for tensor, _ in external_tensors(whole.graph)}
    taken = [name.removesuffix(".data").removesuffix(".onnx") for name in weight_files - set(stamps)]
    stems = safe_stems([partitions[home].name for home in order], taken)
    sources = [Path(source.folder) / name for name in (*stamps, *weight_files) if "\0" not in name]
    records, absent = [], set()
    with (
        replacing_files(folder, _earlier_export(folder), sources) as scratch,
        closing(WeightFiles(Path(source.folder), stamps, notes)) as files,
    ):
        for home, stem in zip(order, stems, strict=True):
            model = cutter.model_of(home, partitions[home].name)
            data = scratch / f"{stem}.onnx.data"
            absent |= _copy_weights(model, files, data)
            (scratch / f"{stem}.onnx").write_bytes(model.SerializeToString())
            records.append(_record(result, home, model, f"{stem}.onnx", data.name if data.exists() else ""))
        record = manifest.Manifest(
            format=manifest.FORMAT,
            version=manifest.VERSION,
            model=source.name,
            dims=dict(project.dims),
            outputs=tuple(value.name for value in whole.graph.output),
            partitions=records,
            cluster=_cluster(result),
        )
        (scratch / manifest.FILE_NAME).write_bytes(encode(record, indent=1))
    if absent:
        notes.append(
            f"the weights in {listing(sorted(absent))} are absent, so the pieces refer to the same name; "
            f"they run once that is in {folder}."
        )


def _cluster(result: Result) -> dict[str, object]:
    """Without a header of its own, which would be taken for the manifest's once a tool had sorted the keys."""
    document = devices.to_document(result.project.cluster)
    return {key: value for key, value in document.items() if key not in ("format", "version")}


def _record(result: Result, home: int, model: ModelProto, file: str, data: str) -> manifest.PieceRecord:
    partition, figures = result.project.plan.partitions[home], result.placement.partitions[home]
    return manifest.PieceRecord(
        name=partition.name,
        file=file,
        data=data,
        device=figures.devices[0],
        devices=figures.devices if len(figures.devices) > 1 else (),
        backend=figures.backend,
        replication=partition.replication,
        execution_units=partition.execution_units,
        options=dict(partition.options) or None,
        concat=partition.concat,
        color=partition.color,
        inputs=[value.name for value in model.graph.input],
        outputs=[value.name for value in model.graph.output],
    )


def _earlier_export(folder: Path) -> list[str]:
    """The files that an export of ours left there, which are the only ones that we may replace."""
    try:
        earlier = manifest.parse(read_file(folder / manifest.FILE_NAME), [])
    except InputError:
        return []
    names = [name for piece in earlier.partitions for name in (piece.file, piece.data)]
    ours = [name for name in names if name.endswith((".onnx", ".onnx.data"))]
    return [manifest.FILE_NAME, *ours] if earlier.format == manifest.FORMAT else []


def _copy_weights(model: ModelProto, files: WeightFiles, data: Path) -> set[str]:
    """Point the model's tensors at copies in `data`, and return the names of the files that are absent."""
    absent = set()
    entries = [(reference_of(tensor), tensor, may_stay_out) for tensor, may_stay_out in external_tensors(model.graph)]
    # In the order of the file, since a gzipped one can only be read forwards.
    for reference, tensor, may_stay_out in sorted(entries, key=lambda entry: entry[0][:2]):
        if not files.has(reference):
            absent.add(reference.file)
            continue
        del tensor.external_data[:]
        tensor.ClearField("data_location")
        blocks: Iterable[bytes] = files.blocks(reference)
        if reference.is_message:
            unpacked = files.unpacked(reference)
            if unpacked.data_type == TensorProto.STRING:
                tensor.string_data.extend(unpacked.string_data)
                continue
            blocks = [unpacked.raw_data]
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
