"""What prepare makes of the settings for learning memory."""

import json

import pytest
from made_up_run import MadeUpRun
from support import Scenario

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.memory.learning_plan import LearningLabel, LearningPlan

LADDER = {"memory_multiplier": 2, "number_of_retries": 1, "request_memory": 2048}


def labels_that_learn(scenario):
    return list(json.loads((scenario.path / "learning.json").read_text())["labels"])


def has_supervisor(scenario):
    return "SET_JOB_ATTR bps_supervisor_job" in (scenario.path / f"{scenario.name}.dag").read_text()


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
    assert (labels_that_learn(scenario), has_supervisor(scenario)) == (["isr"], True)
    with_learning = (scenario.path / "submit/coadd.sub").read_text()
    scenario.prepare()
    assert (scenario.path / "submit/coadd.sub").read_text() == with_learning
    assert not has_supervisor(scenario)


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
    assert not has_supervisor(scenario)


@pytest.mark.parametrize(
    ("rule", "may_lower"),
    [
        ("MemoryUsage > RequestMemory", False),
        ("NumJobStarts > 1", False),
        ("JobStatus == 1 && numholds >= 1", False),
        ("RemoteWallClockTime > 3600", False),
        ("JobStatus == 5", True),  # The schedd asks a job's periodic_release first.
        ("JobStatus == 2 && time() - EnteredCurrentStatus > 3600", True),
    ],
)
def test_a_rule_that_could_remove_a_job_for_its_trial_rules_out_lowering(scenario, caplog, rule, may_lower):
    scenario.add("isr", **LADDER, profile={"condor": {"periodic_remove": rule}})
    scenario.prepare(learnMemory=True)
    assert ("periodic_remove speaks of memory or of earlier tries" in caplog.text) is not may_lower
    assert (
        json.loads((scenario.path / "learning.json").read_text())["labels"]["isr"]["may_lower"] is may_lower
    )


def test_an_earlier_run_that_cannot_be_read_is_a_warning(scenario, caplog, tmp_path):
    scenario.add("isr", **LADDER)
    scenario.prepare(learnMemoryFrom=str(tmp_path / "gone"))
    assert f"nothing is learned from {tmp_path / 'gone'}" in caplog.text
    assert not (scenario.path / "journal.jsonl").exists()
    assert not has_supervisor(scenario)


@pytest.mark.parametrize("had_learned", [False, True])
def test_earlier_peaks_count_in_proportion_if_a_labels_requests_differ(scenario, tmp_path, had_learned):
    """Each job uses half of what it asks for, and one in 200 asks for four times as much as the others."""
    earlier = MadeUpRun(tmp_path / "earlier")
    small = {f"isr_{index}": 2048 for index in range(199)}
    for index, name in enumerate(small):
        earlier.job(name).start(memory=1152 if had_learned and index else 2048).end(peak=1000)
    earlier.job("isr_large").start(memory=8192).end(peak=4000)
    path = earlier.write(exit_code=0)
    if had_learned:
        label = LearningLabel("x.learned", True, 8192, small, 2.0, 20000, 1, True)
        (path / "learning.json").write_text(LearningPlan(60, {"isr": label}).as_text())

    def first_request_of_largest(run):
        run.prepare(learnMemoryFrom=str(path))
        return json.loads((run.path / "journal.jsonl").read_text())["memory"]

    uniform = Scenario(tmp_path, "uniform")
    uniform.add("isr_small", **LADDER)
    assert 1000 <= first_request_of_largest(uniform) <= 1280

    scenario.add("isr_small", **LADDER)
    scenario.add("isr_large", **LADDER | {"request_memory": 8192})
    assert 4 * 1000 <= first_request_of_largest(scenario) <= 4 * 1280
