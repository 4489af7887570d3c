"""Runs that tell their owner, on real daemons whose DAGMan takes its warnings for errors."""

import json
import os
import re
import signal
import stat

import psutil
import pytest
from support import Scenario, command, finish, operate, processes_in, report, service, until

NODE = "wms_supervisor"


def notify(run, script=""):
    """Return the setting for a command that keeps each notice, and then goes on with a script."""
    return {"notifyCommand": ["/bin/sh", "-c", f'cat >> "$0"; {script}', str(run.records / "told")]}


def told(run):
    path = run.records / "told"
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


def events(run):
    return [each["event"] for each in told(run)]


def is_at_work(run):
    return (run.path / f"jobs/{NODE}/heartbeat.json").exists()


def dagman_process(run):
    return next(iter(processes_in(run.path, lambda each: each.name() == "condor_dagman")), None)


def start_dagman_again(run):
    """Wait until a DAGMan that has stopped runs again. The schedd would let five minutes pass."""
    until(lambda: command("condor_qedit", run.id, "JobCoolDownExpiration", 0) and dagman_process(run))


@pytest.mark.slow
def test_nothing_is_told_twice_and_no_secret_shows(own_pool, scenario, monkeypatch):
    monkeypatch.setenv("HOOK", "s3cret-in-shell")
    for index in range(3):
        scenario.add(f"isr_{index}", "exit:3")
    scenario.add("refused", pre_cmdline="/bin/false")
    scenario.add("idle", profile={"condor": {"requirements": "Memory < 0"}})
    scenario.final("wait")
    script = "printenv HOOK | tee hook; chmod 600 hook; exit 4 # s3cret-in-command"
    scenario.submit(**notify(scenario, script), notifyStalledAfter=20, accountingGroup="drp")
    until(lambda: "stalled" in events(scenario) and sum(len(each["causes"]) for each in told(scenario)) == 2)
    (ad,) = scenario.queue(NODE)
    assert (ad["JobUniverse"], ad["AcctGroup"]) == (12, "drp")
    assert "s3cret" not in str(scenario.queue())
    assert "idle is idle." in told(scenario)[events(scenario).index("stalled")]["text"]
    before = events(scenario)

    os.kill(own_pool.pid("schedd"), signal.SIGTERM)
    (log,) = scenario.path.glob(f"jobs/{NODE}/*.log")
    until(lambda: log.read_text().count("Job executing") == 2)
    start_dagman_again(scenario)
    assert [each["ClusterId"] for each in scenario.queue(NODE)] == [ad["ClusterId"]]
    until(lambda: not command("condor_rm", "-const", scenario.constraint("idle"), check=False).returncode)
    until(lambda: scenario.starts("finalJob"))
    until(lambda: [each["JobStatus"] for each in scenario.queue(NODE)] == [2])
    assert events(scenario) == before
    scenario.release("finalJob")
    assert finish(scenario.path) == "FAILED"
    until(lambda: not scenario.queue())

    assert events(scenario) == [*before, "ended"]
    end = told(scenario)[-1]
    assert (end["run"], end["path"], end["id"]) == (scenario.name, str(scenario.path), scenario.id)
    causes = json.loads(operate("why", scenario.path, "--json"))["causes"]
    assert end["causes"] == [cause["number"] for cause in causes]
    assert all(cause["summary"] in end["text"] for cause in causes)
    assert re.search(r"notifyCommand failed .* exited with code 4", str(report(scenario.id).specific_info))
    assert (scenario.path / "hook").read_text() == "s3cret-in-shell\n"
    public = [
        path for path in scenario.path.rglob("*") if path.is_file() and path.stat().st_mode & stat.S_IROTH
    ]
    assert [path for path in public if b"s3cret" in path.read_bytes()] == []


@pytest.mark.slow
def test_a_cancel_is_told_whether_or_not_dagman_runs(pool, tmp_path):
    running, paused = Scenario(tmp_path, "running"), Scenario(tmp_path, "paused")
    running.final()
    for run in (running, paused):
        run.add("gate", "wait")
        run.submit(**notify(run))
    until(lambda: all(run.starts("gate") and is_at_work(run) for run in (running, paused)))
    assert service.cancel(running.id)[0]
    operate("pause", paused.path)
    until(lambda: not dagman_process(paused))
    command("condor_rm", paused.id)
    for run in (running, paused):
        assert finish(run.path) == "DELETED"
        until(lambda run=run: not run.queue())
        assert [(each["event"], each["state"]) for each in told(run)] == [("ended", "DELETED")]
        assert not re.search("supervisor|No notice", f"{report(run.id).specific_info} {told(run)}")
    assert running.seen("finalJob")["time"] < (running.records / "told").stat().st_mtime


@pytest.mark.slow
@pytest.mark.parametrize("own_pool", ["START_LOCAL_UNIVERSE = false\n"], indirect=True, ids=["no_local_jobs"])
def test_a_run_ends_and_tells_of_it_without_its_supervisor(own_pool, scenario):
    scenario.add("gate", "wait")
    scenario.add("isr", "exit:3,ok", after=["gate"], abort_on_value=3, abort_return_value=137)
    scenario.submit(**notify(scenario))
    assert "USE_STRICT" not in (scenario.path / "dagman.conf").read_text()
    until(lambda: scenario.starts("gate") and scenario.queue(NODE))

    # Neither a kill of DAGMan nor one of the script around it is the run's end, or leaves two DAGMans.
    for get_victim in (lambda dagman: dagman, psutil.Process.parent):
        dagman = until(lambda: dagman_process(scenario))
        get_victim(dagman).kill()
        until(lambda dagman=dagman: not dagman.is_running() or dagman.status() == psutil.STATUS_ZOMBIE)
        start_dagman_again(scenario)
    log = (scenario.path / f"{scenario.name}.dag.dagman.log").read_text()
    assert log.count("(signal 9)") >= 2
    assert [ad["JobStatus"] for ad in scenario.queue(NODE)] == [1]

    scenario.release("gate")
    assert finish(scenario.path) == "FAILED"
    until(lambda: not scenario.queue())
    assert scenario.restart() == "SUCCEEDED"
    until(lambda: not scenario.queue())
    assert [(each["event"], each["state"]) for each in told(scenario)] == [
        ("failure", "FAILED"),
        ("ended", "FAILED"),
        ("ended", "SUCCEEDED"),
    ]
