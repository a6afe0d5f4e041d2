"""A row of nccl-tests' results, and what such rows tell of the collective that made them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from studio.formats.curves.runs import ANY_KIND, OTHER, Run
from studio.model.errors import InputError, counted

_ELEMENT_BYTES = {"char": 1, "half": 2, "int": 4, "float": 4, "double": 8}
_NEAR_ONE = 0.1
"""Printed bandwidths are rounded, so their ratio is rough."""

HOST_TIME = "its times are the host's (-C 1), not the collective's; run the test again without that option."


@dataclass(frozen=True)
class Row:
    size: int
    count: int
    element: str
    reduces: bool
    rooted: bool
    time_us: float
    algbw: float
    busbw: float
    checked: tuple[bool, bool]
    """Whether the results out of place, and those in place, were checked."""
    wrong: bool


def run_of(rows: Sequence[Row], kind: str | None, ranks: int, notes: list[str], blank_redop: bool | None = None) -> Run:
    """`blank_redop`, for the layouts that print only the columns in use: whether a heading stands over nothing."""
    sized = [row for row in rows if row.size]
    if not sized:
        raise InputError("there are no rows with a size above zero.")
    if wrong := sum(row.wrong for row in sized):
        notes.append(f"the test found wrong results in {counted(wrong, 'row')}; their times were used all the same.")
    points = tuple((float(row.size), row.time_us) for row in sized)
    return Run(points, False, kind, _possible(max(sized, key=lambda row: row.size), blank_redop), ranks)


def _possible(row: Row, blank_redop: bool | None) -> frozenset[str]:
    bits = re.search(r"\d{1,3}", row.element)
    element_bytes = int(bits[0]) // 8 if bits else _ELEMENT_BYTES.get(row.element)
    if not element_bytes:
        return ANY_KIND
    if row.rooted:
        return frozenset({OTHER})
    ratio = row.busbw / row.algbw if row.algbw else None
    never_checked_in_place = row.checked == (True, False)
    if row.count * element_bytes >= row.size:
        if ratio == 0:  # A single rank, whose share is the whole.
            return ANY_KIND
        is_all_reduce = (row.reduces and not never_checked_in_place) or (ratio or 0) > 1 + _NEAR_ONE
        return frozenset({"AllReduce" if is_all_reduce else OTHER})
    if never_checked_in_place or blank_redop:
        return frozenset({"AllToAll"})
    if row.reduces:
        return frozenset({"ReduceScatter"})
    return frozenset({"AllGather"} if all(row.checked) or blank_redop is False else {"AllGather", "AllToAll"})
