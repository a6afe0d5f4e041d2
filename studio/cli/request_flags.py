"""The flags that all commands share: what to open, how to partition it, and how to simulate it."""

import argparse
import os

from studio.cli.flags import Group, add_described, checked, given
from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.formats.curves.runs import kind_named
from studio.model.curve import CURVE_KINDS
from studio.model.errors import InputError
from studio.model.options import Count, options_of
from studio.model.project import Settings
from studio.model.recipe import OverlapOptions
from studio.model.scale import Scale
from studio.workflow.opening import DEFAULT_STRATEGY, Request
from studio.workflow.sizing import MAX_DIM

_FEW_STRATEGIES = 2
"""An option that no more than these read is listed under their names."""


def add_request_flags(parser: argparse.ArgumentParser) -> None:
    _add_inputs(parser.add_argument_group("input"))
    _add_partitioning(parser)
    _add_simulation(parser.add_argument_group("simulation"))
    add_described(parser.add_argument_group("overlap of compute and communication"), OverlapOptions)


def to_request(arguments: argparse.Namespace) -> Request:
    overlap = given(arguments, OverlapOptions)
    return Request(
        files=arguments.files,
        devices=arguments.devices,
        profiles=arguments.profile,
        profile_device=arguments.profile_device,
        plan=arguments.plan,
        dims=dict(arguments.dim),
        strategy=arguments.strategy,
        options=PartitionOptions(**given(arguments, PartitionOptions)),
        settings=given(arguments, Settings) | ({"scales": tuple(arguments.scale)} if arguments.scale else {}),
        curves=arguments.curve,
        scenario=arguments.scenario,
        overlap=OverlapOptions(**overlap) if overlap else None,
    )


def _add_inputs(group: Group) -> None:
    add = group.add_argument
    devices = "A device file, or presets. Default: what the input brings, else 4xA100-80GB."
    add("--devices", metavar="FILE|PRESET", help=devices)
    dim = "The value of a symbolic dimension. Repeatable."
    add("--dim", action="append", default=[], type=checked(_dim), metavar="NAME=N", help=dim)
    add("--profile", action="append", default=[], metavar="FILE", help="Measured op times. Repeatable.")
    add("--profile-device", metavar="NAME", help="The device or preset that was measured; others get scaled times.")
    curve = f"Measured times of {', '.join(CURVE_KINDS)}: CSV, nccl-tests output or a trace. Repeatable."
    add("--curve", action="append", default=[], type=checked(_curve), metavar="COLLECTIVE=FILE", help=curve)
    add("--scenario", metavar="NAME", help="Start from this scenario of the project.")


def _add_partitioning(parser: argparse.ArgumentParser) -> None:
    common = parser.add_argument_group("partitioning")
    common.add_argument("--plan", metavar="FILE", help="A hand-made plan.")
    summaries = " ".join(f"[{name}] {strategy.summary}" for name, strategy in STRATEGIES.items())
    default = f"Default: {DEFAULT_STRATEGY}; but a plan, a project and a graph with collectives stay as they are."
    common.add_argument(
        "--strategy", choices=STRATEGIES, metavar="NAME", help=f"{summaries.replace('%', '%%')} {default}"
    )
    by_readers: dict[tuple[str, ...], list[str]] = {}
    for option in options_of(PartitionOptions):
        readers = tuple(name for name, strategy in STRATEGIES.items() if option in strategy.options)
        by_readers.setdefault(readers, []).append(option)
    for readers, options in by_readers.items():
        is_common = len(readers) > _FEW_STRATEGIES
        group = common if is_common else parser.add_argument_group(f"for --strategy {' or '.join(readers)}")
        add_described(group, PartitionOptions, options)


def _add_simulation(group: Group) -> None:
    add_described(group, Settings)
    scale = "Multiply the durations of compute, comm, host, copy, delay, rank:N or a name pattern. Repeatable."
    group.add_argument("--scale", action="append", type=checked(Scale.parse), metavar="WHAT=FACTOR", help=scale)


def _dim(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name:
        raise InputError(f"'{text}' should be NAME=N, as in batch=8")
    return name.strip(), Count(name, "", MAX_DIM).parse(value)


def _curve(text: str) -> tuple[str, str]:
    collective, _, file = text.partition("=")
    if not file:
        raise InputError(f"'{text}' should be COLLECTIVE=FILE, as in allreduce=times.csv")
    kind_named(collective)
    return collective, os.path.expanduser(file)  # noqa: PTH111 (Path raises on an unknown user)
