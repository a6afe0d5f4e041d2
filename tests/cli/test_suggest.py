import json

import pytest

from studio.cli import main

MODEL = "template:transformer,layers=4"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_line(line):
        assert main(["run", *line.split()]) == 0
        return capsys.readouterr()

    return run_line


def test_a_lopsided_plan_gets_moves_and_stays_as_it_is(run):
    plain = json.loads(run(f"{MODEL} --stages 1 --export one.studio --json").out)
    report = json.loads(run("one.studio --suggest --json").out)
    best = report.pop("suggestions")[0]
    assert report == plain and best["gain"] > 0.1 and best["device"] != 0
    assert best["title"] in run("one.studio --suggest").out


@pytest.mark.parametrize("source", ["one.studio", MODEL, f"{MODEL} --strategy memory"])
def test_the_objective_is_for_the_suggestions_and_leaves_the_plan_alone(run, source):
    run(f"{MODEL} --stages 1 --export one.studio")
    plain, suggested = run(source), run(f"{source} --suggest --objective latency")
    assert suggested.err == plain.err and suggested.out.startswith(plain.out)
    assert "the makespan of" in suggested.out.removeprefix(plain.out)
