"""Getting bytes from and to the disk: gzip on the way in, all or nothing on the way out."""

import codecs
import gzip
import mmap
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from studio.model.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"
MAX_UNPACKED_BYTES = 4 * 2**30
HEAD_BYTES = 64 * 2**10

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True, eq=False)
class InputFile:
    path: Path
    data: bytes | mmap.mmap
    """Unpacked. A plain file is mapped, so that what a reader skips is never loaded."""
    was_packed: bool = False

    @property
    def stem(self) -> str:
        return Path(self.path.name.removesuffix(".gz")).stem

    @cached_property
    def head(self) -> str:
        """The first part as text, for telling formats apart."""
        start = self.data[:HEAD_BYTES]
        return start.decode(_declared_encoding(start) or "utf-8", errors="replace")

    @cached_property
    def text(self) -> str:
        data = self.data[:]
        encoding = _declared_encoding(data)
        try:
            return data.decode(encoding or "utf-8")
        except UnicodeDecodeError as error:
            if encoding:
                raise InputError(f"byte {error.start:,} is not valid {encoding} text; is the file cut off?") from error
            return data.decode("cp1252", errors="replace")


def _declared_encoding(data: bytes) -> str | None:
    marked = next((encoding for mark, encoding in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    if marked or len(data) < 4:
        return marked
    zeros = (data[0] == 0, data[1] == 0, data[2] == 0, data[3] == 0)
    return {(False, True, False, True): "utf-16-le", (True, False, True, False): "utf-16-be"}.get(zeros)


def read_file(path: Path) -> InputFile:
    try:
        with path.open("rb") as stream:
            start = stream.peek(len(GZIP_MAGIC))
            if not start:
                raise InputError("the file is empty.")
            if start.startswith(GZIP_MAGIC):
                return InputFile(path, _unpack(gzip.GzipFile(fileobj=stream)), was_packed=True)
            if not stream.seekable():
                return InputFile(path, stream.read())
            return InputFile(path, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"the gzip data is damaged or cut off ({error}).") from error
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}.") from error


def peek_file(path: Path) -> InputFile | None:
    """Only the start of a file, unpacked; None for a pipe, which can be read but once, and for what is unreadable."""
    try:
        if not path.is_file():
            return None
        with path.open("rb") as stream:
            start = stream.read(HEAD_BYTES)
        if start.startswith(GZIP_MAGIC):
            return InputFile(path, zlib.decompressobj(wbits=31).decompress(start, HEAD_BYTES), was_packed=True)
    except (OSError, zlib.error):
        return None
    return InputFile(path, start) if start else None


def _unpack(stream: gzip.GzipFile) -> bytes:
    pieces, size = [], 0
    while piece := stream.read(2**24):
        size += len(piece)
        if size > MAX_UNPACKED_BYTES:
            raise InputError(f"unpacks to more than {MAX_UNPACKED_BYTES // 2**30} GiB, which is the limit.")
        pieces.append(piece)
    return b"".join(pieces)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write, and then move it over `path`. On any failure the old file stays whole."""
    target = path.resolve()
    scratch = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        scratch.touch(exist_ok=False)
        try:
            yield scratch
            with scratch.open("rb+") as stream:
                os.fsync(stream.fileno())
            if target.is_file():
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}.") from error


def write_file(path: Path, data: bytes, pack: bool = False) -> None:
    """Write atomically, gzipped if asked or if the name ends in `.gz`."""
    with replacing(path) as scratch:
        scratch.write_bytes(gzip.compress(data, compresslevel=6, mtime=0) if pack or path.suffix == ".gz" else data)
