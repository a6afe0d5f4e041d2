"""Which boxes the user has folded or unfolded."""

Key = tuple[str, ...]
"""The names on the way down to a box."""
Folds = tuple[tuple[Key, bool], ...]
"""Whether each is open. Boxes that are not listed are as they start."""

ALL_BELOW = ""
"""At the end of a key, this stands for every box inside that has no entry of its own."""


def with_fold(folds: Folds, key: Key, is_open: bool, deep: bool = False) -> Folds:
    """If `deep`, all boxes inside follow."""
    if not deep:
        return tuple(sorted((dict(folds) | {key: is_open}).items()))
    kept = [(other, state) for other, state in folds if other[: len(key)] != key]
    return tuple(sorted([*kept, (key, is_open), ((*key, ALL_BELOW), is_open)]))


def by_child(folds: Folds) -> tuple[dict[str, bool], dict[str, Folds]]:
    """The entries for the children themselves, and those for what is inside each, as seen from there."""
    own: dict[str, bool] = {}
    inside: dict[str, list[tuple[Key, bool]]] = {}
    for key, is_open in folds:
        if len(key) == 1:
            own[key[0]] = is_open
        elif key:
            inside.setdefault(key[0], []).append((key[1:], is_open))
    return own, {name: tuple(entries) for name, entries in inside.items()}
