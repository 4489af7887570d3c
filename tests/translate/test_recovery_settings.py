"""The settings for recovery: what is refused, and what reaches the jobs."""

from urllib.parse import unquote

import pytest
from staged_run import StagedRun

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands
from lsst.ctrl.bps.htcondor.rundir.supervisor_files import read_duties
from lsst.ctrl.bps.htcondor.translate.early_checks import check_settings


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"autoRecover": "sometimes"}, "autoRecover"),
        ({"retryWait": 0}, "retryWait must be at least 1 second"),
        ({"retryPatience": "a night"}, "retryPatience"),
        ({"pipetask": {"a": {"stallTimeout": -5}}}, "stallTimeout"),
        ({"retryRules": "busy"}, "retryRules must be a list such as"),
        ({"retryRules": ["busy"]}, "retryRules must be a list such as"),
        (
            {"retryRules": [{"match": "a"}, {"match": "busy ("}]},
            "'match' in rule 2 of retryRules is not a valid",
        ),
        ({"retryRules": [{"match": ["Errno 5"]}]}, "in single quotes"),
        ({"retryRules": [{"retries": 2}]}, "'match' in rule 1"),
        ({"retryRules": [{"match": "a", "tries": 2}]}, "no key 'tries'"),
        ({"retryRules": [{"match": "a", "retries": -1}]}, "'retries' in rule 1"),
        ({"retryRules": [{"match": "(?>a)"}]}, "atomic group"),
    ],
)
def test_a_bad_setting_is_refused_early_and_at_prepare(scenario, settings, words):
    scenario.add("a")
    for step in (lambda: check_settings(scenario.config(**settings)), lambda: scenario.prepare(**settings)):
        with pytest.raises(BadInputError) as refusal:
            step()
        assert words in refusal.value.message
    assert not scenario.path.exists()


def commands(scenario, label):
    return read_commands(scenario.path / "submit" / f"{label}.sub")


def test_each_label_has_its_own_settings(scenario):
    for name in "abc":
        scenario.add(name)
    pattern = r'"\d{2}" {x} $HOME $(y) $$(z) é #'
    scenario.prepare(
        pipetask={
            "a": {"autoRecover": True, "stallTimeout": "1:30:00"},
            "b": {"retryRules": {"match": pattern}},
        }
    )
    a, b, c = ({key.lower(): text for key, text in commands(scenario, name).items()} for name in "abc")
    assert (a["my.bps_stall_timeout"], "my.bps_retry_patterns" in a) == ("5400", False)
    assert (unquote(b["my.bps_retry_patterns"][1:-1]), "my.bps_stall_timeout" in b) == (pattern, False)
    assert "on_exit_hold" not in c
    assert read_duties(scenario.path) == ["machines", "idle_limit"]


@pytest.mark.parametrize(
    ("profile", "settings", "words", "recovers"),
    [
        ({"universe": "local"}, {}, "run in the local universe", False),
        ({"on_exit_hold": "false"}, {}, "have on_exit_hold in profile.condor", False),
        ({}, {"monitorJobs": False}, "do not wait out outages", True),
    ],
)
def test_what_cannot_work_is_said(scenario, caplog, profile, settings, words, recovers):
    scenario.add("a", profile={"condor": profile})
    scenario.prepare(autoRecover=True, **settings)
    assert words in caplog.text
    assert ("on_exit_hold_subcode" in commands(scenario, "a")) == recovers


def test_a_setting_for_a_cloud_brings_the_supervisor(scenario):
    scenario.add("a", compute_cloud="far")
    scenario.prepare(cloud={"far": {"autoRecover": True}})
    assert "on_exit_hold_subcode" in commands(scenario, "a")
    assert read_duties(scenario.path) == ["machines", "idle_limit"]


def test_a_restart_brings_back_the_file_of_machines_that_are_shut_out(scenario):
    scenario.add("a")
    run = StagedRun(scenario, autoRecover=True).stop()
    (scenario.path / "helpers/shut_out_machines").unlink()
    run.restart()
    assert (scenario.path / "helpers/shut_out_machines").read_text() == ""


@pytest.mark.parametrize("pattern", ["(", "a{99999999999}", "(?a)(?u)x"])
def test_a_pattern_that_does_not_compile_is_refused(scenario, pattern):
    scenario.add("a")
    with pytest.raises(BadInputError, match="not a valid regular expression"):
        scenario.prepare(retryRules=[{"match": pattern}])
