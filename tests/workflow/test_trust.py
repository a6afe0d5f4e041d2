"""What a result says of its own accuracy; measured steps; and the options for nodes."""

import json

import pytest
from pytest import approx

import studio
from studio.cli import main
from studio.engine.evaluate import evaluate
from studio.workflow.open.examples import DEFAULT_EXAMPLE, EXAMPLES
from studio.workflow.report.trust import trust
from studio.workflow.setup import with_settings
from tests.support.builders import chain, make_project

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LLAMA = "template:llama-3-8b,layers=2"
JOB = {"devices": "16xH100", "train": True, "mixed_precision": "bfloat16", "data_parallel": 16, "zero": 1}


def report(model=LLAMA, **options):
    return studio.evaluate(studio.load(model, **options)).report()


@pytest.mark.parametrize(
    ("model", "options", "basis", "outside"),
    [
        (LLAMA, JOB, "Estimated", ""),
        (LLAMA, JOB | {"devices": "16xRTX-4090"}, "Estimated", "borrowed from the A100-80GB"),
        (LLAMA, JOB | {"data_parallel": 8192}, "Estimated", "more than 3,072 GPUs"),
        ("template:mixtral-8x7b,layers=1", JOB, "Estimated", "mixtures of experts"),
        (LLAMA, {"devices": "A100-40GB"}, "Kernel model", ""),
        (LLAMA, {"devices": "CPU"}, "Roofline", "no kernel model"),
    ],
)
def test_a_result_says_what_it_rests_on(model, options, basis, outside):
    found = report(model, **options)["accuracy"]
    assert (found["basis"], bool(found["outside"])) == (basis, bool(outside))
    assert outside in found["text"]
    assert found["error"] is None if basis == "Roofline" else 0.03 < found["error"] < 0.15


def test_stated_times_claim_no_error():
    assert trust(evaluate(make_project(chain([5, 5])))).brief == "Stated times"


def test_a_measured_step_corrects_every_other_plan_and_is_saved(tmp_path):
    other = {"microbatches": 3, "zero": 3}
    plain, plain_other = (report(**JOB | more)["makespan_us"] for more in ({}, other))
    anchored = studio.evaluate(studio.load(LLAMA, **JOB, measured_step=f"{1.3 * plain}us"))
    assert (anchored.report()["makespan_us"], anchored.report()["accuracy"]["basis"]) == (
        approx(1.3 * plain),
        "Anchored",
    )
    studio.export(anchored, saved := tmp_path / "job.studio")
    assert report(saved, **other)["makespan_us"] == approx(1.3 * plain_other)
    assert report(saved, **other, measured_step=f"{1.3 * plain}us")["makespan_us"] == approx(1.3 * plain)
    assert report(saved, measured_step="none")["makespan_us"] == approx(plain)


def test_the_window_anchors_the_same_way():
    anchored = with_settings(make_project(chain([5, 5])), {"measured_step": 15.0}).project
    assert evaluate(with_settings(anchored, {"microbatches": 2}).project).makespan_us == approx(30)
    assert evaluate(with_settings(anchored, {"measured_step": None}).project).makespan_us == 10


@pytest.mark.parametrize(("given", "named"), [("2.5", "unit"), ("1us", "too far apart"), ("soon", "not a time")])
def test_a_measured_step_that_cannot_be_is_refused(given, named):
    with pytest.raises(studio.InputError, match=named):
        studio.load(LLAMA, **JOB, measured_step=given)


def test_nodes_and_network_change_a_saved_project_and_are_swept(tmp_path, capsys):
    usual = studio.evaluate(studio.load(LLAMA, **JOB))
    studio.export(usual, saved := tmp_path / "job.studio")
    slow, one_node = (report(saved, network="10Gb/s", per_node=size)["makespan_us"] for size in (8, 16))
    assert slow > 2 * usual.report()["makespan_us"] > 2 * one_node
    sweep = ["sweep", str(saved), "--vary", "network=10Gb/s", "--vary", "per_node=8,16", "--jobs", "1", "--json"]
    assert main(sweep) == 0
    assert [point["makespan_us"] for point in json.loads(capsys.readouterr().out)["points"]] == approx([slow, one_node])


@pytest.mark.parametrize("cores", [1, 2])
def test_a_profile_of_one_core_does_not_show_how_two_slow_each_other(cores):
    files = EXAMPLES[DEFAULT_EXAMPLE].request.files
    project = studio.load(*files, devices=f"{cores}xCPU-core", profile_device="CPU-core")
    assert ("slow each other" in studio.evaluate(project).report()["accuracy"]["text"]) == (cores > 1)
