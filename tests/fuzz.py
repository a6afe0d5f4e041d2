"""Open damaged copies of a sample of each format, and keep those that end in anything but a result or a message."""

import argparse
import faulthandler
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

SECONDS_PER_FILE = 5
MEMORY_BYTES = 6 * 2**30


class Hang(BaseException):
    """Not an `Exception`, which the code under test might catch."""


def _hang(*_):
    # Compiling a kernel takes long, and happens once.
    if not any("numba" in frame.filename for frame in traceback.extract_stack()):
        raise Hang


def fault_of(sample, path, exports_to=None):
    """What is wrong with the way that opening `path` ends: a short label and the details, or None."""
    from studio.model.errors import InputError

    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            sample.outcome(path)
            if exports_to:
                sample.export_all(path, exports_to)
    except InputError as error:
        return None if path.name in str(error) else (f"file not named: {str(error)[:25]}", str(error))
    except (Exception, Hang) as error:
        ours = [frame for frame in traceback.extract_tb(error.__traceback__) if f"studio{os.sep}" in frame.filename]
        place = f"{Path(ours[-1].filename).name}:{ours[-1].lineno}" if ours else "the report"
        return f"{type(error).__name__} at {place}", traceback.format_exc()
    return None


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("samples", nargs="*", metavar="SAMPLE", help="names from tests/support/corpus.py")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    # Kernels check their indices only if compiled so, which the usual cache must not keep.
    os.environ |= {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(Path(__file__).parent / "__pycache__" / "checked")}
    from tests.support.corpus import write_corpus
    from tests.support.mutations import mutated

    folder = Path(tempfile.mkdtemp(prefix="fuzz-"))
    samples = write_corpus(folder)
    names, found = arguments.samples or list(samples), set()
    print(f"Findings go to {folder}. After a crash, the file at fault is the newest there.", flush=True)
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGVTALRM, _hang)
    chance, end = random.Random(arguments.seed), time.monotonic() + arguments.seconds
    tried = 0
    while time.monotonic() < end:
        tried += 1
        sample = samples[names[tried % len(names)]]
        path = folder / f"damaged-{sample.path.name}"
        path.write_bytes(mutated(sample.path.read_bytes(), chance))
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_PER_FILE, SECONDS_PER_FILE)
        fault = fault_of(sample, path, folder / "exports" if chance.random() < 0.3 else None)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if fault and fault[0] not in found:
            found.add(fault[0])
            kept = path.rename(folder / f"{tried}-{sample.path.name}")
            Path(f"{kept}.log").write_text(fault[1], errors="backslashreplace")
            print(f"{kept.name}: {fault[0]!a}", flush=True)
    print(f"{tried:,} files, {len(found)} kinds of fault")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main())
