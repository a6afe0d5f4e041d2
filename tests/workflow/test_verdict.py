"""Verdicts, remedies, warnings about a plan, and the one Optimize."""

import json
from dataclasses import replace

import pytest

import studio
from studio.cli import main
from studio.engine.edit.devices import with_device_count
from studio.engine.evaluate import evaluate
from studio.engine.optimize.job import PartitionOptions
from studio.engine.optimize.overlap.optimize import ablation
from studio.engine.optimize.overlap.optimize import optimize as optimize_overlap
from studio.engine.optimize.strategies import partition
from studio.formats.native.presets import preset_cluster
from studio.model.recipe import OverlapOptions
from studio.workflow.compare.differences import differences
from studio.workflow.compare.metrics import Outcome
from studio.workflow.open.request import Request, assemble, gather
from studio.workflow.planning import on_cluster, optimize
from studio.workflow.report import summary
from studio.workflow.report.advice import plan_caveats
from studio.workflow.report.verdict import remedies, verdict
from studio.workflow.sweep import tables
from studio.workflow.sweep.points import FIGURES, evaluate_point, open_point
from tests.support.builders import cancelled_progress, chain, make_cluster, make_project
from tests.support.language_models import MIXED, run_model, tiny_config
from tests.support.sweeps import sweep_of

LONG = "template:transformer,layers=4,hidden=256,heads=16,sequence=2048,batch=1,vocabulary=512"
MOE = "template:moe,layers=2,vocabulary=512"


def opened(model=LONG, devices="2xA100-80GB", share=None, **settings):
    """With `share`, each device has that share of the highest peak."""
    project = assemble(gather(Request([model], devices, settings=settings))).project
    return (
        project
        if share is None
        else sized(project, int(share * max(it.peak_bytes for it in evaluate(project).devices)))
    )


def sized(project, memory):
    devices = tuple(replace(device, memory=memory, reserved=0, fragmentation=0.0) for device in project.cluster.devices)
    return replace(project, cluster=replace(project.cluster, devices=devices))


@pytest.fixture(scope="module")
def overflowing():
    return evaluate(opened(share=0.6, train=True, microbatches=4, pipeline="gpipe"))


def test_out_of_memory_leads_and_names_tensors_by_their_module(overflowing):
    said = verdict(overflowing)
    assert said.is_bad and "runs out of memory at" in said.text and "attention scores of layers" in said.text


def test_each_remedy_for_memory_fits(overflowing):
    found = {remedy.title: remedy for remedy in remedies(overflowing)}
    assert {"1F1B Schedule", "Recompute", "4 Devices"} == found.keys() and list(found)[-1] == "4 Devices"
    assert all(evaluate(it.project).fits and it.price.startswith("fits") for it in found.values())
    assert found["Recompute"].result.makespan_us > overflowing.makespan_us
    assert len(remedies(overflowing, cancelled_progress())) <= 1


def test_the_slowest_stage_is_named_and_a_layer_moves_off_it():
    result = evaluate(make_project(chain([10] * 4, size=1), assignment=[0, 0, 0, 1]))
    assert verdict(result).text == "d0 sets the pace, 50% over the mean: it holds layers 0–2."
    best = remedies(result)[0]
    assert (best.title, best.price, best.result.bottleneck_us) == ("Move op2 to d1", "−33%", 20)
    assert "balanced" in verdict(best.result).text and not remedies(best.result)


def test_transfers_bubbles_and_collectives_are_told_apart():
    assert "Transfers" in verdict(evaluate(make_project(chain([10, 10], size=99), assignment=[0, 1]))).text
    assert "bubble" in verdict(evaluate(opened(train=True))).text
    assert "mostly AllToAll" in verdict(evaluate(opened(MOE, None))).text


def test_optimize_gives_each_device_one_partition_of_whole_layers():
    project = opened(devices="3xT4")
    poor = partition(project, "balanced", PartitionOptions(stages=2)).project
    better = optimize(poor).project
    assert [part.devices for part in better.plan.partitions] == [(0,), (1,), (2,)]
    assert optimize(better).project is better
    assert len(on_cluster(better, preset_cluster("2xH100")).project.plan.partitions) == 2


def test_optimize_overlaps_a_step_within_its_gpus_and_chooses_the_order():
    project = opened(MOE, None, order="fifo")
    result = evaluate(optimize(project).project)
    assert len(result.placement.partitions) == 1
    assert result.makespan_us <= ablation(project, OverlapOptions())[-1].result.makespan_us * 1.002


def test_overlap_is_left_out_where_it_would_not_fit():
    project = opened(MOE, None, order="dw")
    peaks = [
        evaluate(it).devices[0].peak_bytes for it in (project, optimize_overlap(project, OverlapOptions("dp"), []))
    ]
    notes = []
    assert peaks[1] > peaks[0]
    assert evaluate(optimize_overlap(sized(project, peaks[0]), OverlapOptions("dp"), notes)).fits
    assert "would not fit" in notes[-1]


def test_lancets_limits():
    project = opened(MOE, None, order="fifo")

    def recipe(method, **limits):
        return optimize_overlap(project, OverlapOptions(method, **limits), []).recipe

    def chunked(method, **limits):
        return sum(len(each.ops) for each in recipe(method, fusion=False, **limits).ranges)

    assert chunked("heuristic", min_idle_us=10**6) == 0 < chunked("heuristic")
    assert chunked("dp", max_range=1) == chunked("range", range_groups=0) < chunked("dp")
    assert chunked("range", group_us=10) < chunked("range", group_us=10_000)
    fused = [sum(map(len, recipe("none", fusion=True, max_fusion_gap_us=gap).fusions)) for gap in (0, None)]
    assert fused[0] < fused[1]


def test_a_model_too_large_for_its_devices_needs_memory_and_not_other_cuts():
    project = make_project(chain([1] * 4, weight=100), make_cluster(memory=150))
    failure = partition(project, "search", PartitionOptions(between_modules=True, rounds=1)).failure
    assert failure.message.endswith("Add memory, or devices.")


def test_the_best_point_of_a_sweep_fits(overflowing):
    sweep = sweep_of(overflowing.project, "recompute=none,layer")
    plain, recomputed = points = [evaluate_point(sweep, values) for values in sweep.grid()]
    assert tables.best_point(points, FIGURES["makespan_us"]) is recomputed
    assert tables.outcome_text(plain) == "out of memory"
    assert tables.verdict(sweep, [plain], FIGURES["makespan_us"]).startswith("No point fits")


@pytest.mark.parametrize(
    ("pipeline", "visits", "microbatches", "said"),
    [
        ("1f1b", 1, 2, "refuse fewer microbatches (2) than stages (3)"),
        ("1f1b", 1, 3, None),
        ("1f1b", 2, 6, "one stage on each device"),
        ("interleaved", 2, 7, "refuse 7 microbatches"),
        ("interleaved", 2, 8, "rounds of 4, not of 3"),
        ("interleaved", 2, 6, None),
    ],
)
def test_schedules_that_pytorch_runs_otherwise(pipeline, visits, microbatches, said):
    stages = range(3 * visits)
    settings = {"train": True, "pipeline": pipeline, "microbatches": microbatches}
    project = make_project(chain([10] * len(stages)), make_cluster(3), stages, [[n % 3] for n in stages], **settings)
    assert [said in caveat for caveat in plan_caveats(evaluate(project))] == [True] * bool(said)


def test_unused_devices_and_other_replicas_are_mentioned():
    assert list(plan_caveats(evaluate(make_project(chain([1]))))) == ["The plan uses 1 of 2 devices, and not d1."]
    (said,) = plan_caveats(evaluate(opened(data_parallel=2)))
    assert "one replica" in said


def test_the_report_leads_with_the_verdict_and_can_require_a_fit(capsys):
    words = ["run", LONG.replace("batch=1", "batch=16"), "--devices", "2xT4", "--train", "--microbatches", "4"]
    assert main(words) == 0
    text = capsys.readouterr().out
    assert "runs out of memory" in text.splitlines()[0] and "Recompute" in text and "plan is valid" not in text
    assert main([*words, "--json", "--require-fit"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["valid"] and not report["fits"]


def test_running_out_of_memory_here_is_a_message(monkeypatch, capsys):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("studio.engine.evaluate.lower", exhausted)
    assert main(["run", LONG]) == 2 and "ran out of memory" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "settings"), [(LONG, {"train": True, "recompute": "layer"}), (MOE, {"overlap": "dp", "bucket": "8MiB"})]
)
def test_a_steps_graph_and_plan_open_together(tmp_path, model, settings):
    first = studio.evaluate(studio.load(model, stages=2, microbatches=2, **settings))
    files = [tmp_path / name for name in ("t.graph.json", "t.plan.json", "t.devices.yaml")]
    for file in files:
        studio.export(first, file)
    again = studio.evaluate(studio.load(*files, microbatches=2))
    assert len(first.report()["partitions"]) == 2
    assert {(task["op"], task["device"]) for task in again.tasks()} == {
        (task["op"], task["device"]) for task in first.tasks()
    }


def test_a_graph_with_its_own_backward_pass_throttles_a_gpu_as_training_does(tmp_path):
    first = studio.evaluate(studio.load(LONG, devices="1xA100-80GB", train=True))
    studio.export(first, tmp_path / "t.graph.json")
    again = studio.evaluate(studio.load(tmp_path / "t.graph.json", devices="1xA100-80GB"))
    assert again.report()["makespan_us"] == pytest.approx(first.report()["makespan_us"], rel=1e-3)


LLAMA = "template:llama-3-8b,layers=4,sequence=1024"
MESH = {"train": True, "mixed_precision": "bfloat16", "tensor_parallel": 2, "data_parallel": 2, "microbatches": 4}


@pytest.fixture(scope="module")
def on_mesh():
    return opened(LLAMA, "8xH100", **MESH)


def test_remedies_on_a_mesh_shard_or_add_stages(on_mesh):
    peak = max(device.peak_bytes for device in evaluate(on_mesh).devices)
    result = evaluate(sized(on_mesh, int(0.85 * peak)))
    found = {remedy.title: remedy.result for remedy in remedies(result)}
    assert verdict(result).text.startswith("Stage ") and {"ZeRO 1", "3 Stages on 12 GPUs"} <= found.keys()
    assert found["3 Stages on 12 GPUs"].project.cluster.gpus == 12 and found["ZeRO 1"].project.cluster.gpus == 8


def test_optimize_keeps_a_mesh_on_its_gpus(on_mesh):
    project = optimize(on_mesh).project
    assert project.cluster == on_mesh.cluster and project.settings.tensor_overlap
    assert len(on_cluster(on_mesh, preset_cluster("16xH100")).project.plan.partitions) == 4


def test_a_sweep_lays_the_mesh_out_at_each_point(on_mesh):
    sweep = sweep_of(on_mesh, "devices=4,8", "tensor_parallel=1,2")
    points = [evaluate_point(sweep, values) for values in sweep.grid()]
    assert [(it.figures["gpus"], it.figures["devices_used"]) for it in points] == [(4, 2), (4, 1), (8, 4), (8, 2)]
    assert points[-1].figures["makespan_us"] == pytest.approx(evaluate(on_mesh).makespan_us)
    old, new = (Outcome.of(evaluate(open_point(sweep, point).project)) for point in (points[0], points[-1]))
    assert differences(old, new) == ["PP 2 · DP 2 → TP 2 · PP 2 · DP 2", "4 × h100 → 8 × h100"]


def test_a_meshs_report_is_of_the_whole_model(on_mesh):
    whole = evaluate(opened(LLAMA, "1xH100", **MESH | {"tensor_parallel": 1, "data_parallel": 1}))
    sharded, unsharded = (summary.as_json(result, [], []) for result in (evaluate(on_mesh), whole))
    for key in ("weight_bytes", "matmul_flops"):
        assert sharded[key] == pytest.approx(unsharded[key], rel=1e-3)
    assert "TP 2 · PP 2 · DP 2, on 8 GPUs" in summary.as_text(evaluate(on_mesh), [])


def test_devices_of_one_preset_keep_their_link_in_a_mixed_cluster():
    mixed = preset_cluster("2xH100+2xT4")
    links = [mixed.link_between(mixed.devices[0], other) for other in mixed.devices[1:3]]
    assert links == [preset_cluster("2xH100").link, preset_cluster("2xT4").link]


@pytest.mark.parametrize(("microbatches", "cause"), [(2, "The pipeline bubble"), (64, "Exposed communication")])
def test_the_larger_of_the_bubble_and_exposed_communication_is_named(microbatches, cause):
    result = run_model(
        tiny_config(num_hidden_layers=16), "32xH100", stages=4, **MIXED, tensor_parallel=8, microbatches=microbatches
    )
    assert verdict(result).text.startswith(cause)


def test_plain_training_of_a_language_model_says_how_real_jobs_differ():
    def warnings(**settings):
        project = studio.load("template:llama-3.2-1b,layers=4", devices="2xH100", train=True, **settings)
        return " ".join(plan_caveats(evaluate(project._opened.project)))

    assert "8 bytes a parameter" in warnings()
    assert "8 bytes a parameter" not in warnings(mixed_precision="bfloat16")
    assert "2 pipeline stages, of which one works at a time" in warnings(mixed_precision="bfloat16")
    assert "at a time" not in warnings(mixed_precision="bfloat16", microbatches=4)


@pytest.mark.parametrize("share", [0.12, 0.2, 0.3])
def test_weights_that_exceed_all_devices_are_spread_evenly_and_the_fewest_that_fit_are_offered(share):
    project = opened("template:transformer,layers=24,sequence=8,batch=1,vocabulary=512", "2xA100-80GB")
    weights = sum(it.weight_bytes for it in evaluate(project).devices)
    outcome = partition(sized(project, int(share * weights)), "layers", PartitionOptions())
    result = evaluate(outcome.project)
    assert "the weights take" in outcome.failure.message and "the 2 devices together have" in outcome.failure.message
    assert [it.weight_bytes for it in result.devices] == pytest.approx([weights / 2] * 2, rel=0.1)

    def runs(count):
        tried = evaluate(partition(with_device_count(outcome.project, count), "layers", PartitionOptions()).project)
        return tried.fits and not tried.problems

    assert [it.title for it in remedies(result)] == [f"{next(filter(runs, range(2, 25)))} Devices"]


@pytest.mark.parametrize(
    ("precision", "share", "doubts"), [("float8", 0.95, True), ("float8", 0.3, False), ("bfloat16", 0.95, False)]
)
def test_a_near_miss_in_float8_is_said_to_be_uncertain(precision, share, doubts):
    project = opened(devices="H100", share=share, train=True, mixed_precision=precision)
    said = verdict(evaluate(project))
    assert said.is_bad and ("It may fit" in said.text) == doubts


def test_savings_are_offered_with_more_stages_if_that_takes_fewer_gpus():
    settings = {"train": True, "mixed_precision": "bfloat16", "data_parallel": 4}
    result = evaluate(opened("template:transformer,layers=12,sequence=64,vocabulary=512", "4xH100", 0.22, **settings))
    best, plain = found = remedies(result)
    assert "ZeRO" in best.title and best.project.cluster.gpus < plain.project.cluster.gpus
    assert all(each.result.fits for each in found)
