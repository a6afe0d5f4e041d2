"""Flags for the fields of a record, and the record back from them."""

import argparse
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, TypeVar

from studio.model.errors import InputError
from studio.model.options import Option, Switch, options_of

Value = TypeVar("Value")
Group = argparse._ArgumentGroup


def checked(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """As a flag's `type`, so that argparse names the flag in the error."""

    def parse_word(text: str) -> Value:
        try:
            return parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parse_word


def add_described(group: Group, record: type, only: Iterable[str] | None = None, prefix: str = "") -> None:
    """A flag for each field that the record describes. One that is left out stays None, and changes nothing."""
    options = options_of(record)
    for name in options if only is None else only:
        flag, option = f"--{prefix}{name}".replace("_", "-"), options[name]
        meaning = _help(option, getattr(record, name))
        if isinstance(option, Switch):
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
        else:
            group.add_argument(flag, type=checked(option.parse), metavar=option.placeholder, help=meaning)


def given(arguments: argparse.Namespace, record: type, prefix: str = "") -> dict[str, Any]:
    """The record's fields whose flags were not left out."""
    values = {field.name: getattr(arguments, prefix + field.name, None) for field in fields(record)}
    return {name: value for name, value in values.items() if value is not None}


def _help(option: Option, default: object) -> str:
    if isinstance(option, Switch):
        told = "on" if default else ""
    elif default is None:
        told = getattr(option, "blank", "")
    else:
        told = f"{default:g}" if isinstance(default, float) else str(default)
    return option.meaning.replace("%", "%%") + (f" Default: {told}." if told else "")
