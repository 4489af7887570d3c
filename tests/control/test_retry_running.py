"""Killing running jobs so that they start again."""

import json
import pickle
import time

import pytest
from run_changes import reach, starts
from support import command, environment_with, finish, operate, until

from lsst.ctrl.bps.htcondor.analysis import diagnose, open_run
from lsst.ctrl.bps.htcondor.control import retry_running
from lsst.ctrl.bps.htcondor.control.run_queue import RunQueue
from lsst.ctrl.bps.htcondor.lookup.lost_jobs import seconds_running

SUBMIT = """
import pickle, sys
from lsst.ctrl.bps import BPS_DEFAULTS, BPS_SEARCH_ORDER, BpsConfig
from lsst.ctrl.bps.htcondor import HTCondorService

path = sys.argv[1]
settings = {"computeSite": "here", "submitPath": path, "uniqProcName": "run", "memoryLimit": 8192}
config = BpsConfig(settings, BPS_SEARCH_ORDER, BPS_DEFAULTS, "lsst.ctrl.bps.htcondor.HTCondorService")
service = HTCondorService(config)
with open(sys.argv[2], "rb") as stream:
    service.submit(service.prepare(config, pickle.load(stream), path))
"""


def submit_with_published_plugin(scenario):
    scenario.path.mkdir()
    (workflow := scenario.directory / "workflow.pickle").write_bytes(pickle.dumps(scenario.workflow))
    command(str(environment_with("peer", "bps") / "bin/python"), "-I", "-c", SUBMIT, scenario.path, workflow)


def test_running_jobs_start_again_at_no_cost(pool, scenario, monkeypatch):
    ladder = {"memory_multiplier": 2, "number_of_retries": 1}
    scenario.add("keeper", "wait")
    scenario.add("stuck_deaf", "term,ok", number_of_retries=0)
    scenario.add("stuck_0", "term:0,ok", number_of_retries=0)
    scenario.add("stuck_1", "term:1,ok", number_of_retries=0)
    scenario.add("stuck_climbed", "kill,term,ok", **ladder)
    scenario.add("again", "term,term,term,term,ok", **ladder)
    scenario.add("failing", "exit:3,exit:3,exit:3,term:3", number_of_retries=5)
    scenario.submit()
    until(lambda: list(starts(scenario).values()) == [1, 1, 1, 1, 2, 1, 4])
    reach(scenario, **dict.fromkeys(scenario.states(), "RUNNING"))
    (keeper,) = open_run(scenario.path).jobs_named(["keeper"])
    assert 0 <= seconds_running(open_run(scenario.path), [keeper.record.cluster])[keeper.id] < 600

    def retry(*words, code=0):
        return operate("retry", scenario.path, "--running", *words, code=code)

    assert "4 jobs (4 stuck) would be killed" in retry("--label", "stuck", "--dry-run")
    assert not (scenario.path / "journal.jsonl").exists()
    with monkeypatch.context() as patch:  # In a large run, the schedd's clock moves on during the selection.
        select = retry_running.matching_jobs
        patch.setattr(retry_running, "matching_jobs", lambda *given: time.sleep(1.1) or select(*given))
        assert retry("--label", "stuck") == "4 jobs (4 stuck) were killed, and will start again.\n"
    reach(
        scenario, stuck_deaf="SUCCEEDED", stuck_0="SUCCEEDED", stuck_1="SUCCEEDED", stuck_climbed="SUCCEEDED"
    )
    assert "is at work: 4 succeeded" in retry("--label", "stuck", code=1)

    def await_start(number):
        until(lambda: len(scenario.starts("again")) == number)
        reach(scenario, again="RUNNING")

    def retry_with_eviction_before(step, start):
        """Have the job start anew while the command is at work. That try must be spared."""

        def evict_first(*arguments):
            command("condor_vacate_job", "-fast", "-constraint", scenario.constraint("again"))
            await_start(start)
            return original(*arguments)

        original = getattr(retry_running, step)
        with monkeypatch.context() as patch:
            patch.setattr(retry_running, step, evict_first)
            return retry("--job", "again")

    assert retry_with_eviction_before("matching_jobs", 2).startswith("The kill came too late for 1 job")
    retry_with_eviction_before("_kill", 3)
    operate("pause", scenario.path)
    assert (len(scenario.starts("again")), scenario.states()["again"]) == (3, "RUNNING")

    assert "stays paused" in retry("--job", "again")
    reach(scenario, again="HELD")
    assert len(scenario.starts("again")) == 3
    operate("resume", scenario.path)
    await_start(4)
    (cause,) = diagnose(
        open_run(scenario.path)
    ).causes  # Tries that were stopped on purpose are no evictions.
    assert (cause.kind, cause.exit_code, cause.jobs[0].name) == ("retrying", 3, "failing")
    retry("--job", "again")
    operate("skip", scenario.path, "--cause", cause.number)

    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    assert list(starts(scenario).values()) == [1, 2, 2, 2, 3, 5, 4]
    assert (scenario.memory("stuck_climbed"), scenario.memory("again")) == ([128, 256, 256], [128] * 5)
    first = json.loads((scenario.path / "journal.jsonl").read_text().splitlines()[0])
    assert (first["change"], len(first["jobs"])) == ("retry_running", 4)
    assert first["user"]
    assert "not under way" in retry("--job", "again", code=1)


@pytest.mark.any_version
def test_jobs_of_the_published_plugin_keep_their_retries(pool, scenario):
    scenario.add("last", "term,term,ok", number_of_retries=0)
    scenario.add("large", "term,term,kill", number_of_retries=1, memory_multiplier=2)
    scenario.add("failing", "term,term,exit:3", number_of_retries=1)
    scenario.add("unlimited", "term,term,ok")
    submit_with_published_plugin(scenario)

    def await_start(number):
        until(lambda: set(starts(scenario).values()) == {number})
        reach(scenario, **dict.fromkeys(starts(scenario), "RUNNING"))

    await_start(1)
    operate("retry", scenario.path, "--running", "--state", "running")
    await_start(2)
    operate("pause", scenario.path)
    operate("retry", scenario.path, "--running", "--state", "running")
    reach(scenario, **dict.fromkeys(starts(scenario), "HELD"))
    removed_soon = f"{scenario.constraint()} && PeriodicRemove"
    assert not command("condor_q", "-constraint", removed_soon, "-af", "ClusterId").stdout
    operate("resume", scenario.path)

    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"last": 3, "large": 4, "failing": 4, "unlimited": 3}


@pytest.mark.any_version
def test_a_pause_removes_no_evicted_job_of_the_published_plugin(pool, scenario, monkeypatch):
    scenario.add("evicted", "term,ok", number_of_retries=0)
    submit_with_published_plugin(scenario)
    until(lambda: scenario.starts("evicted"))
    job = ["-constraint", scenario.constraint("evicted")]
    command("condor_qedit", *job, "Requirements", "false")
    act = RunQueue.act

    def evict_first(*arguments):
        """Have the eviction come after the pause has looked for such jobs, and before its hold."""
        monkeypatch.setattr(RunQueue, "act", act)
        command("condor_vacate_job", "-fast", *job)
        until(lambda: [ad["JobStatus"] for ad in scenario.queue("evicted")] == [1])
        act(*arguments)

    monkeypatch.setattr(RunQueue, "act", evict_first)
    operate("pause", scenario.path)
    held = command("condor_q", *job, "-af", "JobStatus", "NumJobStarts", "PeriodicRemove")
    assert held.stdout.split() == ["5", "1", "false"]
    command("condor_qedit", *job, "Requirements", "true")
    operate("resume", scenario.path)
    assert finish(scenario.path) == "SUCCEEDED"


@pytest.mark.parametrize("own_pool", ["SCHEDD_INTERVAL = 3600\n"], indirect=True, ids=["rare_updates"])
def test_a_killed_job_does_not_wait_for_the_schedds_next_update(own_pool, scenario, htcondor_version):
    if htcondor_version >= (25, 14):
        pytest.skip("This schedd takes no notice of a request to reschedule.")
    scenario.add("stuck", "term,ok")
    scenario.submit()
    until(lambda: scenario.starts("stuck"))
    reach(scenario, stuck="RUNNING")
    command("condor_reschedule")
    until(lambda: command("condor_status", "-submitters", "-af", "IdleJobs").stdout.split() == ["0"])
    operate("retry", scenario.path, "--running", "--job", "stuck")
    assert finish(scenario.path) == "SUCCEEDED"
