"""Two single-threaded processes that really run exported pieces, joined by a pipe."""

import json
import multiprocessing
import os
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple

import numpy as np
import onnxruntime

from studio.model.cluster import Link

_FILLING = 2
"""Requests that are not timed: they fill the pipeline and the caches."""


class Timing(NamedTuple):
    """Seconds for each request."""

    wall: float
    cpu: float


class Pipeline:
    def __init__(self):
        context = multiprocessing.get_context("spawn")
        self._controls, self._processes = [], []
        for position, link in enumerate(context.Pipe()):
            control, far_end = context.Pipe()
            process = context.Process(target=_serve, args=(position, far_end, link), daemon=True)
            process.start()
            far_end.close()
            link.close()
            self._controls.append(control)
            self._processes.append(process)

    def close(self):
        for process in self._processes:
            process.kill()
            process.join()

    def _both(self, *call):
        for control in self._controls:
            control.send(call)
        return [control.recv() for control in self._controls]

    def load(self, folder, feeds):
        self._both("load", folder, feeds)

    def run(self, folder, requests):
        """A `Timing` for each stage. The last one's `wall` is the time between two results."""
        return self._both("run", folder, requests)

    def run_alone(self, folder, requests):
        """One stage after the other, with no transfers, which tells contention from a wrong cost."""
        timings = []
        for control in self._controls:
            control.send(("run_alone", folder, requests))
            timings.append(control.recv())
        return timings

    def measure_link(self, size=2**20):
        """From an empty message and a large one, with no model involved."""
        empty, full = (self._both("time_message", each)[0] for each in (0, size))
        return Link(size / (full - empty), empty * 1e6)


def _serve(position, control, link):
    if hasattr(os, "sched_setaffinity"):  # The scheduler likes to wake a pipe's reader on the writer's core.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[-position]})
    stage = _Stage(position, link)
    while True:
        method, *arguments = control.recv()
        control.send(getattr(stage, method)(*arguments))


class _Stage:
    def __init__(self, position, link):
        self._is_first, self._link = position == 0, link
        self._pieces = {}

    def load(self, folder, feeds):
        first, second = json.loads((folder / "manifest.json").read_text())["partitions"]
        piece = first if self._is_first else second
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(str(folder / piece["file"]), options, ["CPUExecutionProvider"])
        inputs = {name: feeds[name] for name in piece["inputs"] if name in feeds}
        crossing = [name for name in first["outputs"] if name in second["inputs"]]
        if self._is_first:
            self._link.send(dict(zip(crossing, session.run(crossing, inputs), strict=True)))
        else:
            inputs |= self._link.recv()  # These arrays are the buffers that later requests arrive in.
        self._pieces[folder] = session, inputs, piece["outputs"], crossing

    def run(self, folder, requests):
        session, inputs, outputs, crossing = self._pieces[folder]

        def send():
            results = dict(zip(outputs, session.run(outputs, inputs), strict=True))
            for name in crossing:
                self._link.send_bytes(_as_bytes(results[name]))

        def receive():
            for name in crossing:
                self._link.recv_bytes_into(_as_bytes(inputs[name]))
            session.run(outputs, inputs)

        serve = send if self._is_first else receive
        timing = _timed(serve, requests)
        # One more, so that the second stage has company during its last timed request.
        serve()
        return timing

    def run_alone(self, folder, requests):
        session, inputs, outputs, _ = self._pieces[folder]
        return _timed(lambda: session.run(outputs, inputs), requests)

    def time_message(self, size):
        buffer, times = _as_bytes(np.ones(max(size, 1), np.uint8)), []
        moves = [self._link.send_bytes, self._link.recv_bytes_into]
        for _ in range(101):
            started = perf_counter()
            for move in moves if self._is_first else reversed(moves):
                move(buffer)
            times.append((perf_counter() - started) / 2)
        return median(times)


def _as_bytes(array):
    return array.reshape(-1).view(np.uint8)


def _timed(serve, requests):
    for _ in range(_FILLING):
        serve()
    wall, cpu = perf_counter(), process_time()
    for _ in range(requests):
        serve()
    return Timing((perf_counter() - wall) / requests, (process_time() - cpu) / requests)
