"""What a file of collective times holds, and how to tell which collective was measured."""

import re
from dataclasses import dataclass, replace

from studio.model.curve import CURVE_KINDS
from studio.model.errors import InputError, listing, suggestion

OTHER = "another collective"
"""As a kind: one that we keep no curve for, such as a broadcast."""
ANY_KIND = frozenset({*CURVE_KINDS.values(), OTHER})

_SPELLINGS = {
    "AllReduce": "all[-_ ]?reduce",
    "AllGather": "all[-_ ]?gather",
    "ReduceScatter": "reduce[-_ ]?scatter",
    "AllToAll": "all[-_ ]?(?:to|2)[-_ ]?all|(?<![a-z0-9])a2a(?![a-z0-9])",
}
_OTHER_SPELLINGS = "broadcast|send[-_ ]?recv|hypercube|reduce|gather|scatter"


@dataclass(frozen=True)
class Run:
    """One sweep over sizes."""

    points: tuple[tuple[float, float], ...]
    """Bytes and microseconds."""
    of_output: bool = False
    kind: str | None = None
    """As the file states it."""
    possible: frozenset[str] = ANY_KIND
    """The kinds that its columns and ratios allow."""
    ranks: int = 0
    """Zero if the file does not tell."""


@dataclass(frozen=True)
class CurveFile:
    runs: tuple[Run, ...]

    def identified(self, name: str, given: str | None, notes: list[str]) -> list[Run]:
        """The runs to use, each with its kind. `name` is the file's, and `given` the kind that the user asked for."""
        guesses = [_guess(run, name) for run in self.runs]
        told = dict.fromkeys(kind for kind, _ in guesses if kind)
        if given:
            # A file of several collectives gives the one asked for; any other is taken at the user's word.
            fitting = [run for run, (kind, _) in zip(self.runs, guesses, strict=True) if kind == given]
            if fitting and len(fitting) < len(self.runs):
                notes.append(f"only its runs of {given} were used: {len(fitting)} of {len(self.runs)}.")
            elif len(told) > 1:
                raise InputError(f"it holds {listing(told)}, but no {given}.")
            elif not fitting and told:
                kind, basis = next(guess for guess in guesses if guess[0])
                notes.append(f"used for {given}, as asked, though by its {basis} it measures {kind}.")
            elif not all(given in run.possible for run in self.runs):
                notes.append(f"used for {given}, as asked, though its columns and ratios do not fit that.")
            return [replace(run, kind=given) for run in fitting or self.runs]
        if any(kind is None for kind, _ in guesses):
            raise InputError(f"which collective it measures cannot be told. Give it as {_flag(name)}.")
        if set(told) == {OTHER}:
            raise InputError(
                f"it seems to measure none of {listing(CURVE_KINDS)}. If it does, give it as {_flag(name)}."
            )
        if OTHER in told:
            notes.append(f"its runs of collectives other than {listing(CURVE_KINDS)} were left out.")
        for kind, basis in dict.fromkeys(guesses):
            if kind != OTHER and basis != _STATED:
                notes.append(f"guessed {kind} from its {basis}. If that is wrong, give it as {_flag(name)}.")
        return [replace(run, kind=kind) for run, (kind, _) in zip(self.runs, guesses, strict=True) if kind != OTHER]


_STATED = "own text"


def _guess(run: Run, name: str) -> tuple[str | None, str]:
    """The kind, and what tells it."""
    if run.kind:
        return run.kind, _STATED
    if (named := kind_in(name)) in run.possible - {OTHER}:
        return named, "name"
    return next(iter(run.possible)) if len(run.possible) == 1 else None, "columns and ratios"


def _flag(name: str) -> str:
    return f"--curve {'|'.join(CURVE_KINDS)}={name}"


def kind_in(text: str) -> str | None:
    """The one collective that a name such as `all_reduce_perf` mentions."""
    found = [kind for kind, spelling in _SPELLINGS.items() if re.search(spelling, text, re.IGNORECASE)]
    if not found and re.search(_OTHER_SPELLINGS, text, re.IGNORECASE):
        return OTHER
    return found[0] if len(found) == 1 else None


def kind_named(word: str) -> str:
    """From the user's word for a collective, in any case and with or without separators."""
    letters = re.sub(r"[-_ ]", "", word.lower())
    if letters not in CURVE_KINDS:
        raise InputError(f"'{word}' is not one of {', '.join(CURVE_KINDS)}.{suggestion(word, CURVE_KINDS)}")
    return CURVE_KINDS[letters]
