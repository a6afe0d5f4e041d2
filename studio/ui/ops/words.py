"""Searching and sorting a column of strings. Python does it piecemeal, so that the GUI thread keeps its turns."""

import re
from collections.abc import Sequence

import numpy as np

from studio.model.arrays import Flags, Ints

_BATCH = 2048
_COMPARED_BYTES = 192
_NUMBER = re.compile(r"\d+")


def containing(names: Sequence[str], word: str, whole: bool) -> Flags:
    """In any case."""
    word = word.lower()
    found = (word == name.lower() for name in names) if whole else (word in name.lower() for name in names)
    return np.fromiter(found, bool, len(names))


def natural_ranks(names: Sequence[str]) -> Ints:
    """Each name's place in an order in which `layer2` comes before `layer10`."""
    batches = [np.array(list(map(_key, names[at : at + _BATCH])), "S") for at in range(0, len(names), _BATCH)]
    keys = np.zeros(len(names), f"S{max((batch.itemsize for batch in batches), default=1)}")
    for number, batch in enumerate(batches):
        keys[number * _BATCH : (number + 1) * _BATCH] = batch
    ranks = np.empty(len(names), np.int64)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(names))
    return ranks


def _key(name: str) -> bytes:
    return _NUMBER.sub(_by_length, name.lower()).encode(errors="replace")[:_COMPARED_BYTES]


def _by_length(number: re.Match[str]) -> str:
    return f"0{chr(48 + min(len(number[0]), 70))}{number[0]}"
