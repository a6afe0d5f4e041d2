"""Outcomes side by side, each against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from studio.workflow.alignment import aligned
from studio.workflow.comparison.differences import differences
from studio.workflow.comparison.figures import Change, Figure
from studio.workflow.comparison.outcome import Outcome

CURRENT = "Current"


@dataclass(frozen=True, eq=False)
class Entry:
    name: str
    outcome: Outcome
    baseline: Outcome | None
    """What it is told against, which for the baseline is itself."""

    @property
    def is_baseline(self) -> bool:
        return self.outcome is self.baseline

    @cached_property
    def differences(self) -> list[str]:
        return differences(self.baseline, self.outcome) if self.baseline and not self.is_baseline else []

    @property
    def remark(self) -> str:
        told = "the baseline" if self.is_baseline else "; ".join(self.differences) or "as the baseline"
        return "; ".join(["invalid plan"] * bool(self.outcome.problems) + [told] * bool(self.baseline))

    def change(self, figure: Figure) -> Change | None:
        return self.outcome.change(figure, self.baseline) if self.baseline and not self.is_baseline else None


def columns_of(entries: Sequence[Entry]) -> list[Figure]:
    """Every figure of any of their headlines, those of the current one first."""
    found: dict[str, Figure] = {}
    for entry in sorted(entries, key=lambda each: each.name != CURRENT):
        for figure in entry.outcome.figures:
            found.setdefault(figure.name, figure)
    return list(found.values())


def as_text(entries: Sequence[Entry]) -> str:
    columns = columns_of(entries)
    rows = [("Scenario", *(figure.title for figure in columns))]
    for entry in entries:
        rows.append((entry.name, *(entry.outcome.text(figure) for figure in columns)))
        if not entry.is_baseline:
            rows.append(("", *(change.text if (change := entry.change(figure)) else "" for figure in columns)))
    return "\n".join([*aligned(rows, 1), "", *aligned([(entry.name, entry.remark) for entry in entries], 2)])


def as_json(entries: Sequence[Entry]) -> list[dict[str, Any]]:
    names = [figure.name for figure in columns_of(entries)]

    def ratio(entry: Entry, name: str) -> float | None:
        old, new = entry.baseline.values[name] if entry.baseline else 0.0, entry.outcome.values[name]
        return new / old if old else None if new or not entry.baseline else 1.0

    return [
        {
            "name": entry.name,
            "baseline": entry.is_baseline,
            "valid": not entry.outcome.problems,
            "figures": {name: entry.outcome.values[name] for name in names},
            "ratios": {name: ratio(entry, name) for name in names},
            "differences": entry.differences,
        }
        for entry in entries
    ]
