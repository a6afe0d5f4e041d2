"""Who talks to whom. The answers come from a job whose schedule is worked out directly."""

import json
import random
from dataclasses import replace

import pytest
from pytest import approx

from studio.engine.evaluate import evaluate
from studio.engine.trace.diagnosis import diagnose
from studio.engine.trace.parallelism import parallelism_of
from studio.formats.traces.comm_kernels import FILE_NAME, CommKernels
from studio.model.errors import InputError
from studio.model.settings import Scale
from studio.workflow.report.trace_findings import slow_stage_text, waiting_and_idle_us
from tests.formats.traces.test_kineto import event, launch
from tests.support import mesh_job
from tests.support.kineto import evaluated, opened
from tests.support.mesh_job import ALL_REDUCE, SEND_RECV, MeshJob

LABELS = ["kernels", "ranges", "nowhere"]


def waiting(result):
    return [waiting_and_idle_us(result, device)[0] for device in range(len(result.devices))]


def scaled_us(project, scale):
    settings = replace(project.settings, replay=True, scales=(Scale.parse(scale),))
    return evaluate(replace(project, settings=settings)).makespan_us


def write_ranks(folder, *ranks, **header):
    """Each rank is a list of kernels, all launched at once: name, start, end and perhaps arguments."""
    for rank, kernels in enumerate(ranks):
        events = []
        for number, (name, start, end, *args) in enumerate(kernels, 1):
            events += launch(
                number, 1e6 + kernels[0][1] - 5 + number / 100, 1e6 + start, end - start, name=name, lasts=0
            )
            events[-1]["args"] |= args[0] if args else {}
        info = {"rank": rank, "world_size": len(ranks)}
        (folder / f"{rank}.json").write_text(json.dumps({**header, "distributedInfo": info, "traceEvents": events}))
    return folder


@pytest.mark.parametrize("labels", LABELS)
@pytest.mark.parametrize("own_streams", [False, True])
def test_three_kinds_of_parallelism_replay_as_a_rerun(tmp_path, labels, own_streams):
    job = MeshJob(labels=labels, own_streams=own_streams, microbatches=2)
    project = opened(mesh_job.write(tmp_path, job)).project
    result = evaluate(project)
    assert waiting(result) == approx(mesh_job.run(job).waiting_us, rel=0.01) and not result.problems
    assert scaled_us(project, "compute=0.5") == approx(mesh_job.span_us(replace(job, compute=0.5)), rel=0.01)
    assert scaled_us(project, "comm=5") == approx(mesh_job.span_us(replace(job, comm=5)), rel=0.01)


def test_the_parallelism_is_named_and_each_group_has_its_exposed_time(tmp_path):
    job = MeshJob()
    result = evaluated(mesh_job.write(tmp_path, job))
    found, run = parallelism_of(result), mesh_job.run(job)
    assert found.degrees == {"tensor": 2, "pipeline": 3, "data": 2}
    assert found.pipeline.stages == ((0, 1, 2, 3), (4, 5, 6, 7), (8, 9, 10, 11))
    working = [
        sum(each[3] - each[2] for each in own) - wait for own, wait in zip(run.kernels, run.waiting_us, strict=True)
    ]
    assert found.pipeline.bubble == approx(1 - sum(working) / job.world / max(run.now), rel=1e-3)
    assert slow_stage_text(found.pipeline) == ""
    assert slow_stage_text(replace(found.pipeline, compute_us=(10, 20, 10))).startswith("Stage 1 (ranks 4-7) sets")
    group = next(each for each in found.groups if each.name == "ranks 4-5")
    in_group = (sum(each[3] - each[2] for each in run.kernels[rank] if each[1] == "tp") for rank in (4, 5))
    assert (group.parallelism, group.count, group.exposed_us) == ("tensor", 12, approx(max(in_group)))
    assert {result.graph.attributes[op]["parallelism"] for op in result.graph.having("gradients").nonzero()[0]} == {
        "data"
    }


@pytest.mark.parametrize("labels", LABELS)
def test_a_pipeline_is_no_all_to_all_and_has_no_straggler(tmp_path, labels):
    project = opened(mesh_job.write(tmp_path, MeshJob(1, 4, 1, labels=labels))).project
    found = diagnose(project)
    assert "AllToAll" not in project.graph.kinds.names and found.straggler is None
    assert found.bound == "compute" and found.path_shares["communication"] < 0.03


@pytest.mark.parametrize("labels", ["kernels", "nowhere"])
@pytest.mark.parametrize("skew_us", [-3e6, -300, 777])
def test_a_skew_is_found_in_either_direction(tmp_path, labels, skew_us):
    job = MeshJob(4, 1, 1, labels=labels, clocks={2: skew_us})
    trace = opened(mesh_job.write(tmp_path, job))
    assert "rank 2 got the time" in trace.notes[0]
    assert waiting(evaluate(trace.project)) == approx(mesh_job.run(job).waiting_us, rel=0.01)


def test_stages_are_put_on_one_clock_by_their_sends(tmp_path):
    job = MeshJob(1, 3, 1, clocks={1: 5000, 2: -40_000})
    assert evaluated(mesh_job.write(tmp_path, job)).recorded_us == approx(mesh_job.span_us(job), rel=1e-3)


@pytest.mark.parametrize("header", [{}, {"host_name": "a"}])
@pytest.mark.parametrize("lead_us", [300, 5000])
def test_groups_that_run_alike_keep_their_clocks(tmp_path, header, lead_us):
    def stage(begin):
        ends = [begin + end for end in (700, 2100, 2900, 4000, 4700)]
        return [each for end in ends for each in (("gemm", end - 600, end - 100), (ALL_REDUCE, end - 100, end))]

    trace = opened(write_ranks(tmp_path, *(stage(rank // 2 * lead_us) for rank in range(4)), **header))
    assert evaluate(trace.project).recorded_us == 4600 + lead_us
    assert trace.notes == ["collectives that name no group were grouped by their timing: ranks 0-1; ranks 2-3."]


def test_a_rank_that_would_have_no_peer_has_the_wrong_clock(tmp_path):
    ranks = [[(ALL_REDUCE, skew + time, skew + time + 100) for time in (0, 500, 1000)] for skew in (0, 0, 3e6)]
    assert evaluated(write_ranks(tmp_path, *ranks)).recorded_us == 1100


@pytest.mark.parametrize("seed", range(6))
def test_lost_kernels_unmatch_nothing_else(tmp_path, seed):
    """One rank loses one, and on odd seeds another rank another, so that their counts agree again."""
    job = MeshJob(2, 1, 1, labels=LABELS[seed % 3], seed=seed)
    lost = dict(enumerate(random.Random(seed).sample(range(2, 25, 2), 1 + seed % 2)))
    folder = mesh_job.write(tmp_path, job, lambda rank, each: each["args"].get("correlation", 0) != lost.get(rank))
    kernels = mesh_job.run(job).kernels
    pairs = [
        pair
        for number, pair in enumerate(zip(*kernels, strict=True), 1)
        if number % 2 == 0 and number not in lost.values()
    ]
    trace = opened(folder)
    assert sum(waiting(evaluate(trace.project))) == approx(sum(abs(one[2] - other[2]) for one, other in pairs))
    assert not any("got the time" in note for note in trace.notes)


def test_a_small_send_ends_early_and_still_holds_up_its_receive(tmp_path):
    send, receive = {"Collective name": "send", "Dst Rank": 1}, {"Collective name": "recv", "Src Rank": 0}
    first = [("first", 0, 100), (SEND_RECV, 100, 110, send)]
    second = [("second", 0, 1000), (SEND_RECV, 1000, 1010, receive), ("last", 1010, 1100)]
    project = opened(write_ranks(tmp_path, first, second)).project
    assert (scaled_us(project, "first=5"), scaled_us(project, "first=20")) == approx((1100, 2110))


def test_a_batch_of_sends_serves_two_peers(tmp_path):
    """The middle rank's second kernel sends to the last rank at once, and then waits for the first."""
    first = [("a", 0, 3000), (SEND_RECV, 3000, 3050)]
    middle = [(SEND_RECV, 0, 50), ("b", 50, 1000), (SEND_RECV, 1000, 3050)]
    last = [(SEND_RECV, 0, 50), (SEND_RECV, 50, 1050), ("c", 1050, 4000)]
    project = opened(write_ranks(tmp_path, first, middle, last)).project
    assert waiting(evaluate(project)) == approx([0, 2000, 950])
    assert scaled_us(project, "b=2") == approx(4950)


def test_send_recv_kernels_that_all_ranks_run_together_are_an_all_to_all(tmp_path):
    ranks = [[(SEND_RECV, time + 10 * rank, time + 100) for time in (0, 500)] for rank in range(4)]
    assert opened(write_ranks(tmp_path, *ranks)).project.graph.kinds.list().count("AllToAll") == 8


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("void vllm::cross_device_reduce_2stage<__half, 8>(vllm::RankData*)", "AllReduce"),
        ("void tensorrt_llm::kernels::twoShotAllReduceKernel<half, 4>(AllReduceParams)", "AllReduce"),
        ("void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>()", "AllReduce"),
        ("void (anonymous namespace)::multimem_all_gather_kernel<16>(char*)", "AllGather"),
        ("c10d::symmetric_memory::barrier_kernel(unsigned int**, int)", "Collective"),
        ("void deep_ep::internode_ll::combine<false, 7168>(void*)", "AllToAll"),
        ("void deep_ep::intranode::notify_dispatch<8>(int const*)", "Collective"),
        ("ncclDevKernel_ReduceScatter_Sum_f32_RING_LL(args)", "ReduceScatter"),
        ("void deep_ep::layout::get_dispatch_layout<256, 32, 8>(long const*)", "Kernel"),
        ("triton_red_fused_add_all_reduce_mean_3", "Kernel"),
        ("void small_reduce_kernel<ncclDataType_t>(ncclComm*)", "Kernel"),
        ("void step::combine(float*)", "Kernel"),
    ],
)
def test_the_table_of_names(name, kind):
    assert CommKernels()[name] == kind


def test_a_user_adds_names_beside_the_trace_or_at_home(tmp_path, home):
    kernels = [("void lab::ringSum<float>(float*)", 0, 100), ("lab_swap", 100, 300), ("my_all_reduce_prep", 300, 700)]
    folder = write_ranks(tmp_path, kernels)
    assert evaluated(folder).devices[0].comm_us == 400
    (folder / FILE_NAME).write_text("Kind;Pattern\nall-reduce;ring_sum\ncompute;*_prep\n")
    (home / FILE_NAME).write_text("pattern,kind\nlab_swap,SendRecv\n")
    assert evaluated(folder).devices[0].comm_us == 300
    assert len(opened(folder).notes) == 2
    (home / FILE_NAME).write_text("pattern,kind\nlab_swap,swap\n")
    with pytest.raises(InputError, match=r"comm-kernels\.csv: line 2: the kind 'swap'"):
        opened(folder)


def test_collectives_between_the_devices_of_one_process(tmp_path):
    events = [event("kernel", ALL_REDUCE, 100 + 40 * gpu, 100 - 40 * gpu, stream=7, device=gpu) for gpu in range(3)]
    (tmp_path / "one.json").write_text(json.dumps({"traceEvents": events}))
    assert waiting(evaluated(tmp_path / "one.json")) == [80, 40, 0]


@pytest.mark.parametrize(("late", "straggler"), [((0, 1, 0, 1), None), ((1, 1, 1, 0), 1)])
def test_ranks_that_take_turns_at_being_last_have_no_straggler(tmp_path, late, straggler):
    def kernels(rank):
        for at, last in enumerate(late):
            arrival = 1000 * at + (800 if last == rank else 400)
            yield from (("gemm", 1000 * at, arrival), (ALL_REDUCE, arrival, 1000 * at + 1000))

    project = opened(write_ranks(tmp_path, list(kernels(0)), list(kernels(1)))).project
    found = diagnose(project, evaluate(project)).straggler
    assert (found and found.rank) == straggler


def test_time_in_an_annotation_before_the_first_op_is_the_hosts_work(tmp_path):
    events = [event("user_annotation", "load_batch", 1e6, 500), event("cpu_op", "aten::mm", 1e6 + 500, 500)]
    (path := tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    project = opened(path).project
    settings = replace(project.settings, replay=True, scales=(Scale.parse("load_batch=0.5"),))
    assert evaluate(replace(project, settings=settings)).timeline.start.tolist() == approx([0, 250])
