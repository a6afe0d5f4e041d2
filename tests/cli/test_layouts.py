"""`layouts` on the command line and in the API."""

import csv
import json

import pytest

import studio
from studio.cli import main
from studio.model.errors import InputError
from studio.workflow.layouts.options import parse_held

MODEL = "template:llama-3-8b,layers=2"
JOB = [MODEL, "--devices", "4xH100", "--dim", "sequence=2048", "--global-batch", "8", "--context-parallel", "1"]
QUICK = [*JOB, "--dim", "batch=1", "--recompute", ""]


@pytest.fixture
def ask(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*words, command="layouts", status=0):
        assert main([command, *map(str, words), "--json"]) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if status < 2 else printed.err

    return call


def test_run_with_a_layouts_arguments_gives_its_figures(ask):
    found = ask(*JOB, "--top", 4, "--network", "10Gb/s", "--per-node", 2, "--no-fused-loss")
    times = [each["makespan_us"] for each in found["layouts"]]
    assert len(times) == 4 and times == sorted(times) and found["considered"] == 4 + sum(found["lost"].values())
    for layout in found["layouts"]:
        report = ask(MODEL, *layout["args"], command="run")
        assert report["makespan_us"] == pytest.approx(layout["makespan_us"], rel=1e-9)
        assert max(device["peak_bytes"] for device in report["devices"]) == layout["peak_bytes"]
        assert report["tokens_per_s"] * report["makespan_us"] == pytest.approx(8 * 2048 * 1e6)


def test_a_saved_project_keeps_its_correction_and_gives_up_its_layout(ask):
    saved = ["--train", "--mixed-precision", "bfloat16", "--tensor-parallel", 2, "--sequence-parallel", "--zero", 2]
    saved += ["--data-parallel", 2, "--recompute", "layer", "--microbatches", 4]
    plain = ask(*JOB[:5], *saved, "--export", "plain.studio", command="run")["makespan_us"]
    ask("plain.studio", "--measured-step", f"{1.5 * plain}us", "--export", "real.studio", command="run")
    held = ["--top", 1, "--tensor-parallel", 1, "--recompute", "", "--context-parallel", 1]
    before, after = (ask(name, *held)["layouts"][0] for name in ("plain.studio", "real.studio"))
    assert after["makespan_us"] == pytest.approx(1.5 * before["makespan_us"])
    assert ask("real.studio", *after["args"], command="run")["makespan_us"] == pytest.approx(after["makespan_us"])
    assert "belongs to one layout" in ask(*JOB, "--measured-step", "2s", status=2)


def test_every_loser_has_a_reason(ask, tmp_path):
    found = ask(*QUICK, "--top", 2, "--headroom", "70%", "--why-not", "TP 4", "--why-not", "tp=3", "--table", "all.csv")
    assert "more TP communication" in found["why_not"][0] and "32 attention heads" in found["why_not"][1]
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text().splitlines()))
    assert len(rows) == found["considered"] and sum(not row["why_not"] for row in rows) == 1
    assert any("70% of headroom" in row["why_not"] for row in rows)


def test_days_and_cost_over_cluster_sizes(ask):
    found = ask(*QUICK, "--top", 1, "--scaling", "2,4,8", "--tokens", "1B", "--price", 2)
    curve = {each["cluster_gpus"]: each["best"] for each in found["scaling"]}
    assert curve[2]["tokens_per_s"] < curve[4]["tokens_per_s"] == found["layouts"][0]["tokens_per_s"]
    hours = 1e9 / curve[8]["tokens_per_s"] / 3600
    assert (curve[8]["days"], curve[8]["cost"]) == pytest.approx((hours / 24, hours * 8 * 2))
    real = ask(*QUICK, "--top", 2, "--devices", "8xH100")["layouts"][0]
    assert curve[8]["makespan_us"] == pytest.approx(real["makespan_us"])


def test_when_nothing_fits_it_says_what_would(ask):
    found = ask(*QUICK, "--devices", "2xL4", "--zero", 0, "--tensor-parallel", 1, "--stages", 1, status=1)
    assert found["layouts"] == [] and found["fewest_gpus"] is None
    assert "not holding ZeRO 0" in found["alternatives"]


@pytest.mark.parametrize("framework", ["megatron", "deepspeed"])
def test_a_search_for_a_framework_can_be_exported(ask, tmp_path, framework):
    name = {"megatron": "job.megatron.sh", "deepspeed": "job.deepspeed.json"}[framework]
    found = ask(*QUICK, "--top", 3, "--framework", framework, "--pick", 2, "--export", name)
    assert all(framework in each["runs_in"] for each in found["layouts"]) and (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["template:transformer"], "no config.json"),
        ([*JOB, "--framework", "torchtitan"], "only its own models"),
        ([*JOB, "--strategy", "glow"], "chooses the plan"),
        ([*JOB, "--export", "job.txt"], "does not say what to export"),
    ],
)
def test_bad_input_names_the_cause(ask, words, cause):
    assert cause in ask(*words, status=2)


@pytest.mark.parametrize(
    "text", ["TP 8, ZeRO 3", "tp8 zero3?", "--tensor-parallel=8 --zero=3", "TP 8 · zero: 3", "TP 8, FSDP"]
)
def test_a_layout_is_named_as_people_write_it(text):
    assert parse_held(text) == {"tensor_parallel": 8, "zero": 3}


@pytest.mark.parametrize("text", ["", "8", "tp", "tp=0", "tq 8", "recompute all"])
def test_a_wrong_name_is_refused(text):
    with pytest.raises(InputError):
        parse_held(text)


def test_the_api_gives_projects():
    held = {"dims": {"sequence": 2048, "batch": 1}, "context_parallel": 1, "recompute": ""}
    found = studio.layouts(MODEL, devices="4xH100", global_batch=8, top=2, headroom="20%", **held)
    assert [studio.evaluate(each).makespan_us for each in found] == [
        each["makespan_us"] for each in found.report()["layouts"]
    ]
    assert "slower" in found.why_not("TP 4") and "partition-studio run" in repr(found)
    assert (
        studio.layouts(found[0], top=1, tensor_parallel=4, **held).report()["layouts"][0]["layout"]["microbatches"] == 8
    )
