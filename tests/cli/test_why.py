import json

import pytest
from pytest import approx

from tests.cli.test_run import run  # noqa: F401

pytestmark = pytest.mark.usefixtures("run")
MODEL = "model.json devices.yaml plan.json times.csv --dim batch=2"


@pytest.fixture
def ask(request):
    return lambda options: request.getfixturevalue("run")(f"{MODEL} {options}")


def test_the_report_splits_each_devices_waiting_and_the_critical_path(ask):
    report = json.loads(ask("--json")[1])
    waits = {part: time for part, time in report["devices"][0]["waits_us"].items() if time}
    assert waits == {"pipeline": 1200.5, "transfer": 7.0} and report["devices"][0]["not_computing_us"] == 1207.5
    assert report["critical_path"]["shares"]["transfer"] == approx(7 / 1237.75)
    assert "3 tasks: 99.4% compute, 0.6% transfer" in ask("")[1]


def test_why_tells_the_chain(ask):
    chain = json.loads(ask("--why act#1 --microbatches 2 --json")[1])["why"]
    assert [(link["name"], link["microbatch"], link["reason"]) for link in chain] == [
        ("act", 1, "transfer"),
        ("h", 1, "input"),
        ("fc", 1, "stream"),
        ("fc", 0, "nothing"),
    ]
    assert "It needs h (128 B), sent from gpu1." in ask("--why act")[1]


@pytest.mark.parametrize(("name", "told"), [("ac", "the nearest are act"), ("act#4", "has no microbatch 4; it has 0")])
def test_why_refuses_what_is_not_there(ask, name, told):
    status, output, errors = ask(f"--why {name}")
    assert (status, output) == (2, "") and "--why" in errors and told in errors
