"""The column types that graphs and timelines are made of."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

NONE = -1
"""In a column of indices: no entry."""


def ints(values: Iterable[int] = ()) -> Ints:
    return np.fromiter(values, np.int64)


def offsets(lengths: Ints) -> Ints:
    """Where each of several consecutive runs starts, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(lengths))).astype(np.int64)


def freeze(*columns: object) -> None:
    """Make arrays read-only, so that a value shared by the undo stack and the caches cannot change under them."""
    for column in columns:
        if isinstance(column, np.ndarray):
            column.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Ragged:
    """Rows of indices of any length (CSR): row `i` is `items[starts[i]:starts[i + 1]]`."""

    starts: Ints
    items: Ints

    def __post_init__(self) -> None:
        freeze(self.starts, self.items)

    @classmethod
    def from_pairs(cls, rows: Ints, items: Ints, row_count: int) -> Self:
        """Group `items` by their row, keeping their order within it."""
        return cls(offsets(np.bincount(rows, minlength=row_count)), items[np.argsort(rows, kind="stable")])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.items[self.starts[row] : self.starts[row + 1]]

    @cached_property
    def rows(self) -> Ints:
        """The row of each entry of `items`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    def transposed(self, row_count: int) -> "Ragged":
        return Ragged.from_pairs(self.items, self.rows, row_count)

    def take(self, rows: Ints) -> "Ragged":
        lengths = self.starts[rows + 1] - self.starts[rows]
        starts = offsets(lengths)
        return Ragged(starts, self.items[np.arange(starts[-1]) + np.repeat(self.starts[rows] - starts[:-1], lengths)])

    def lists(self) -> list[list[int]]:
        items, starts = self.items.tolist(), self.starts.tolist()
        return [items[starts[row] : starts[row + 1]] for row in range(len(self))]


@dataclass(frozen=True, eq=False)
class Labels:
    """A column of strings that repeat, each stored once."""

    codes: Ints
    names: tuple[str, ...]

    def __post_init__(self) -> None:
        freeze(self.codes)

    @classmethod
    def of(cls, values: Iterable[str]) -> Self:
        column = list(values)
        code_of = {name: code for code, name in enumerate(dict.fromkeys(column))}
        return cls(ints(map(code_of.__getitem__, column)), tuple(code_of))

    def __getitem__(self, row: int) -> str:
        return self.names[int(self.codes[row])]

    def among(self, wanted: Iterable[str]) -> Flags:
        wanted = set(wanted)
        return np.array([name in wanted for name in self.names], dtype=bool)[self.codes]

    def list(self) -> list[str]:
        return [self.names[code] for code in self.codes.tolist()]


def unique_pairs(first: Ints, second: Ints) -> tuple[Ints, Ints]:
    """The distinct pairs of two columns of indices, sorted."""
    width = int(second.max(initial=0)) + 1
    keys = np.sort(first * width + second)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    return keys // width, keys % width


def sum_by(groups: Ints, values: Ints, group_count: int) -> Ints:
    """Exact integer sums per group; `np.bincount` would round them to floats."""
    sums = np.zeros(group_count, np.int64)
    np.add.at(sums, groups, values)
    return sums
