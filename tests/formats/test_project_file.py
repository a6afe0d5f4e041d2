import pytest

from studio.engine.evaluate import evaluate
from studio.formats import project_file
from studio.formats.readers import load
from studio.workflow.report import as_json
from studio.workflow.sizing import with_dims
from tests.support.random_projects import random_project


def reopened(project, folder):
    project_file.save(project, folder / "saved.studio")
    return load(folder / "saved.studio", []).content


def report(project):
    result = evaluate(project)
    return as_json(result, result.problems, result.warnings)


@pytest.mark.parametrize("seed", range(5))
def test_a_saved_project_gives_the_same_report(tmp_path, seed):
    project = random_project(seed, microbatches=3, contexts=2, precision="float16")
    assert report(reopened(project, tmp_path)) == report(project)


def test_it_keeps_the_profile_and_can_be_sized_again(tmp_path, gpt2):
    stored = reopened(with_dims(gpt2, {"batch": 2}, []), tmp_path)
    assert report(stored)["latency_us"] > 1.5 * report(gpt2)["latency_us"]
    assert report(with_dims(stored, {"batch": 1}, [])) == report(gpt2)
