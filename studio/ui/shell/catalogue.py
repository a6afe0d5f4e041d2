"""The menus as one flat list, for the palette and the sheet of keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from PySide6.QtGui import QKeySequence

from studio.ui.commands.records import Command, Entry, Submenu
from studio.ui.document import Document


@dataclass(frozen=True)
class Listed:
    menu: str
    title: str
    """With those of its submenus."""
    command: Command
    applies: bool

    @property
    def keys(self) -> str:
        native = QKeySequence.SequenceFormat.NativeText
        return " or ".join(QKeySequence(keys).toString(native) for keys in self.command.keys.split("|") if keys)


def catalogue(menus: Mapping[str, list[Entry]], document: Document) -> list[Listed]:
    """A submenu that does not apply is left out."""

    def walk(menu: str, above: str, entries: list[Entry]) -> Iterator[Listed]:
        for entry in entries:
            if isinstance(entry, Command):
                yield Listed(menu, above + plain(entry.title), entry, entry.enabled(document))
            elif isinstance(entry, Submenu) and entry.enabled(document):
                yield from walk(menu, f"{above}{plain(entry.title)} › ", entry.entries())

    return [listed for title, entries in menus.items() for listed in walk(plain(title), "", entries)]


def plain(title: str) -> str:
    """Without the mark of its mnemonic."""
    return "&".join(part.replace("&", "") for part in title.split("&&"))


def matching(listed: list[Listed], query: str) -> list[Listed]:
    """The best first: those that apply, and then by how directly the title has the words."""
    words = query.casefold().split()
    scored = [(not each.applies, score, at) for at, each in enumerate(listed) if (score := _score(each, words)) >= 0]
    return [listed[at] for *_, at in sorted(scored)]


def _score(listed: Listed, words: list[str]) -> int:
    """Less is better; below zero is no match."""
    title = listed.title.casefold()
    initials = "".join(word[0] for word in title.split() if word[0].isalnum())
    around = f"{listed.menu} {listed.keys}".casefold()
    total = 0
    for word in words:
        ways = (title.startswith(word), f" {word}" in title, word in title, word in initials, word in around)
        if True not in ways:
            return -1
        total += ways.index(True)
    return total
