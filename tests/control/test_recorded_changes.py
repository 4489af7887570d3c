"""A run that retry, skip, tune and learning have changed opens in every later release.

tests/record_changed_run.py recorded it.
"""

import json

import pytest
from support import DATA, command, finish, operate, recorded, service, states

from lsst.ctrl.bps.htcondor.analysis import open_run

NAMES = sorted(path.name for path in DATA.glob("format*_changed"))


def unsuccessful(run):
    return {name: state for name, state in states(run).items() if state != "SUCCEEDED"}


def listed(run):
    printed = command("bps-htcondor", "jobs", run, "--format", "json")
    return {job["name"]: job for job in json.loads(printed.stdout)["jobs"]}


@pytest.mark.parametrize("name", NAMES)
def test_it_is_read(tmp_path, name):
    run = recorded(name, tmp_path)
    assert service.get_status(str(run))[0].name == "FAILED"
    assert unsuccessful(run) == {
        "hopeless": "FAILED",
        "broken": "FAILED",
        "tuned": "PRUNED",
        "sized_last": "PRUNED",
    }
    assert listed(run)["isr_0"]["tries"] == 2
    causes = json.loads(operate("why", run, "--json"))["causes"]
    assert {cause["examples"][0]["name"]: cause["skipped"] for cause in causes} == {
        "hopeless": 1,
        "broken": 0,
    }


def test_the_holds_of_recovery_are_read(tmp_path):
    jobs = {job.node.name: job for job in open_run(recorded("format6_changed", tmp_path)).jobs}
    waited, hung, _ = tries = jobs["recovered"].tries
    assert [each.outcome.name for each in tries] == ["PASSING_FAULT", "HUNG", "SUCCEEDED"]
    assert (waited.hold.error, waited.hold.wait_seconds, hung.request) == ("cat: Stale file handle", 1, 128)
    assert (jobs["broken"].exit.code, jobs["broken"].hold, jobs["broken"].removal) == (1, None, None)


@pytest.mark.parametrize("name", NAMES)
def test_a_restart_keeps_every_change(pool, tmp_path, name, monkeypatch):
    run = recorded(name, tmp_path)
    monkeypatch.setenv("MENDED", "yes")
    assert service.restart(str(run))[0]
    assert finish(run) == "FAILED"
    assert unsuccessful(run) == {"hopeless": "FAILED"}
    jobs = listed(run)
    assert {name for name, job in jobs.items() if job["tries"] > 1} - {"recovered"} == {
        "isr_0",
        "broken",
        "finalJob",
    }
    assert jobs["tuned"]["memory_mib"] == 200
    # Without the monitor's peaks, the supervisor takes a lowered request back as soon as it has started.
    has_monitor = (run / "helpers/bps_monitor.py").exists()
    assert jobs["sized_last"]["memory_mib"] in ([128] if has_monitor else [128, 2048])


def test_the_old_log_of_a_retried_group_is_no_sign_of_lost_events(own_pool, tmp_path, monkeypatch):
    run = recorded("format2_changed", tmp_path)  # A new schedd gives lower ids than the group has had.
    monkeypatch.setenv("MENDED", "yes")
    assert service.restart(str(run))[0]
    assert finish(run) == "FAILED"
    assert open_run(run).warnings == ()
