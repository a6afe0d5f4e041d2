"""A saved project opens as it was, whatever a fresh layout of its mesh would be."""

from dataclasses import replace

import pytest

from studio.engine.edit.devices import add_devices
from studio.engine.evaluate import evaluate
from studio.engine.optimize.job import PartitionOptions
from studio.formats.native import project as project_file
from studio.workflow.open.request import Request, assemble, gather

SETTINGS = {"train": True, "tensor_parallel": 2, "microbatches": 4}


def opened(file, **request):
    return assemble(gather(Request([str(file)], **request))).project


@pytest.mark.parametrize(("replicas", "is_edited"), [(1, False), (8, False), (1, True)])
def test_the_stages_and_the_plan_are_kept(tmp_path, replicas, is_edited):
    """Eight replicas are more than the cluster holds."""
    options = PartitionOptions(stages=2, stage_layers="1,7")
    settings = SETTINGS | {"data_parallel": replicas}
    saved = opened("template:llama-3-8b,layers=8", devices="8xH100", options=options, settings=settings)
    if is_edited:
        saved = add_devices(saved, replace(saved.cluster.devices[0], stands_for=1), 1)
    project_file.save(saved, path := tmp_path / "job.studio")
    for changes in ({}, {"microbatches": 8}, {"zero": 1}):
        again = opened(path, settings=changes)
        assert [each.stands_for for each in again.cluster.devices] == [it.stands_for for it in saved.cluster.devices]
        assert again.plan.assignment.tolist() == saved.plan.assignment.tolist()


@pytest.mark.parametrize("replicas", [1, 8])
def test_as_many_gpus_of_another_kind_give_what_a_new_project_on_them_does(tmp_path, replicas):
    given = {
        "options": PartitionOptions(stages=2, stage_layers="1,7"),
        "settings": SETTINGS | {"data_parallel": replicas},
    }
    first, wanted = (opened("template:llama-3-8b,layers=8", devices=each, **given) for each in ("8xH100", "8xL40S"))
    project_file.save(first, path := tmp_path / "job.studio")
    assert evaluate(opened(path, devices="8xL40S")).devices == evaluate(wanted).devices


def test_a_layout_that_takes_other_stages_says_that_it_replaces_the_plan(tmp_path):
    saved = opened("template:llama-3-8b,layers=8", devices="8xH100", settings=SETTINGS)
    project_file.save(saved, path := tmp_path / "job.studio")
    again = assemble(gather(Request([str(path)], settings={"data_parallel": 2})))
    assert "the plan was made anew, for 2 stages; see --stages." in again.notes


@pytest.mark.parametrize("devices", [None, "8xL40S"])
def test_unused_gpus_are_named_again(tmp_path, devices):
    options = PartitionOptions(stages=3)
    saved = opened("template:llama-3-8b,layers=8", devices="8xH100", options=options, settings=SETTINGS)
    project_file.save(saved, path := tmp_path / "job.studio")
    again = assemble(gather(Request([str(path)], devices)))
    assert again.notes.count("this layout leaves 2 of the 8 GPUs unused.") == 1
