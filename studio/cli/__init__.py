"""The command line: the window by default, and `run`, `sweep` and `layouts` with no display."""

import argparse
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from studio.cli.flags import add_request_flags, add_run_flags, to_measuring, to_outputs, to_request
from studio.cli.layouts import add_layouts_flags, layouts
from studio.cli.sweep import add_sweep_flags, to_sweep_flags
from studio.cli.terminal import BAD_INPUT, INTERRUPTED, plain_terminal
from studio.model.errors import InputError, suggestion
from studio.model.layout import DEGREES
from studio.version import __version__
from studio.workflow.report.summary import OUT_OF_MEMORY
from studio.workloads.templates import TEMPLATES

PROGRAM = "partition-studio"
WINDOW, RUN, SWEEP, LAYOUTS = "", "run", "sweep", "layouts"
_LAYOUTS_USAGE = "layouts MODEL --devices 64xH100 --global-batch N [options]"
_RUN_USAGE, _SWEEP_USAGE = "run FILE... [options]", "sweep FILE... --vary NAME=A,B,C [options]"


def main(words: Sequence[str] | None = None) -> int:
    with plain_terminal():
        return _dispatch(*parse(list(sys.argv[1:] if words is None else words)))


def _dispatch(command: str, arguments: argparse.Namespace) -> int:
    try:
        if command == RUN:
            from studio.cli.run import run

            with nullcontext() if arguments.measure else _compiling_aside():  # Measuring needs idle cores.
                return run(to_request(arguments), to_outputs(arguments), to_measuring(arguments))
        if command == SWEEP:
            from studio.cli.sweep import sweep

            return sweep(to_request(arguments), to_sweep_flags(arguments))
        if command == LAYOUTS:
            with _compiling_aside():
                return layouts(arguments)
        from studio.ui.app import show_window

        return show_window(to_request(arguments))
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError:
        print(f"error: {OUT_OF_MEMORY}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # As under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _compiling_aside() -> AbstractContextManager[None]:
    from studio.workflow.warm_up import compiling_aside

    return compiling_aside()


_MOST_USED = {
    "--devices 64xH100": "The cluster: presets, or a device file",
    "--dim sequence=4096": "A size of the model; batch is one GPU's microbatch",
    "--train, --serve": "The job; with neither, a forward pass",
    "--mixed-precision bfloat16": "Train with float32 master weights",
    "--tensor-parallel N": "GPUs that share each layer",
    "--stages N": "Pipeline stages",
    "--data-parallel N": "Replicas",
    "--zero 0..3": "What the replicas shard; 3 is FSDP",
    "--microbatches N": "In a training step, or requests in flight",
    "--recompute layer": "Trade time for memory",
    "--export FILE": "An image, a plan, a project or a launch script, by suffix",
    "--json": "The report for scripts",
}
_FLAGS_ELSEWHERE = {
    **{short.lower(): f"--{name.replace('_', '-')}" for name, short in DEGREES.items()},
    **dict.fromkeys(("gpu", "gpus"), "--devices"),
    **dict.fromkeys(("batch", "batch-size"), "--dim batch=N"),
    **dict.fromkeys(("seq-len", "seq-length", "sequence"), "--dim sequence=N"),
    "fsdp": "--zero 3",
}
"""What other tools call them."""


@dataclass(frozen=True)
class _Help:
    usage: str
    """Short, since argparse prints it before every error."""
    description: str


_HELP = {
    WINDOW: _Help(
        f"\n       {PROGRAM} ".join(("[FILE...] [options]", _RUN_USAGE, _SWEEP_USAGE, _LAYOUTS_USAGE)),
        "Open the window; with no file, on an example. "
        "The commands run, sweep and layouts need no display, and each has a --help of its own.",
    ),
    RUN: _Help(
        _RUN_USAGE,
        "Partition and simulate with no display, and print a report. "
        "Exit status: 0 done, 1 no valid plan, or --require-fit fails, 2 bad input, 130 interrupted.",
    ),
    SWEEP: _Help(
        _SWEEP_USAGE,
        "Simulate every combination of some values, and print a table. "
        "Exit status: 0 done, 1 no point is valid, 2 bad input, 130 interrupted.",
    ),
    LAYOUTS: _Help(
        _LAYOUTS_USAGE,
        "Find the best ways to spread a language model over a cluster. A flag that states a part of a layout is held. "
        "Exit status: 0 done, 1 no layout fits, 2 bad input, 130 interrupted.",
    ),
}


def parse(words: list[str]) -> tuple[str, argparse.Namespace]:
    """The command, and its arguments."""
    command, rest = (words[0], words[1:]) if words and words[0] in (RUN, SWEEP, LAYOUTS) else (WINDOW, words)
    parser = parser_of(command)
    arguments, unknown = parser.parse_known_intermixed_args(rest)
    if unknown:
        flag = unknown[0].partition("=")[0]
        usual = _FLAGS_ELSEWHERE.get(flag.lstrip("-").replace("_", "-"))
        meant = f" Did you mean '{usual}'?" if usual else suggestion(flag, parser._option_string_actions, 0.8)
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{meant and '.'}{meant}")
    return command, arguments


def parser_of(command: str) -> argparse.ArgumentParser:
    texts = _HELP[command]
    parser = argparse.ArgumentParser(
        f"{PROGRAM} {command}".strip(),
        f"{PROGRAM} {texts.usage}",
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    parser.add_argument(
        "files",
        nargs="*" if command == WINDOW else "+",
        metavar="FILE",
        help="A config.json, hf:ORG/NAME, a .pt2 or ONNX model, a project, traces (files or a folder) or "
        f"template:{'|'.join(TEMPLATES)}|llama-3-8b|...[,key=value...]; "
        "and any profiles, curves, devices or plan. Formats are recognized by content.",
    )
    if command == SWEEP:
        add_sweep_flags(parser)
    if command == LAYOUTS:
        add_layouts_flags(parser)
    add_request_flags(parser)
    if command == RUN:
        add_run_flags(parser)
    flags = parser._option_string_actions
    usual = (f"  {flag:<28}{meaning}" for flag, meaning in _MOST_USED.items() if flag.split()[0].strip(",") in flags)
    parser.description = "\n".join([textwrap.fill(texts.description, 100), "", "most used:", *usual])
    return parser
