"""The options, and the request that they make."""

import argparse
import os
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from studio.cli.measuring import Measuring
from studio.cli.outputs import SWEEP_SUFFIXES, Outputs, SweepOrders
from studio.engine.partition.options import PartitionOptions
from studio.engine.partition.strategies import STRATEGIES
from studio.formats.curves.runs import kind_named
from studio.model.curve import CURVE_KINDS
from studio.model.errors import InputError
from studio.model.options import Choice, Count, Option, Size, Switch, options_of
from studio.model.project import Settings
from studio.model.recipe import OverlapOptions
from studio.model.scale import Scale
from studio.version import __version__
from studio.workflow.exports import SUFFIXES
from studio.workflow.image_options import ImageOptions, image_options
from studio.workflow.measuring.options import MeasureOptions
from studio.workflow.opening import Request
from studio.workflow.sizing import MAX_DIM
from studio.workflow.sweep.figures import FIGURES
from studio.workloads.templates import TEMPLATES

_DESCRIPTIONS = {
    "": "Open the window; with no file, on an example. "
    "'partition-studio run --help' and 'partition-studio sweep --help' tell of work with no display.",
    "run": "Partition and simulate with no display, and print a report. "
    "Exit status: 0 done, 1 the plan is invalid or none was found, 2 bad input.",
    "sweep": "Simulate every combination of some values, and print a table. "
    "Exit status: 0 done, 1 no point is valid, 2 bad input, 130 interrupted.",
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
        help=f"a model, a project, traces (files or a folder) or template:{'|'.join(TEMPLATES)}[,key=value...]; "
        "and profiles, curves, devices or a plan",
    )
    if command == "sweep":
        _add_sweeping(parser.add_argument_group("sweep"))
    _add_inputs(parser.add_argument_group("input"))
    _add_partitioning(parser.add_argument_group("partitioning"))
    _add_simulation(parser.add_argument_group("simulation"))
    _add_described(parser.add_argument_group("overlap of compute and communication"), OverlapOptions)
    if command == "run":
        _add_measuring(parser.add_argument_group("measuring"))
        _add_outputs(parser.add_argument_group("output"))
        _add_comparing(parser.add_argument_group("comparing"))
        _add_described(parser.add_argument_group("images"), ImageOptions, "image-")
    return command, parser.parse_intermixed_args(words)


def _add_inputs(group: Any) -> None:
    add = group.add_argument
    add("--devices", metavar="FILE|PRESET", help="a device file, or presets such as 4xA100-80GB (the default)")
    add("--profile", action="append", default=[], metavar="FILE", help="measured op times (repeatable)")
    add("--scenario", metavar="NAME", help="start from this scenario of the project")
    add("--profile-device", metavar="NAME", help="the device or preset that was measured; others get scaled times")
    curve_help = f"measured times of {', '.join(CURVE_KINDS)}: CSV, nccl-tests output or a trace (repeatable)"
    add("--curve", action="append", default=[], type=_curve, metavar="COLLECTIVE=FILE", help=curve_help)
    add("--dim", action="append", default=[], type=_dim, metavar="NAME=N", help="a symbolic dimension (repeatable)")


def _add_partitioning(group: Any) -> None:
    add = group.add_argument
    add("--plan", metavar="FILE", help="a hand-made plan")
    add("--strategy", choices=STRATEGIES, help="default: balanced, unless a plan or a project is given")
    _add_described(group, PartitionOptions)


def _add_simulation(group: Any) -> None:
    _add_described(group, Settings)
    group.add_argument(
        "--scale",
        action="append",
        dest="scales",
        type=_scale,
        metavar="WHAT=FACTOR",
        help="multiply the durations of compute, comm, host, copy, delay, rank:N or a name pattern (repeatable)",
    )


def _add_described(group: Any, record: type, prefix: str = "") -> None:
    """A flag for each field that the record describes. One that is left out stays None, and changes nothing."""
    for name, option in options_of(record).items():
        flag, default = f"--{prefix}{name.replace('_', '-')}", getattr(record, name)
        told = getattr(option, "blank", "") or ("" if isinstance(option, Switch) else default)
        meaning = option.meaning.replace("%", "%%") + (f" Default: {told}." if told else "")
        if isinstance(option, Switch):
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=meaning)
        else:
            choices = "|".join(filter(None, option.titles)) if isinstance(option, Choice) else ""
            metavar = choices or ("SIZE" if isinstance(option, Size) else getattr(option, "metavar", "N"))
            group.add_argument(flag, type=_parser(option), metavar=metavar, help=meaning)


def _add_measuring(group: Any) -> None:
    add = group.add_argument
    add("--measure", action="store_true", help="first profile the ONNX model on this machine; needs onnxruntime")
    _add_described(group, MeasureOptions)
    add("--save-profile", type=Path, metavar="FILE", help="keep what --measure found, for --profile")
    add("--optimized-graph", type=Path, metavar="FILE", help="the graph that ONNX Runtime saved with your own profile")


def _add_outputs(group: Any) -> None:
    add = group.add_argument
    add("--export", action="append", default=[], type=Path, metavar="FILE", help=f"by suffix: {' '.join(SUFFIXES)}")
    add("--split", type=Path, metavar="FOLDER", help="one runnable ONNX file for each partition, and manifest.json")
    add("--dump-partitions", type=Path, metavar="FOLDER", help="each partition's ops as DOT and as SVG")
    add("--snap-to-modules", action="store_true", help="first move the cuts to where PyTorch's runtimes can cut")
    add("--module-root", default="", metavar="PREFIX", help="write module paths without this wrapper's prefix")
    add("--ablation", action="store_true", help="also compare the baseline, + dW, + chunking and + fusion")
    add("--suggest", action="store_true", help="also list the single moves that would do most for --objective")
    add("--why", metavar="OP", help="also tell why this op starts when it does; OP#N for microbatch N")
    add("--sweep-buckets", action="store_true", help="for a DDP trace: try bucket sizes and name a bucket_cap_mb")
    add("--json", action="store_true", help="print the report as JSON")


def _add_comparing(group: Any) -> None:
    add = group.add_argument
    add("--save-scenario", metavar="NAME", help="keep this run as a scenario of the project that --export writes")
    add("--baseline", metavar="NAME", help="make this scenario the project's baseline")
    compare_help = "a scenario, a .studio file, or all; the first is what changes are told against (repeatable)"
    add("--compare", action="append", default=[], metavar="NAME|PROJECT", help=compare_help)


def _add_sweeping(group: Any) -> None:
    add = group.add_argument
    vary_help = (
        "NAME is any option below, a dimension, devices (their number), device.FIELD (all), DEVICE.FIELD (one), "
        "link.FIELD or network.FIELD. Ranges: 1..8, 0..100:25, 1MiB..64MiB:x2. Several make a grid"
    )
    add("--vary", action="append", required=True, type=_varied, metavar="NAME=A,B,C", help=vary_help)
    add("--figure", choices=FIGURES, metavar="NAME", help=f"what to plot and rank by: {', '.join(FIGURES)}")
    suffixes = " ".join(SWEEP_SUFFIXES)
    add("--export", action="append", default=[], type=Path, metavar="FILE", help=f"by suffix: {suffixes}")
    add("--json", action="store_true", help="print the points as JSON")
    add = group.add_mutually_exclusive_group().add_argument
    add("--jobs", type=_parser(Count("Jobs", "", 256)), metavar="N", help="local processes; default: one for each core")
    add("--dask", metavar="ADDRESS", help="run the points on the Dask cluster with this scheduler")


def _varied(text: str) -> tuple[str, str]:
    name, _, values = text.partition("=")
    if not name.strip() or not values.strip():
        raise argparse.ArgumentTypeError(f"'{text}' should be NAME=A,B,C, as in microbatches=1,2,4")
    return name, values


def _parser(option: Option) -> Callable[[str], Any]:
    def parse_value(text: str) -> Any:
        try:
            return option.parse(text)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return parse_value


def _scale(text: str) -> Scale:
    try:
        return Scale.parse(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def _dim(text: str) -> tuple[str, int]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"'{text}' should be NAME=N, as in batch=8")
    return name.strip(), _parser(Count(name, "", MAX_DIM))(value)


def _curve(text: str) -> tuple[str, str]:
    collective, _, file = text.partition("=")
    if not file:
        raise argparse.ArgumentTypeError(f"'{text}' should be COLLECTIVE=FILE, as in allreduce=times.csv")
    try:
        kind_named(collective)
    except InputError as error:
        raise argparse.ArgumentTypeError(str(error)) from error
    return collective, os.path.expanduser(file)  # noqa: PTH111 (Path raises on an unknown user)


def to_outputs(arguments: argparse.Namespace) -> Outputs:
    values = vars(arguments) | {"image": image_options(vars(arguments))}
    return Outputs(**{field.name: values[field.name] for field in fields(Outputs)})


def to_measuring(arguments: argparse.Namespace) -> Measuring:
    given = {name: value for name in options_of(MeasureOptions) if (value := getattr(arguments, name)) is not None}
    return Measuring(arguments.measure, arguments.save_profile, arguments.optimized_graph, MeasureOptions(**given))


def to_sweep_orders(arguments: argparse.Namespace) -> SweepOrders:
    return SweepOrders(**{field.name: getattr(arguments, field.name) for field in fields(SweepOrders)})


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
        settings=given(Settings) | ({"scales": tuple(arguments.scales)} if arguments.scales else {}),
        curves=arguments.curve,
        scenario=arguments.scenario,
        overlap=OverlapOptions(**overlap) if (overlap := given(OverlapOptions)) else None,
    )
