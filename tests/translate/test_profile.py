"""What becomes of the commands and attributes that users write by hand."""

import re

import pytest
from support import Scenario

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.rundir.submitfile import read_commands

LADDER = {"memory_multiplier": 2, "number_of_retries": 3}


def prepared(scenario, profile, **fields):
    """Prepare two labels with one profile, and return the commands of the first."""
    scenario.add("first", **fields)
    scenario.add("second", **fields)
    scenario.prepare(profile={"condor": profile})
    return read_commands(scenario.path / "submit/first.sub")


@pytest.mark.parametrize(
    ("key", "ours", "way_out"),
    [
        ("request_memory", None, "set requestMemory"),
        ("RequestMemory", "request_memory", "set requestMemory"),
        ("+RequestMemory", "request_memory", "set requestMemory"),
        ("my.requestmemory", "request_memory", "set requestMemory"),
        ("on_exit_remove", None, "numberOfRetries"),
        ("My.OnExitRemove", "on_exit_remove", "numberOfRetries"),
        ("On_Exit_Hold", "on_exit_hold_subcode", "retryUnlessExit"),
        ("+OnExitHold", "on_exit_hold", "retryUnlessExit"),
        ("on_exit_hold_subcode", None, "memoryMultiplier"),
        ("on_exit_hold_reason", None, "memoryMultiplier"),
        ("max_retries", "My.JobMaxRetries", "set numberOfRetries"),
        ("JobMaxRetries", "My.JobMaxRetries", "set numberOfRetries"),
        ("+JobMaxRetries", None, "set numberOfRetries"),
        ("retry_until", None, "retryUnlessExit"),
        ("success_exit_code", None, "retryUnlessExit"),
        ("retry_request_memory", None, "memoryMultiplier"),
        ("retry_request_memory_max", None, "memoryMultiplier"),
        ("+bps_memory_limit", None, "requestMemoryMax"),
    ],
)
def test_a_command_that_replaces_ours_wins_with_one_warning(scenario, caplog, key, ours, way_out):
    commands = prepared(scenario, {key: 7}, **LADDER)
    (warning,) = caplog.messages
    name = re.sub(r"(?i)^(\+|my\.)", "", key).lower()
    assert f"{name} in profile.condor" in warning.lower()
    assert way_out in warning
    assert [value for found, value in commands.items() if found.lower().removeprefix("my.") == name] == ["7"]
    assert ours not in commands


def test_an_attribute_of_the_job_replaces_ours_too(scenario, caplog):
    commands = prepared(scenario, {}, attrs={"RequestMemory": 7}, **LADDER)
    assert (commands["My.RequestMemory"], "request_memory" in commands) == ("7", False)
    assert len(caplog.messages) == 1


def test_there_is_no_warning_when_nothing_is_lost(tmp_path, caplog):
    harmless = {"periodic_remove": "false", "periodic_release": "false", "periodic_hold": "false", "rank": 1}
    prepared(Scenario(tmp_path, "ladder"), harmless | {"+request_memory": 7}, **LADDER)
    unopposed = {"request_memory": 7, "on_exit_hold": "false", "on_exit_hold_subcode": 7, "retry_until": 7}
    prepared(Scenario(tmp_path, "bare"), unopposed, request_memory=None)
    assert caplog.messages == []


@pytest.mark.parametrize("kind", ["Remove", "Release"])
@pytest.mark.parametrize("spelling", ["periodic_{}", "Periodic{}", "+Periodic{}", "MY.periodic{}"])
def test_conditions_are_checked_and_combined_in_any_spelling(tmp_path, spelling, kind):
    key = spelling.format(kind)
    commands = prepared(Scenario(tmp_path, "good"), {key: "Mine > 1"}, **LADDER)
    assert [found for found in commands if "periodic" in found.lower()] == [
        "periodic_release",
        "periodic_remove",
    ]
    holder = "periodic_remove" if kind == "Remove" else "My.bps_hold_is_retryable"
    assert [found for found, value in commands.items() if "(Mine > 1)" in value] == [holder]
    with pytest.raises(BadInputError, match="is not a valid ClassAd expression"):
        prepared(Scenario(tmp_path, "bad"), {key: "a) || (b"})


def test_an_empty_condition_leaves_ours_alone(tmp_path):
    plain = prepared(Scenario(tmp_path, "plain"), {})
    empty = prepared(Scenario(tmp_path, "empty"), {"periodic_remove": "", "periodic_release": None})
    for key in ("periodic_remove", "periodic_release", "My.bps_hold_is_retryable"):
        assert empty[key] == plain[key]
