"""What prepare makes of the settings for learning memory."""

import json

import pytest

from lsst.ctrl.bps.htcondor import BadInputError

LADDER = {"memory_multiplier": 2, "number_of_retries": 1, "request_memory": 2048}


def labels_that_learn(scenario):
    return list(json.loads((scenario.path / "learning.json").read_text())["labels"])


def has_learning_job(scenario):
    return "SERVICE wms_learn_memory" in (scenario.path / f"{scenario.name}.dag").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learnMemory": "perhaps"}, "learnMemory must be true or false"),
        ({"pipetask": {"isr": {"learnMemory": 7}}}, "learnMemory must be true or false"),
        ({"learnMemoryInterval": 0}, r"learnMemoryInterval \(seconds\) must be a whole number from 1"),
        ({"learnMemoryInterval": "1m"}, r"learnMemoryInterval \(seconds\) must be a whole number from 1"),
        ({"learnMemoryFrom": True}, "learnMemoryFrom must be a list of run directories or ids"),
        ({"learnMemoryFrom": [["a"]]}, "learnMemoryFrom must be a list of run directories or ids"),
        ({"learnMemoryFrom": {"a": 1}}, "learnMemoryFrom must be a list of run directories or ids"),
    ],
)
def test_bad_values_are_refused(scenario, settings, message):
    scenario.add("isr", **LADDER)
    with pytest.raises(BadInputError, match=message):
        scenario.prepare(**settings)
    assert not scenario.path.exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"pipetask": {"isr": {"learnMemory": True}}},
        {"learnMemory": True, "cluster": {"coadd": {"learnMemory": False}}},
    ],
)
def test_only_the_labels_that_learn_have_longer_ads(scenario, settings):
    scenario.add("isr", **LADDER)
    scenario.add("coadd", **LADDER)
    scenario.prepare(**settings)
    assert (labels_that_learn(scenario), has_learning_job(scenario)) == (["isr"], True)
    with_learning = (scenario.path / "submit/coadd.sub").read_text()
    scenario.prepare()
    assert (scenario.path / "submit/coadd.sub").read_text() == with_learning
    assert not has_learning_job(scenario)


@pytest.mark.parametrize(
    ("fields", "warning"),
    [
        ({"request_memory": None}, "without requestMemory"),
        ({"profile": {"condor": {"max_retries": 3}}}, "Learning is safe only"),
        ({"profile": {"condor": {"RequestMemory": 300}}}, "Learning is safe only"),
    ],
)
def test_jobs_that_cannot_learn_safely_do_not(scenario, caplog, fields, warning):
    scenario.add("isr", **LADDER | fields)
    scenario.prepare(learnMemory=True)
    assert sum(warning in message for message in caplog.messages) == 1
    assert not has_learning_job(scenario)


def test_a_rule_that_removes_jobs_for_memory_rules_out_lowering(scenario, caplog):
    scenario.add("isr", **LADDER, profile={"condor": {"periodic_remove": "MemoryUsage > RequestMemory"}})
    scenario.prepare(learnMemory=True)
    assert "periodic_remove speaks of memory" in caplog.text
    assert json.loads((scenario.path / "learning.json").read_text())["labels"]["isr"]["may_lower"] is False


def test_an_earlier_run_that_cannot_be_read_is_a_warning(scenario, caplog, tmp_path):
    scenario.add("isr", **LADDER)
    scenario.prepare(learnMemoryFrom=str(tmp_path / "gone"))
    assert f"nothing is learned from {tmp_path / 'gone'}" in caplog.text
    assert not (scenario.path / "journal.jsonl").exists()
    assert not has_learning_job(scenario)
