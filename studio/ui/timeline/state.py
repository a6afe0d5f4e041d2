"""How the user has set the timeline up, as values that need no widget."""

import re
from dataclasses import dataclass, field, replace

from studio.ui.timeline.span import Span

_NUMBERS = re.compile(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?")
_LAST_NUMBER = re.compile(r"(\d{1,9})\D*$")


@dataclass(frozen=True)
class Lanes:
    """Devices go by their IDs, which outlast edits of the cluster."""

    fold_all: bool | None = None
    """None folds them if there are many and they do not fit."""
    folded: frozenset[int] = frozenset()
    unfolded: frozenset[int] = frozenset()
    """These two are the exceptions to `fold_all`."""
    pinned: frozenset[int] = frozenset()
    filter: str = ""
    """Terms parted by commas: part of the name of a device or a stream, a device's number, or a range such as 8-15."""

    def with_fold(self, device: int, folded: bool) -> "Lanes":
        if folded:
            return replace(self, folded=self.folded | {device}, unfolded=self.unfolded - {device})
        return replace(self, folded=self.folded - {device}, unfolded=self.unfolded | {device})

    def with_all_folded(self, folded: bool) -> "Lanes":
        return replace(self, fold_all=folded, folded=frozenset(), unfolded=frozenset())

    def admits_device(self, device: int, name: str) -> bool:
        terms = self._terms()
        return not terms or device in self.pinned or any(_names(term, name.casefold()) for term in terms)

    def admits_stream(self, name: str) -> bool:
        return any(term in name.casefold() for term in self._terms() if not _NUMBERS.fullmatch(term))

    def _terms(self) -> list[str]:
        return [term.strip() for term in self.filter.casefold().split(",") if term.strip()]


@dataclass(frozen=True)
class TimelineState:
    """`lay_out(chart, room, state.memory, state.hosts, state.lanes)` gives the rows that the window shows."""

    span: Span = field(default_factory=Span)
    memory: bool | None = None
    hosts: bool = False
    lanes: Lanes = field(default_factory=Lanes)


def _names(term: str, name: str) -> bool:
    if not (wanted := _NUMBERS.fullmatch(term)):
        return term in name
    own = _LAST_NUMBER.search(name)
    return bool(own and int(wanted[1]) <= int(own[1]) <= int(wanted[2] or wanted[1]))
