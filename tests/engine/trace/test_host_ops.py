"""The host's stack: how it nests, what it adds to the critical path, and what-ifs on it."""

import json
import random
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from studio.engine.evaluate import evaluate
from studio.engine.trace.diagnosis import diagnose
from studio.engine.trace.host_ops import UNNAMED, frame_times, host_table
from studio.engine.trace.kernels import kernel_table
from studio.engine.trace.replay import sweep_buckets
from studio.formats.native import project as project_file
from studio.model.errors import InputError
from studio.model.settings import Scale
from studio.workflow.report.summary import as_json
from tests.formats.traces.test_kineto import event, launch
from tests.support.kineto import opened

MAIN, AUTOGRAD = 1, 2


@pytest.fixture
def open_events(tmp_path):
    def open_trace(*ranks):
        for rank, events in enumerate(ranks):
            info = {"rank": rank, "world_size": len(ranks)}
            (tmp_path / f"{rank}.json").write_text(json.dumps({"distributedInfo": info, "traceEvents": events}))
        return opened(*(tmp_path / f"{rank}.json" for rank in range(len(ranks)))).project

    return open_trace


def changed(project, *scales, **settings):
    settings = replace(project.settings, replay=True, scales=tuple(map(Scale.parse, scales)), **settings)
    return evaluate(replace(project, settings=settings))


def host_bound_step():
    """Kernels at 1005, 1405 and 2105, of 1 µs each."""
    backward = launch(3, 2100, 2105, 1, name="wgrad")
    backward[0]["tid"] = AUTOGRAD
    flow = {"cat": "fwdbwd", "name": "fwdbwd", "id": 1, "pid": 0}
    return [
        *launch(1, 1000, 1005, 1, name="fill"),
        event("python_function", "nn.Module: Net_0", 1050, 450),
        event("python_function", "nn.Module: Linear_2", 1090, 400),
        event("cpu_op", "aten::linear", 1100, 350),
        event("cpu_op", "aten::empty", 1110, 100),
        event("cpu_op", "aten::empty", 1120, 50),
        event("cpu_op", "aten::addmm", 1300, 120),
        *launch(2, 1400, 1405, 1, name="gemm"),
        event("user_annotation", "backward", 1600, 600),
        event("cpu_op", "autograd::engine::evaluate_function: AddmmBackward0", 1700, 450, AUTOGRAD),
        event("cpu_op", "AddmmBackward0", 1710, 430, AUTOGRAD),
        *backward,
        flow | {"ph": "s", "tid": MAIN, "ts": 1300},
        flow | {"ph": "f", "tid": AUTOGRAD, "ts": 1710},
    ]


def test_host_ops_are_ranked_by_their_time_on_the_critical_path(open_events):
    found = diagnose(open_events(host_bound_step()))
    rows = {row.name: (row.self_us, row.total_us) for row in host_table(found.replayed, found.path)}
    assert next(iter(rows)) == "AddmmBackward0"
    assert rows["AddmmBackward0"] == approx((390, 390))
    assert rows["backward"] == approx((100, 500))
    assert rows["aten::empty"] == approx((100, 100))
    assert rows["aten::linear"] == approx((130, 350))
    assert rows[UNNAMED] == approx((145, 145))
    assert sum(own for own, _ in rows.values()) == approx(found.path_shares["host"] * found.path.length_us)


def test_a_kernel_knows_its_op_and_its_module_in_both_passes(open_events):
    rows = {row.name: (row.launched_by, row.modules) for row in kernel_table(evaluate(open_events(host_bound_step())))}
    module = ("Net_0.Linear_2",)
    assert rows == {"fill": ((), ()), "gemm": (("aten::addmm",), module), "wgrad": (("AddmmBackward0",), module)}


@pytest.mark.parametrize(
    ("scale", "saved_us"),
    [("host:aten::empty=0", 100), ("aten::empty=3", -200), ("host:backward=0.5", 250), ("host:ATEN::*=0.5", 175)],
)
def test_a_what_if_scales_the_time_within_a_host_op(open_events, scale, saved_us):
    assert changed(open_events(host_bound_step()), scale).makespan_us == approx(1101 - saved_us)


def test_frames_follow_a_what_if_and_survive_a_project_file(open_events, tmp_path):
    project_file.save(open_events(host_bound_step()), tmp_path / "saved.studio")
    project = opened(tmp_path / "saved.studio").project
    start, end = frame_times(changed(project, "host=2"))
    frame = project.recording.host.names.list().index("aten::linear")
    assert (start[frame], end[frame]) == approx((200, 900))
    host = project.recording.host
    looped = replace(project.recording, host=replace(host, parent=np.arange(len(host))))
    project_file.save(replace(project, recording=looped), tmp_path / "looped.studio")
    with pytest.raises(InputError, match="host stack is damaged"):
        opened(tmp_path / "looped.studio")


@pytest.mark.parametrize("seed", range(5))
def test_any_frames_come_out_nested(open_events, seed):
    """Those of odd seeds straddle each other, and are cut; the others keep their times."""
    rng, spans = random.Random(seed), []

    def fill(first, last, depth):
        cuts = sorted(rng.sample(range(first, last), min(4, (last - first) // 2 * 2)))
        for start, end in zip(cuts[::2], cuts[1::2], strict=True):
            spans.append((start, end + seed % 2 * rng.randrange(40)))
            if depth:
                fill(start + 1, end, depth - 1)

    fill(1000, 9000, 4)
    events = [event("cpu_op", f"op{at}", start, end - start) for at, (start, end) in enumerate(spans)]
    stack = open_events([*launch(1, 10, 15, 1), *rng.sample(events, len(events))]).recording.host
    for frame in range(len(stack)):
        around = [each for each in range(frame) if stack.end[each] > stack.start[frame]]
        assert stack.path(frame)[:0:-1] == around and stack.depth[frame] == len(around)
        assert all(stack.end[each] >= stack.end[frame] for each in around)
    assert seed % 2 or list(zip(stack.start + 10, stack.end + 10, strict=True))[1:] == sorted(spans)


def waiting_host(way, kernel_us=5000):
    """Five kernels, each launched 20 µs after the one before has ended."""
    events = []
    for number in range(5):
        now = 1000 + number * (kernel_us + 25)
        events += launch(number + 1, now, now + 5, kernel_us, lasts=kernel_us + 10 if way == "launch" else 2)
        if way == "poll":
            events += [event("cuda_runtime", "cudaEventQuery", now + 10 + 500 * each, 1) for each in range(11)]
        elif way == "free":
            events.append(event("cuda_runtime", "cudaFree", now + 5, kernel_us + 5, correlation=100 + number))
    return events


@pytest.mark.parametrize("way", ["spin", "poll", "launch", "free"])
def test_a_host_that_waits_for_the_device_is_not_the_cause(open_events, way):
    project = open_events(waiting_host(way))
    found = diagnose(project)
    assert found.bound == "compute" and found.path_shares["host"] < 0.01 and found.error == approx(0, abs=1e-3)
    assert changed(project, "compute=0.5").makespan_us == approx(5 * 2500 + 4 * 25, rel=1e-3)


def test_a_host_that_works_while_the_device_does_is_the_cause(open_events):
    lengths = (3000, 4990, 2600, 3500, 1000)
    project = open_events(
        [e for at, us in enumerate(lengths) for e in launch(at + 1, 5000 * at + 9, 5000 * at + 14, us)]
    )
    assert diagnose(project).bound == "host"
    assert changed(project, "compute=0.5").makespan_us == approx(20_500)


def test_a_stall_is_the_bound_of_an_idle_device(open_events):
    assert diagnose(open_events([*launch(1, 1, 5, 5, stream=2), *launch(2, 20, 90_000, 900)])).bound == "delay"


def cpu_job(per_bucket=2, slowness=1.0):
    """Two DDP ranks with six gradients of 1 MiB. Returns their events and the span."""
    paces, now, ranks, gloo_free = (1.0, slowness), [1000.0, 1000.0], ([], []), 0.0
    shapes = {"Input type": ["float"]}

    def op(rank, name, time_us, **args):
        ranks[rank].append(event("cpu_op", name, now[rank], time_us * paces[rank], **args))
        now[rank] += time_us * paces[rank]

    for rank in range(2):
        op(rank, "aten::linear", 3000)
    for number in range(1, 7):
        is_last = number % per_bucket == 0
        for rank in range(2):
            length = (1011 + is_last) * paces[rank]
            ranks[rank].append(event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", now[rank], length))
            op(rank, "MmBackward0", 1000)
            op(rank, "torch::autograd::AccumulateGrad", 10, **shapes, **{"Input Dims": [[2**18]]})
            now[rank] += paces[rank]
            if is_last:
                op(rank, "c10d::allreduce_", 1)
        if is_last:
            end = max(*now, gloo_free) + 20 + 700 * per_bucket
            for rank in range(2):
                start, dims = max(now[rank], gloo_free), {"Input Dims": [[per_bucket * 2**18]]}
                ranks[rank].append(event("user_annotation", "gloo:all_reduce", start, end - start, 9, **shapes, **dims))
            gloo_free = end
    for rank in range(2):
        now[rank] = gloo_free
        op(rank, "aten::add_", 500)
    return ranks, max(now) - 1000


def test_a_run_on_cpus_replays_as_a_rerun(open_events):
    ranks, span_us = cpu_job()
    project = open_events(*ranks)
    result = evaluate(project)
    assert (result.recorded_us, changed(project).makespan_us) == approx((span_us, span_us))
    assert [(each.compute_us, each.comm_us) for each in result.devices] == [approx((9560, 3 * 1420))] * 2
    assert changed(project, "rank:1=1.5").makespan_us == approx(cpu_job(slowness=1.5)[1], rel=1e-3)
    for per_bucket in (1, 6):
        assert changed(project, bucket=per_bucket * 2**20).makespan_us == approx(cpu_job(per_bucket)[1], rel=1e-3)


def test_a_stated_cap_holds_for_the_first_bucket_and_the_default_does_not(open_events):
    points = {point.cap_mb: point for point in sweep_buckets(open_events(*cpu_job()[0])).points}
    assert [points[cap].all_reduces for cap in (1, 2, 25, None)] == [6, 3, 1, 2]
    assert points[25].makespan_us == approx(cpu_job(6)[1], rel=1e-3)


def test_gloos_sends_go_by_their_stated_peer_and_end_with_their_receive(tmp_path):
    def call(name, start, peer):
        return event("cpu_op", name, start, 10, **{"Concrete Inputs": ["", "", str(peer), "0"]})

    first = [event("cpu_op", "aten::mm", 1000, 500), call("c10d::send", 1500, 2)]
    first += [event("user_annotation", "gloo:send", 1505, 900), event("cpu_op", "aten::add", 1510, 800)]
    last = [call("c10d::recv_", 1000, 0), event("user_annotation", "gloo:recv", 1005, 595)]
    last.append(event("cpu_op", "aten::mm", 1600, 900))
    for rank, events in ((0, first), (2, last)):
        info = {"rank": rank, "world_size": 3, "pg_config": [{"pg_name": "0", "ranks": [0, 1, 2]}]}
        (tmp_path / f"{rank}.json").write_text(json.dumps({"distributedInfo": info, "traceEvents": events}))
    project = opened(tmp_path).project
    assert [each.comm_us for each in evaluate(project).devices] == [100, 600]
    assert changed(project, "rank:0=0").makespan_us == approx(100 + 900)
    assert "gloo has cores to itself" in as_json(changed(project, "rank:0=0"), [], [])["warnings"][0]
    assert as_json(evaluate(project), [], [])["warnings"] == []
