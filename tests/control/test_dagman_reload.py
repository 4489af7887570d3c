"""Stopping live DAGMans, and starting them again."""

import itertools
import os
import re
import shutil
import signal

import pytest
from run_changes import groups_in_queue, ordering, reach, starts, warnings
from support import PATIENCE, Scenario, ads, command, finish, operate, service, until

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor.control import dagman_reload
from lsst.ctrl.bps.htcondor.control.transaction import Transaction, changing
from lsst.ctrl.bps.htcondor.polling import poll
from lsst.ctrl.bps.htcondor.pool.session import Session
from lsst.ctrl.bps.htcondor.rundir.states.run_status import read_status


class Killed(BaseException):
    """Ends a command as SIGKILL would, if `killed` has also taken its clean-up away."""


def die(*_):
    raise Killed


@pytest.fixture
def killed(monkeypatch):
    """Return a function that runs a command until it has made some renames, or would release DAGMan."""

    def run(renames, *words):
        replace, count = os.replace, itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", lambda *paths: replace(*paths) if next(count) < renames else die())
            patch.setattr(dagman_reload, "release_dagmans", die)
            with pytest.raises(Killed):
                operate(*words)

    return run


def output_of(scenario):
    return scenario.path / f"{scenario.name}.dag.dagman.out"


def signal_dagman(scenario, number):
    os.kill(int(re.findall(r"\*\* PID = (\d+)", output_of(scenario).read_text())[-1]), number)


def test_a_reload_disturbs_no_job_and_ends_only_its_own_holds(pool, scenario):
    scenario.add("first")
    scenario.add("outer", "wait", after=["first"])
    scenario.add("inner", "wait", tags={"visit": 1})
    ordering(scenario, "inner", blocking=False)
    scenario.submit()
    until(lambda: scenario.starts("outer") and scenario.starts("inner"))

    def dagmans():
        return sorted(ads(f"{scenario.constraint()} && JobUniverse == 7"), key=lambda ad: ad["ClusterId"])

    def held():
        return [ad["JobStatus"] == 5 for ad in dagmans()]

    def reload():
        with Session() as session, changing(Transaction(session, scenario.path)) as transaction:
            transaction.stop_around(transaction.run.jobs)

    with Session() as session, changing(Transaction(session, scenario.path)) as transaction:
        transaction.stop_around(transaction.run.jobs)
        assert held() == [True, True]
        until(lambda: read_status(transaction.layout).is_reloading)
        assert service.get_status(str(scenario.path))[0] is WmsStates.RUNNING
        assert "DAGMan" not in operate("why", scenario.path)
        assert "Another command" in operate("resume", scenario.path, code=1)
        # DAGMan loses its lock file, as when it is held just as it ends.
        transaction.layout.dag.with_suffix(".dag.lock").unlink()
    assert held() == [False, False]

    # A person's hold stays.
    group = dagmans()[1]["ClusterId"]
    command("condor_hold", group)
    reload()
    assert held() == [False, True]
    command("condor_qedit", group, "JobCoolDownExpiration", "0")
    command("condor_release", group)

    # So does a pause, and a copy of the directory changes nothing.
    operate("pause", scenario.path)
    reload()
    copy = shutil.copytree(scenario.path, scenario.directory / "copy")
    for name, *words in (("resume",), ("skip", "--job", "outer"), ("tune", "--label", "outer", "--cpus", 2)):
        assert f"under way in {scenario.path}" in operate(name, copy, *words, code=1)
    assert (copy / "journal.jsonl").read_text() == (scenario.path / "journal.jsonl").read_text()
    assert [ad["HoldReason"].startswith("Paused") for ad in dagmans()] == [True, True]
    operate("resume", scenario.path)
    assert [ad.get("JobCoolDownExpiration", 0) for ad in dagmans()] == [0, 0]

    scenario.release("outer")
    scenario.release("inner")
    assert finish(scenario.path) == "SUCCEEDED"
    assert starts(scenario) == {"first": 1, "outer": 1, "inner": 1}


def test_no_command_makes_the_hold_that_would_remove_a_group(pool, scenario):
    scenario.add("step_keeper", "wait", tags={"visit": 1})
    scenario.add("step_bad", "exit:1,exit:2,ok", tags={"visit": 1})
    scenario.add("late", after=["step_keeper"], tags={"visit": 1})
    ordering(scenario, "step,late", blocking=True)
    scenario.submit(wmsConfig={"DAGMAN_MAX_JOB_HOLDS": 2})
    reach(scenario, step_keeper="RUNNING", step_bad="FAILED")
    operate("retry", scenario.path, "--job", "step_bad")
    until(lambda: len(scenario.starts("step_bad")) == 2)
    reach(scenario, step_bad="FAILED")

    def files():
        return [path.read_text() for path in (scenario.path / "journal.jsonl", *scenario.path.rglob("*.dag"))]

    before = files()
    for name, *words in (
        ("retry", "--job", "step_bad"),
        ("skip", "--job", "late"),
        ("tune", "--label", "late", "--max-running", 1),
    ):
        for flags in ([], ["--dry-run"]):
            said = " ".join(operate(name, scenario.path, *words, *flags, code=1).split())
            assert "DAGMAN_MAX_JOB_HOLDS (2) would then remove it" in said
    assert files() == before
    assert [ad["NumHolds"] for ad in groups_in_queue(scenario)] == [1]
    command("condor_rm", "-constraint", scenario.constraint())


def test_a_change_that_is_cut_short_at_any_step_is_reported_and_then_finished(pool, scenario, killed):
    scenario.add("keeper", "wait")
    scenario.add("later", after=["keeper"])
    scenario.add("unwanted", after=["keeper"])
    scenario.add("step", "exit:1,ok", tags={"visit": 0})
    scenario.add("child", after=["step"])
    ordering(scenario, "step", blocking=False)
    scenario.submit()
    reach(scenario, step="FAILED", child="PRUNED")
    until(lambda: not groups_in_queue(scenario))

    # Each repetition gets one step further.
    retry = ("retry", scenario.path, "--state", "failed")
    for renames in range(8):
        killed(renames, *retry)
        until(lambda: "cut short" in warnings(scenario))
    assert "It is released now" in operate(*retry)

    killed(1, "tune", scenario.path, "--label", "later", "--memory", 256, "--priority", 3)
    assert "tune command was cut short" in warnings(scenario)
    killed(0, "skip", scenario.path, "--job", "unwanted")  # This does not get past the tune.
    assert "tune was cut short. Its change is now finished" in operate("resume", scenario.path)
    killed(0, "skip", scenario.path, "--job", "unwanted")
    assert "skip was cut short. Its change is now finished" in operate("resume", scenario.path)

    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"keeper": 1, "later": 1, "unwanted": 0, "step": 2, "child": 1}
    assert [scenario.seen("later")["ad"][name] for name in ("RequestMemory", "JobPrio")] == ["256", "3"]
    assert warnings(scenario) == ""


def test_a_dagman_whose_end_the_schedd_has_missed_runs_no_job_again(pool, scenario):
    scenario.add("step", "wait", tags={"visit": 0})
    scenario.add("other")
    scenario.final()
    ordering(scenario, "step", blocking=True)
    scenario.submit()
    until(lambda: scenario.starts("step"))
    # With this, the schedd starts each DAGMan once more, as it does if it dies just as that one ends.
    dagmans = f"{scenario.constraint()} && JobUniverse == 7"
    command("condor_qedit", "-constraint", dagmans, "OnExitRemove", "NumJobStarts > 1")
    scenario.release("step")
    until(lambda: not scenario.queue())
    assert (scenario.path / f"{scenario.name}.dag.dagman.log").read_text().count("Job executing") == 2
    assert (finish(scenario.path), starts(scenario)) == ("SUCCEEDED", {"step": 1, "other": 1, "finalJob": 1})


def test_a_run_ends_though_its_dagman_starts_again_during_the_final_job(pool, tmp_path):
    paused, killed = Scenario(tmp_path, "paused"), Scenario(tmp_path, "killed")
    for scenario, plan in ((paused, "exit:1,ok"), (killed, "ok")):
        scenario.add("job", plan)
        scenario.final("wait")
        scenario.submit()
    until(lambda: paused.starts("finalJob") and killed.starts("finalJob"))
    signal_dagman(killed, signal.SIGKILL)
    operate("pause", paused.path)
    paused.release("finalJob")
    until(lambda: not paused.queue("finalJob"))
    operate("resume", paused.path)
    until(lambda: "done with RECOVERY" in output_of(killed).read_text())
    killed.release("finalJob")

    assert (finish(paused.path), paused.states()) == ("FAILED", {"job": "FAILED", "finalJob": "SUCCEEDED"})
    assert (finish(killed.path), starts(killed)) == ("SUCCEEDED", {"job": 1, "finalJob": 1})
    until(lambda: not paused.queue())
    assert (paused.restart(), starts(paused)) == ("SUCCEEDED", {"job": 2, "finalJob": 2})


def test_a_retry_that_was_cut_short_is_taken_back_once_a_dependant_has_run(pool, scenario, killed):
    scenario.add("keeper", "wait")
    scenario.add("slow", "wait")
    scenario.add("bad", "exit:1,ok")
    scenario.add("total", after=["bad", "slow"])
    scenario.submit()
    reach(scenario, bad="FAILED")
    operate("skip", scenario.path, "--job", "bad", "--run-dependants")
    killed(0, "retry", scenario.path, "--job", "bad")
    dagman = f"{scenario.constraint()} && JobUniverse == 7"
    command("condor_qedit", "-constraint", dagman, "JobCoolDownExpiration", "0")
    command("condor_release", "-constraint", dagman)
    scenario.release("slow")
    reach(scenario, total="SUCCEEDED")

    assert "Its change is taken back" in operate("resume", scenario.path)
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"keeper": 1, "slow": 1, "bad": 1, "total": 1}


def test_a_command_does_not_blame_an_earlier_one_for_its_own_hold(pool, scenario, monkeypatch):
    scenario.add("keeper", "wait")
    scenario.add("quick", "wait")
    scenario.submit()
    reach(scenario, quick="RUNNING")
    stop = dagman_reload.stop_dagmans

    def stop_too_late(*arguments):
        scenario.release("quick")
        reach(scenario, quick="SUCCEEDED")
        stop(*arguments)

    monkeypatch.setattr(dagman_reload, "stop_dagmans", stop_too_late)
    said = operate("skip", scenario.path, "--job", "quick", "--run-dependants", code=1)
    assert ("1 succeeded" in said, "cut short" in said) == (True, False)
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"


def test_a_busy_dagman_is_not_released_too_soon_and_its_recovery_is_not_waited_for(
    pool, scenario, monkeypatch
):
    """SIGSTOP stands in for a DAGMan that is reading a large log, and cannot act on SIGTERM."""
    scenario.add("keeper", "wait")
    scenario.add("bad", "exit:1,ok")
    scenario.submit()
    reach(scenario, keeper="RUNNING", bad="FAILED")
    signal_dagman(scenario, signal.SIGSTOP)
    try:
        operate("pause", scenario.path)
        with monkeypatch.context() as patch:
            patch.setenv("BPS_HTCONDOR_DEADLINE", "20")
            assert "DAGMan is busy" in operate("resume", scenario.path, code=1)
    finally:
        signal_dagman(scenario, signal.SIGCONT)
    operate("resume", scenario.path)

    until(lambda: "done with RECOVERY" in output_of(scenario).read_text())
    signal_dagman(scenario, signal.SIGSTOP)
    with open(output_of(scenario), "a") as stream:
        stream.write(
            "01/02/26 03:00:00 Event: ULOG_SUBMIT for HTCondor Node a (1.0.0) [recovery mode]\n" * 20
        )
    operate("retry", scenario.path, "--job", "bad")
    assert warnings(scenario) == ""
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    assert starts(scenario) == {"keeper": 1, "bad": 2}


@pytest.mark.parametrize("event", ["tune", "resume", "kill"])
def test_a_dagman_that_starts_anew_gives_no_failed_job_another_go(pool, scenario, tmp_path, event):
    scenario.add("keeper", "wait")
    scenario.add("later", after=["keeper"])
    scenario.add("pre", pre_cmdline=f"/usr/bin/test -e {tmp_path / 'fixed'}")
    scenario.add("unsent")
    scenario.prepare(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1})
    file = scenario.path / "submit/unsent.sub"
    text = file.read_text()
    file.write_text(text.replace("queue\n", "request_cpus = ((\nqueue\n"))
    service.submit(scenario.prepared)
    reach(scenario, keeper="RUNNING", pre="FAILED", unsent="FAILED")
    (tmp_path / "fixed").touch()
    file.write_text(text)

    if event == "tune":
        operate("tune", scenario.path, "--label", "later", "--priority", 1)
    elif event == "resume":
        operate("pause", scenario.path)
        operate("resume", scenario.path)
    else:
        signal_dagman(scenario, signal.SIGKILL)
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"keeper": 1, "later": 1, "pre": 0, "unsent": 0}
    assert (scenario.states()["pre"], scenario.states()["unsent"]) == ("FAILED", "FAILED")
    assert "could not submit unsent" in warnings(scenario)
    said = " ".join(operate("why", scenario.path).split())
    assert ("PRE command" in said, "left out" in said) == (True, False)


@pytest.mark.any_version
@pytest.mark.parametrize("own_pool", ["SCHEDULER_UNIVERSE_COOL_DOWN_DURATION = 1"], indirect=True, ids=[""])
def test_a_job_is_submitted_again_if_the_schedd_died_as_it_took_that_job(own_pool, scenario):
    names = [f"a_{n}" for n in range(150)]
    for name in names:
        scenario.add(name, profile={"condor": {"requirements": "false"}})
    scenario.add("child", after=names)
    scenario.submit()
    output = scenario.path / f"{scenario.name}.dag.dagman.out"
    until(output.exists)

    def count(words):
        return output.read_text().count(words)

    # Most kills come while DAGMan waits for an answer. An older DAGMan then tries again.
    while not count("submit failed after") and (before := count("assigned HTCondor ID")) < 130:
        schedd, starts = own_pool.pid("schedd"), count("STARTING UP")
        assert poll(lambda n=before: count("assigned HTCondor ID") > n, seconds=PATIENCE, pause=0.01)
        os.kill(schedd, signal.SIGKILL)
        until(lambda n=starts: count("STARTING UP") > n)
    until(lambda: scenario.states() == dict.fromkeys(names, "PENDING") | {"child": "UNREADY"})
