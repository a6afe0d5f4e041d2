"""Writing several files that belong together, all or nothing, and naming files after things."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from studio.model.errors import InputError, listing

_MAX_STEM = 60
_WINDOWS_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def safe_stems(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """For each name, one that any file system takes, and that differs from the others in more than letter case."""
    used, stems = {name.lower() for name in taken}, []
    for name in names:
        plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:_MAX_STEM] or "partition"
        stem, number = plain, 1
        while stem.lower() in used or _WINDOWS_DEVICES.fullmatch(stem):
            number += 1
            stem = f"{plain}-{number}"
        used.add(stem.lower())
        stems.append(stem)
    return stems


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be made a folder: {error.strerror or error}.") from error


@contextmanager
def replacing_files(folder: Path, outdated: Iterable[str], protected: Iterable[Path]) -> Iterator[Path]:
    """Yield a scratch folder, whose files then take the place of the `outdated` ones in `folder`.

    No other file is touched, nor ever a `protected` one. On any failure the folder stays as it was.
    """
    missing = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    make_folder(folder)
    try:
        present = {path.name for path in folder.iterdir() if path.is_file()}
        old = sorted(present.intersection(outdated))
        kept = {os.path.realpath(path) for path in protected}
        if any(os.path.realpath(folder / name) in kept for name in old):
            raise InputError(f"{folder} holds the model that is open; choose another folder.")
        scratch = Path(tempfile.mkdtemp(".part", ".", folder))
        try:
            (scratch / "new").mkdir()
            yield scratch / "new"
            _swap(folder, scratch, old)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{folder}: cannot be written: {error.strerror or error}. Nothing in it was changed."
        ) from error
    finally:
        for made in missing:
            with suppress(OSError):
                made.rmdir()  # It succeeds only where nothing was written.


def _swap(folder: Path, scratch: Path, old: list[str]) -> None:
    # An index such as a manifest leaves first and arrives last, so it never lists what is not there.
    new = sorted((scratch / "new").iterdir(), key=lambda path: (path.suffix == ".json", path.name))
    if others := [path.name for path in new if path.name not in old and os.path.lexists(folder / path.name)]:
        raise InputError(f"{folder} already has {listing(others)}, not from an earlier export; choose another folder.")
    for path in new:
        with path.open("rb+") as stream:
            os.fsync(stream.fileno())
    (scratch / "old").mkdir()
    moves = [(folder / name, scratch / "old" / name) for name in sorted(old, key=lambda n: not n.endswith(".json"))]
    moves += [(path, folder / path.name) for path in new]
    done = []
    try:
        for source, target in moves:
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise
