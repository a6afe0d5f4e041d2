"""From starting the process to the first answer, with numba's cache empty and with it filled."""

import compileall
import os
import signal
import subprocess
import sys
from contextlib import suppress
from tempfile import TemporaryDirectory
from time import perf_counter

import studio
from benchmarks.harness import Comparison
from studio.workflow.open.examples import DEFAULT_EXAMPLE, EXAMPLES

WINDOW_SECONDS, EXAMPLE_SECONDS, SEARCH_SECONDS = 2.0, 4.0, 5.0
_EXAMPLE = [*EXAMPLES[DEFAULT_EXAMPLE].request.files, "--devices", "4xCPU-core", "--profile-device", "CPU-core"]
COMMANDS = {
    "a search of the example": ["run", *_EXAMPLE, "--strategy", "search"],
    "one round for its latency": ["run", *_EXAMPLE, "--strategy", "search", "--objective", "latency", "--rounds", "1"],
    "the layouts of 8B on 8 GPUs": ["layouts", "template:llama-3-8b", "--devices", "8xH100"],
}
_COMMAND = "from studio.cli import main; assert not main(); print('\\ndone', flush=True)"

# The real entry point, which prints a word when the window is first painted, and another with the example in it.
_WATCHED_START = """
import os
from studio.cli import main
from studio.ui.timeline.view import TimelineView
from studio.ui.window import MainWindow

MainWindow.paintEvent = lambda window, event: print("window", flush=True)
paint = TimelineView.paintEvent

def watched(view, event):
    paint(view, event)
    if view.chart:
        print("example", flush=True)
        os._exit(0)

TimelineView.paintEvent = watched
main()
"""


def start_up():
    compileall.compile_dir(studio.__path__[0], quiet=1)  # As pip does when it installs.
    with TemporaryDirectory() as filled:
        _lines(filled, "-m", "studio.workflow.warm_up")

        def cold_and_warm(*arguments):
            with TemporaryDirectory() as empty:
                return _lines(empty, "-c", *arguments), _lines(filled, "-c", *arguments)

        cold, warm = cold_and_warm(_WATCHED_START)
        for line, most in (("window", WINDOW_SECONDS), ("example", EXAMPLE_SECONDS)):
            yield Comparison(f"{line} shown, nothing compiled", cold[line], "compiled", warm[line], most_seconds=most)
        for name, words in COMMANDS.items():
            cold, warm = (each["done"] for each in cold_and_warm(_COMMAND, *words))
            yield Comparison(f"{name}, nothing compiled", cold, "compiled", warm, most_seconds=SEARCH_SECONDS)


def _lines(cache, *arguments):
    """When each line was first printed. A compiler that the process leaves behind is stopped."""
    changes = {"QT_QPA_PLATFORM": "offscreen", "NUMBA_CACHE_DIR": cache, "PARTITION_STUDIO_HOME": cache}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    started, seen = perf_counter(), {}
    with subprocess.Popen([sys.executable, *arguments], env=os.environ | changes, process_group=0, **pipes) as process:
        for line in process.stdout:
            seen.setdefault(line.strip(), perf_counter() - started)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return seen
