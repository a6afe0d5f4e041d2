import json

import pytest
from pytest import approx

from studio.cli import main
from studio.engine.evaluate import evaluate
from tests.support.kineto import Job, documents, opened, true_span_us, write_job


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path / "job", Job(slow_rank=1))

    def run_line(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return run_line


def test_a_what_if_replays_and_follows_the_error(run):
    report = json.loads(run("run job --scale compute=0.5 --json").out)
    assert report["makespan_us"] == approx(true_span_us(Job(slow_rank=1, kernel_us=100)), rel=5e-3)
    assert report["trace"]["replayed_us"] == approx(report["recorded_us"], rel=2e-3)
    assert report["trace"]["straggler"]["rank"] == 1
    text = run("run job/worker0.json --scale comm=2 --sweep-buckets").out
    assert text.index("an error of") < text.index("What if") < text.index("bucket_cap_mb")
    assert "one rank of 2" in text.splitlines()[-1] and "unknown" in text


def test_the_report_leads_with_the_verdict_and_names_what_a_pattern_caught(run):
    report = json.loads(run("run job --json").out)
    assert run("run job").out.splitlines()[0] == report["verdict"]
    name = next(row["name"] for row in report["kernels"] if row["activity"] == "compute")
    assert f"'{name[1:4]}' matches {name}" in run(f"run job --scale {name[1:4]}=2").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("job --scale softmax=2", "'softmax' changes nothing"),
        ("job --devices 2xT4", "only the links count"),
        ("template:transformer,layers=1 --replay", "Replaying changes nothing"),
    ],
)
def test_what_changes_nothing_is_pointed_out(run, line, message):
    assert message in run(f"run {line}").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--strategy balanced", "keeps its ranks"),
        ("--devices 1xA100-80GB", "need a device each"),
        ("--step 1", "no step"),
        ("--suggest", "nothing to move"),
        ("--ablation", "no tensors"),
    ],
)
def test_what_does_not_fit_a_trace_is_refused(run, options, message):
    assert message in run(f"run job {options}", 2).err


def test_a_saved_trace_is_refused_fewer_devices_than_it_has_ranks(run):
    run("run job --export job.studio")
    assert "need a device each" in run("run job.studio --devices 1xA100-80GB", 2).err


def test_a_trace_gives_a_curve_for_any_graph(run, tmp_path):
    op = {"name": "sum", "kind": "AllReduce", "inputs": ["x"], "attributes": {"group_size": 2}}
    graph = {"format": "studio-graph", "version": 1, "tensors": {"x": {"bytes": 2**21}}, "ops": [op]}
    (tmp_path / "graph.json").write_text(json.dumps(graph))
    assert json.loads(run("run graph.json --curve allreduce=job --json").out)["makespan_us"] == approx(640)
    assert "no AllToAll" in run("run graph.json --curve alltoall=job", 2).err


def test_any_graph_can_be_scaled(run):
    spans = [
        json.loads(run(f"run template:transformer,layers=4 --json {options}").out)["makespan_us"]
        for options in ("", "--scale compute=2 --scale comm=2")
    ]
    assert spans[1] == approx(2 * spans[0])


def test_an_explicit_overlap_of_none_clears_a_saved_recipe(run):
    def span(line):
        return json.loads(run(f"run {line} --json").out)["makespan_us"]

    plain, optimized = span("template:moe,layers=2"), span("template:moe,layers=2 --overlap range --export a.studio")
    assert span("a.studio") == optimized != plain
    assert span("a.studio --overlap none") == plain


def test_an_exported_timeline_is_reported_like_its_source(run):
    source = json.loads(run("run job --export job.trace.json --json").out)
    assert json.loads(run("run job.trace.json --json").out)["makespan_us"] == approx(source["makespan_us"])


def test_a_partition_s_time_is_its_compute_without_the_collectives(run):
    report = json.loads(run("run template:moe,layers=2 --slowdown 1 --json").out)
    result = evaluate(opened("template:moe,layers=2", slowdown=1.0).project)
    assert result.source_time_us.sum() == approx(report["devices"][0]["compute_us"])
    assert result.source_comm_us.sum() == approx(report["devices"][0]["comm_us"])


def test_a_rank_that_enters_the_step_late_is_a_lead_in(run, tmp_path):
    job = Job(slow_rank=1, host_us=300, slowness=2)
    write_job(tmp_path / "late", job)
    early, late = (document["traceEvents"] for document in documents(job))
    kernels = [event["ts"] for event in early if event["cat"] == "kernel"]
    step_left = next(event["ts"] + event["dur"] for event in late if event["name"] == "cudaDeviceSynchronize")
    lead_in = json.loads(run("run late --step 11 --json").out)["trace"]["lead_in"]
    assert lead_in == {"rank": 1, "time_us": approx(step_left - kernels[len(kernels) // 2])}
    assert "until rank 1 begins the step" in run("run late --step 11").out
    assert json.loads(run("run late --step 10 --json").out)["trace"]["lead_in"] is None
