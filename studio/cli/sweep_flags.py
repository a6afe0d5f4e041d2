"""The flags that only `sweep` has. The fields of the record are named after them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studio.cli.flags import checked, given
from studio.model.errors import InputError
from studio.model.options import Count
from studio.workflow.sweep.figures import FIGURES

SWEEP_SUFFIXES = (".csv", ".png", ".svg", ".pdf")


@dataclass(frozen=True)
class SweepOrders:
    vary: Sequence[tuple[str, str]]
    """Pairs of a name and its values."""
    jobs: int | None = None
    dask: str | None = None
    figure: str | None = None
    export: Sequence[Path] = ()
    json: bool = False


def add_sweep_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("sweep")
    add = group.add_argument
    vary = (
        "NAME is strategy or any option after it, a dimension, devices (their number), device.FIELD (all), "
        "DEVICE.FIELD (one), link.FIELD or network.FIELD. Ranges: 1..8, 0..100:25, 1MiB..64MiB:x2. Several make a grid."
    )
    add("--vary", action="append", required=True, type=checked(_varied), metavar="NAME=A,B,C", help=vary)
    add("--figure", choices=FIGURES, metavar="NAME", help=f"What to plot and rank by: {', '.join(FIGURES)}.")
    export = f"By suffix: {' '.join(SWEEP_SUFFIXES)}. Repeatable."
    add("--export", action="append", type=Path, metavar="FILE", help=export)
    add("--json", action="store_true", help="Print the points as JSON.")
    add = group.add_mutually_exclusive_group().add_argument
    jobs = Count("Jobs", "How many local processes. Default: one for each core, up to 8.", 256)
    add("--jobs", type=checked(jobs.parse), metavar="N", help=jobs.meaning)
    add("--dask", metavar="ADDRESS", help="Run the points on the Dask cluster with this scheduler.")


def to_sweep_orders(arguments: argparse.Namespace) -> SweepOrders:
    return SweepOrders(**given(arguments, SweepOrders))


def _varied(text: str) -> tuple[str, str]:
    name, _, values = text.partition("=")
    if not name.strip() or not values.strip():
        raise InputError(f"'{text}' should be NAME=A,B,C, as in microbatches=1,2,4")
    return name, values
