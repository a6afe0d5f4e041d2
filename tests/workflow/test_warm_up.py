"""A kernel that the warm-up misses would be interpreted, and would start the warm-up again, in every command."""

import importlib
import os
import pkgutil
import subprocess
import sys

import pytest

import studio.engine
from studio.engine.core.kernel import _Kernel
from studio.workflow import warm_up


def test_the_warm_up_calls_every_kernel_that_python_calls(monkeypatch):
    names = [found.name for found in pkgutil.walk_packages(studio.engine.__path__, "studio.engine.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    functions = {value._function for value in values if isinstance(value, _Kernel)}
    callees = {(each.__module__, name) for each in functions for name in each.__code__.co_names}
    called, call = set(), _Kernel.__call__
    monkeypatch.setattr(_Kernel, "__call__", lambda self, *given: (called.add(self._function), call(self, *given))[1])
    warm_up._pipeline.cache_clear()
    for step in warm_up.STEPS:
        step()
    missed = {(each.__module__, each.__name__) for each in functions - called}
    assert called and missed - callees == set()


def test_a_command_with_nothing_compiled_leaves_no_process_behind(tmp_path):
    command = [sys.executable, "-c", "from studio.cli import main; exit(main())", "run", "template:gpt-2,layers=1"]
    with subprocess.Popen(command, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, process_group=0) as process:
        assert process.wait() == 0
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
