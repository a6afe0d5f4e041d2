"""Autosaves: a project, and beside it a note of what it was called."""

from dataclasses import dataclass
from pathlib import Path

from studio.formats import project_file
from studio.formats.documents import Record, check_header, convert, encode
from studio.formats.files import write_file
from studio.formats.json_text import parse_json
from studio.model.errors import InputError
from studio.model.project import Project

FORMAT, VERSION = "studio-recovery", 1


class _Note(Record):
    format: str
    version: int
    title: str
    original: str | None = None


@dataclass(frozen=True)
class Autosaved:
    file: Path
    title: str
    original: Path | None
    """Where the user last saved it."""


def write(autosaved: Autosaved, project: Project) -> None:
    original = str(autosaved.original.absolute()) if autosaved.original else None
    write_file(autosaved.file.with_suffix(".json"), encode(_Note(FORMAT, VERSION, autosaved.title, original)))
    project_file.save(project, autosaved.file)


def found_in(folder: Path) -> list[Autosaved]:
    """The newest first."""
    try:
        files = sorted(folder.glob("*.studio"), key=lambda file: -file.stat().st_mtime)
    except OSError:
        return []
    return [_described(file) for file in files]


def remove(file: Path) -> None:
    for each in (file, file.with_suffix(".json")):
        each.unlink(missing_ok=True)


def _described(file: Path) -> Autosaved:
    """The project is worth having even if its note is lost."""
    try:
        document = parse_json(file.with_suffix(".json").read_bytes())
        check_header(document, FORMAT, VERSION)
        note = convert(document, _Note)
    except (OSError, InputError):
        return Autosaved(file, "a project", None)
    return Autosaved(file, note.title, Path(note.original) if note.original else None)
