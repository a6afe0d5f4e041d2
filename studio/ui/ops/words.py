"""Searching and sorting a column of strings. Python does it piecemeal, so that the GUI thread keeps its turns."""

from collections.abc import Sequence

import numpy as np

from studio.model.arrays import Flags, Ints

_BATCH = 2048
_COMPARED_LETTERS = 192
_LONGEST_NUMBER = 70


def containing(names: Sequence[str], word: str, whole: bool) -> Flags:
    """In any case."""
    word = word.lower()
    found = (word == name.lower() for name in names) if whole else (word in name.lower() for name in names)
    return np.fromiter(found, bool, len(names))


def natural_ranks(names: Sequence[str]) -> Ints:
    """Each name's place in an order in which `layer2` comes before `layer10`."""
    batches = [_keys(names[at : at + _BATCH]) for at in range(0, len(names), _BATCH)]
    keys = np.zeros(len(names), f"S{max((batch.itemsize for batch in batches), default=1)}")
    for number, batch in enumerate(batches):
        keys[number * _BATCH : (number + 1) * _BATCH] = batch
    ranks = np.empty(len(names), np.int64)
    ranks[np.argsort(keys, kind="stable")] = np.arange(len(names))
    return ranks


def _keys(names: Sequence[str]) -> np.ndarray:
    """In lower case, with a zero and its length put before each number."""
    joined = "\0".join([name[:_COMPARED_LETTERS].replace("\0", " ") for name in names])
    text = np.frombuffer(joined.lower().encode(errors="replace"), np.uint8)
    is_digit = (text >= ord("0")) & (text <= ord("9"))
    start, end = np.flatnonzero(np.diff(is_digit, prepend=False, append=False)).reshape(-1, 2).T
    marks = np.column_stack((np.zeros_like(start), np.minimum(end - start, _LONGEST_NUMBER))) + ord("0")
    return np.array(np.insert(text, start.repeat(2), marks.ravel()).tobytes().split(b"\0"), "S")
