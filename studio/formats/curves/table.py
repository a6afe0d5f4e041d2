"""A curve as CSV: with the header `bytes,time_us`, or Lancet's supplement, which has none and counts elements."""

import re
from collections.abc import Iterator, Mapping

from studio.formats.curves.runs import CurveFile, Run, kind_in
from studio.formats.files import InputFile
from studio.formats.tables import DELIMITERS, TIME_HEADING, Table, find_table
from studio.model.errors import InputError, at, counted
from studio.model.units import SIZE

ELEMENT_BYTES = 4

_SIZE_HEADING = (
    r"(?=.)(?:(?:message_?|msg_?|num_?|n)?(?:size|bytes))?(?:_?(?:in_)?(?P<unit>[kmg]i?b|b|bytes|elements))?"
)
_HEADINGS = {"size": _SIZE_HEADING, "time": TIME_HEADING}
_KIND_HEADING = "collective|op|operation|kind"
_NUMBER = r"""["']?[-+]?\d[\d.,_ \u00a0\u202f']*(?:[eE][-+]?\d+)?["']?"""
_LANCET_ROW = re.compile(rf"\s*{_NUMBER}\s*[{DELIMITERS}]\s*{_NUMBER}[\s{DELIMITERS}]*")
_MAX_ROW_LENGTH = 200


def sniff(file: InputFile) -> bool:
    return find_table(file.head, _HEADINGS) is not None or _first_bare_row(file.head) is not None


def read(file: InputFile, notes: list[str]) -> CurveFile:
    table, shift = find_table(file.text, _HEADINGS | {"kind": _KIND_HEADING}) or find_table(file.text, _HEADINGS), 0
    if table is None:
        table, shift = _with_lancets_header(file.text), 1
        notes.append("with no header, it was read as Lancet's: float32 elements of the output, and microseconds.")
    elif not table.units["time"]:
        notes.append("the time column names no unit, so plain numbers were taken as microseconds.")
    by_kind: dict[str | None, list[tuple[float, float]]] = {}
    empty = 0
    for line, cells in _rows(table, shift):
        with at(f"line {line}"):
            size, time_us = _size(table, cells), table.quantity(cells, "time")
        if size:
            by_kind.setdefault(kind_in(cells.get("kind", "")), []).append((size, time_us))
        empty += not size
    if not by_kind:
        raise InputError("there are no rows with a size above zero.")
    if empty:
        notes.append(f"{counted(empty, 'row')} of size zero left out.")
    return CurveFile(tuple(Run(tuple(points), _counts_elements(table), kind) for kind, points in by_kind.items()))


def _counts_elements(table: Table) -> bool:
    return table.units["size"] == "elements"


def _rows(table: Table, shift: int) -> Iterator[tuple[int, dict[str, str]]]:
    """With the file's own line numbers, where a header was put in front of it."""
    try:
        for line, cells in table.rows():
            yield line - shift, cells
    except InputError as error:
        if not shift:
            raise
        line = int(re.findall(r"\d+", str(error))[0]) - shift
        raise InputError(f"line {line}: a row should be two numbers, the elements and the microseconds.") from error


def _size(table: Table, cells: Mapping[str, str]) -> float:
    cell, unit = cells["size"], table.units["size"]
    is_count = unit in ("", "b", "bytes", "elements") and cell[-1:].isdigit()
    if not is_count:
        return table.quantity(cells, "size", SIZE)
    # A count is whole, so three digits after a mark are thousands. Lancet itself writes floats between commas.
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+" if table.delimiter == "," else r"[1-9]\d{0,2}([.,]\d{3})+", cell):
        cell = re.sub("[.,]", "", cell)
    count = table.quantity({"count": cell}, "count", SIZE)
    return count * ELEMENT_BYTES if _counts_elements(table) else count


def _first_bare_row(text: str) -> str | None:
    """Other text above it might be a header that says the sizes are something else, so none is allowed."""
    lines = (line for line in text.splitlines() if line.strip(f' "{DELIMITERS}') and not line.lstrip().startswith("#"))
    first = next(lines, "")
    return first if len(first) <= _MAX_ROW_LENGTH and _LANCET_ROW.fullmatch(first) else None


def _with_lancets_header(text: str) -> Table:
    first = _first_bare_row(text)
    if first is None:
        raise InputError("no header with the columns bytes and time_us was found.")
    delimiter = next((delimiter for delimiter in DELIMITERS if delimiter != "," and delimiter in first.strip()), ",")
    header = f"elements{delimiter}time_us\n"
    return Table(header + text, delimiter, 1, 2, {"size": 0, "time": 1}, {"size": "elements", "time": "us"})
