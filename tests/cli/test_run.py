import csv
import json
import re
import subprocess
import sys

import pytest

from studio.cli import main
from tests.support.samples import DEVICES, write, write_samples


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command line among the sample files, for its exit status, output and error output."""
    write_samples(tmp_path)
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        try:
            status = main(["run", *line.split()])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run_line


def test_the_text_report(run):
    status, output, errors = run("model.json")
    assert status == 0 and "The plan is valid." in output
    assert "warning: assumed batch=1" in errors


def test_the_json_report_and_the_task_table(run, tmp_path):
    status, output, _ = run("model.json devices.yaml plan.json times.csv --dim batch=2 --json --export tasks.csv")
    report = json.loads(output)
    assert (status, report["valid"], report["makespan_us"], report["bottleneck_us"]) == (0, True, 1237.75, 1200.5)
    assert [(part["name"], part["devices"], part["ops"]) for part in report["partitions"]] == [
        ("front", [1], ["fc"]),
        ("back", [0], ["act"]),
    ]
    assert list(csv.reader((tmp_path / "tasks.csv").read_text("utf-8-sig").splitlines())) == [
        ["op", "kind", "device", "stream", "microbatch", "start_us", "end_us", "bytes"],
        ["fc", "MatMul", "gpu1", "compute", "0", "0.0", "1200.5", "0"],
        ["h", "Transfer", "gpu1", "send", "0", "1200.5", "1207.5", "128"],
        ["act", "Relu", "gpu0", "compute", "0", "1207.5", "1237.75", "0"],
    ]


def test_exports_open_again(run):
    names = ["a.studio", "a.graph.json.gz", "a.plan.json", "a.devices.yaml"]
    first = run(f"model.json --devices 2xT4 --json {' '.join(f'--export {name}' for name in names)}")
    for files in (names[0], " ".join(names[1:])):
        assert json.loads(run(f"{files} --json")[1])["devices"] == json.loads(first[1])["devices"]


@pytest.mark.parametrize("plan", ["", "--plan plan.json"])
def test_an_invalid_plan_is_still_reported(run, tmp_path, plan):
    write(tmp_path, DEVICES.replace("80 GiB", "1 kB"), "small.yaml")
    status, output, _ = run(f"model.json --devices small.yaml --json {plan}")
    assert status == 1 and json.loads(output)["problems"][0]["code"] == "memory"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("absent.onnx", "absent.onnx: cannot be read"),
        (".", "cannot be read"),
        ("model.json --devices 4xA100", "Presets"),
        ("model.json --devices 0xT4", "0xT4"),
        pytest.param(f"model.json --devices {'x' * 300}", "no such file or preset", id="long name"),
        ("model.json --dim btach=2", "Did you mean 'batch'"),
        ("model.json --dim batch", "NAME=N"),
        ("model.json --microbatches 0", "whole number"),
        ("model.json --stages 9", "4 devices"),
        ("model.json --profile plan.json", "plan.json: this is a plan"),
        ("model.json --profile-device T4", "no profile"),
        ("model.json --plan plan.json --devices T4", "plan.json: partition 'front': there is no device 1"),
        ("model.json --export out.docx", "out.docx"),
        ("model.json --export absent/out.csv", "out.csv: cannot be written"),
    ],
)
def test_bad_input(run, line, message):
    status, output, errors = run(line)
    assert (status, output) == (2, "") and message in errors


def test_starting_loads_neither_numba_nor_qt():
    code = "import sys, studio.cli.run; print(sorted({'numba', 'PySide6'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("listed", "offer"),
    [
        ("unsupported: [Rleu]", "Relu"),
        ("supported: [matmul, Relu]", "MatMul"),
        ("unsupported: [Elu, TopK]", None),
        ("supported: [MatMul, Relu, ReLU]", None),
    ],
)
def test_a_misspelt_kind_gets_one_warning(run, tmp_path, listed, offer):
    (tmp_path / "picky.yaml").write_text(
        f"devices: [{{name: d, count: 2, backend: CPU, memory: 1 GB, compute: 1e9, dram_bandwidth: 1e9, {listed}}}]\n"
        "link: {bandwidth: 1e9}"
    )
    status, _, errors = run("model.json picky.yaml")
    assert status != 2 and re.findall(r"Did you mean '(\w+)'", errors) == ([offer] if offer else [])


def test_an_error_from_the_simulation_names_the_file(run, monkeypatch):
    monkeypatch.setattr("studio.engine.sim.lowering.MAX_TASKS", 10)
    status, _, errors = run("model.json --microbatches 8")
    assert status == 2 and "error: model.json: 8 microbatches" in errors


def test_options_that_no_export_reads_get_a_warning(run):
    errors = run("model.json --export tasks.csv --image-dpi 100 --module-root net")[2]
    assert "image options had no effect" in errors and "module root had no effect" in errors


def test_a_usage_error_is_two_lines(run):
    status, _, errors = run("model.json --stages 0")
    assert status == 2 and len(errors.splitlines()) == 2 and "--stages" in errors


def test_help_leads_with_the_usual_options(capsys):
    with pytest.raises(SystemExit):
        main(["run", "--help"])
    text = capsys.readouterr().out
    usual = text[text.index("most used:") : text.index("positional arguments:")]
    assert "--tensor-parallel" in usual and "--export" in usual and len(usual.strip().splitlines()) <= 13


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ("--microbatch 4", "Did you mean '--microbatches'?"),
        ("--tensor_parallel=2", "Did you mean '--tensor-parallel'?"),
        ("--pp 2", "Did you mean '--stages'?"),
        ("--gpus 2", "Did you mean '--devices'?"),
        ("--data-parallel 2 --bucket 25", "give 25MiB"),
        ("--data-parallel 2 --no-train", "data parallelism implies training"),
    ],
)
def test_a_slip_in_a_flag_is_named(run, flags, told):
    assert told in run(f"template:transformer,layers=1 --devices 2xT4 {flags}")[2]
