"""A command as a record, and the usual tests of whether one applies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from studio.ui.document import Document


def always(document: Document) -> bool:
    return True


def has_model(document: Document) -> bool:
    return document.snapshot is not None


def has_plan(document: Document) -> bool:
    return document.planned is not None


def has_trace(document: Document) -> bool:
    return document.is_trace


def has_ops(document: Document) -> bool:
    return len(document.selection.ops) > 0


@dataclass(frozen=True)
class Command:
    title: str
    run: Callable[[], object]
    keys: str = ""
    """Several are parted by `|`."""
    enabled: Callable[[Document], bool] = has_model
    checked: Callable[[Document], bool] | None = None


@dataclass(frozen=True)
class Submenu:
    title: str
    entries: Callable[[], list["Entry"]]
    """Called each time it opens, so it may list what is in the project."""
    enabled: Callable[[Document], bool] = has_model


Entry = Command | Submenu | None
"""None is a separator."""


def unless_trace(entries: list[Entry], but: tuple[str, ...] = ()) -> list[Entry]:
    """The same entries, off while a trace is open, save those whose titles are in `but`."""
    tests: dict[Callable[[Document], bool], Callable[[Document], bool]] = {}  # Shared, so that each is made once.

    def guarded(entry: Command | Submenu) -> Entry:
        return replace(entry, enabled=tests.setdefault(entry.enabled, partial(_without_trace, entry.enabled)))

    return [guarded(entry) if entry and entry.title.replace("&", "") not in but else entry for entry in entries]


def _without_trace(test: Callable[[Document], bool], document: Document) -> bool:
    return not document.is_trace and test(document)
