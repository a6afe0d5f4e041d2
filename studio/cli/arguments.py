"""The options, and the request that they make."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from studio import __version__
from studio.engine.partition.job import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.model.project import MAX_CONTEXTS, MAX_MICROBATCHES, PRECISIONS, Settings, Times
from studio.workflow.exports import SUFFIXES
from studio.workflow.opening import Request
from studio.workflow.sizing import MAX_DIM

_DESCRIPTIONS = {
    "": "Open the window; with no file, on an example. 'partition-studio run --help' tells of work with no display.",
    "run": "Partition and simulate with no display, and print a report. "
    "Exit status: 0 done, 1 the plan is invalid or none was found, 2 bad input.",
}


def parse(words: list[str]) -> tuple[str, argparse.Namespace]:
    command = words.pop(0) if words and words[0] and words[0] in _DESCRIPTIONS else ""
    parser = argparse.ArgumentParser(
        f"partition-studio {command}".strip(), description=_DESCRIPTIONS[command], allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"partition-studio {__version__}")
    parser.add_argument(
        "files",
        nargs="+" if command else "*",
        metavar="FILE",
        help="a model or project, and profiles, devices or a plan",
    )
    _add_inputs(parser.add_argument_group("input"))
    _add_partitioning(parser.add_argument_group("partitioning"))
    _add_simulation(parser.add_argument_group("simulation"))
    if command:
        _add_outputs(parser.add_argument_group("output"))
    return command, parser.parse_intermixed_args(words)


def _add_inputs(group: Any) -> None:
    add = group.add_argument
    add("--devices", metavar="FILE|PRESET", help="a device file, or presets such as 4xA100-80GB (the default)")
    add("--profile", action="append", default=[], metavar="FILE", help="measured op times (repeatable)")
    add("--profile-device", metavar="NAME", help="the device or preset that was measured; others get scaled times")
    add("--dim", action="append", default=[], type=_dim, metavar="NAME=N", help="a symbolic dimension (repeatable)")


def _add_partitioning(group: Any) -> None:
    add = group.add_argument
    add("--plan", metavar="FILE", help="a hand-made plan")
    add("--strategy", choices=STRATEGIES, help="default: balanced, unless a plan or a project is given")
    add("--stages", type=_count(2**20), metavar="N", help="devices to spread over (default: all)")
    add("--contexts", type=_count(MAX_CONTEXTS), metavar="N", help="sets of inputs and outputs that a partition holds")


def _add_simulation(group: Any) -> None:
    add = group.add_argument
    add("--microbatches", type=_count(MAX_MICROBATCHES), metavar="N", help="requests in flight (default: 1)")
    add("--precision", choices=PRECISIONS, help="replace every floating-point type in the graph")
    add("--times", choices=get_args(Times), help="a profile's times: scaled (default), as measured, or left aside")


def _add_outputs(group: Any) -> None:
    add = group.add_argument
    add("--export", action="append", default=[], type=Path, metavar="FILE", help=f"by suffix: {' '.join(SUFFIXES)}")
    add("--json", action="store_true", help="print the report as JSON")


def _count(most: int) -> Callable[[str], int]:
    def parse_count(text: str) -> int:
        if not text.strip().isdecimal() or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 to {most:,}")
        return int(text)

    return parse_count


def _dim(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"'{text}' should be NAME=N, as in batch=8")
    return name.strip(), _count(MAX_DIM)(value)


def to_request(arguments: argparse.Namespace) -> Request:
    def given(record: type) -> dict[str, Any]:
        values = {field.name: getattr(arguments, field.name, None) for field in fields(record)}
        return {name: value for name, value in values.items() if value is not None}

    return Request(
        files=arguments.files,
        devices=arguments.devices,
        profiles=arguments.profile,
        profile_device=arguments.profile_device,
        plan=arguments.plan,
        dims=dict(arguments.dim),
        strategy=arguments.strategy,
        options=PartitionOptions(**given(PartitionOptions)),
        settings=given(Settings),
    )
