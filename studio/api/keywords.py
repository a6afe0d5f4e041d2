"""Keyword arguments as the command line's options of the same names."""

from collections.abc import Mapping
from typing import Any

from studio.model.errors import InputError, at, suggestion
from studio.model.options import options_of

Value = str | int | float | bool | None


def sorted_into(keywords: Mapping[str, Value], *records: type) -> list[dict[str, Any]]:
    """The checked fields for each record. None stands for an option's default."""
    known = {name: record for record in records for name in options_of(record)}
    found: dict[type, dict[str, Any]] = {record: {} for record in records}
    for name, value in keywords.items():
        if name not in known:
            raise InputError(f"there is no option '{name}' here.{suggestion(name, known)}")
        record = known[name]
        with at(name):
            found[record][name] = getattr(record, name) if value is None else options_of(record)[name].parse(str(value))
    return list(found.values())
