"""Calls in a process of their own, where a runaway meets a cap and not the machine's end."""

import json
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

if sys.platform == "linux":  # Elsewhere the tests that use this are skipped, but still imported.
    import resource

ROOT = Path(__file__).parents[2]
MORE_MEMORY_BYTES = 2**29
PROCESSOR_SECONDS = 40


def call_capped(function, *arguments):
    """The arguments and the result travel as JSON."""
    module = ".".join(Path(function.__code__.co_filename).relative_to(ROOT).with_suffix("").parts)
    command = [sys.executable, "-m", __name__, module, function.__name__, json.dumps(arguments, default=str)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=10 * PROCESSOR_SECONDS)
    assert done.returncode == 0, f"exit status {done.returncode}: {done.stderr[-3000:]}"
    return json.loads(done.stdout.splitlines()[-1])


def cap(limit, most):
    resource.setrlimit(limit, (most, resource.getrlimit(limit)[1]))


def cap_memory():
    """Counted from now, as what the libraries reserve depends on the number of cores."""
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    cap(resource.RLIMIT_AS, in_use + MORE_MEMORY_BYTES)


if __name__ == "__main__":
    cap(resource.RLIMIT_CPU, PROCESSOR_SECONDS)
    print(json.dumps(getattr(import_module(sys.argv[1]), sys.argv[2])(*json.loads(sys.argv[3]))))
