"""No run hangs in silence, and the way out loses no finished work."""

import errno
import json
import os
import subprocess

import pytest
from support import ads, command, finish, operate, report, service, until

from lsst.ctrl.bps.htcondor.rundir import info
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

pytestmark = pytest.mark.slow

STUCK = "The run cannot end by itself."


def node_log(scenario):
    return scenario.path / f"{scenario.name}.dag.nodes.log"


def wait_for_dagman_to_read(scenario, event):
    until(lambda: event in (scenario.path / f"{scenario.name}.dag.dagman.out").read_text())


def assert_all_commands_say(scenario, words):
    until(lambda: words in str(report(scenario.path).specific_info))
    way_out = f"run: bps cancel --id {scenario.path}"
    assert way_out in str(report(scenario.id).specific_info)
    notes = "\n".join(json.loads(operate("why", scenario.id, "--json"))["notes"])
    assert (words in notes, way_out in notes) == (True, True)
    watch = [find_script("bps-htcondor"), "watch", scenario.path]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert any(words in line for line in watcher.stdout)
        finally:
            watcher.kill()


def take_the_way_out(scenario):
    assert service.cancel(scenario.id) == (True, "")
    finish(scenario.path)
    until(lambda: not scenario.queue())
    assert scenario.restart() == "SUCCEEDED"
    assert [len(scenario.starts(name)) for name in ("first", "second")] == [1, 1]


def start_two_jobs(scenario, **settings):
    scenario.add("first", "wait")
    scenario.add("second", after=["first"])
    scenario.final()
    scenario.submit(**settings)
    until(lambda: scenario.starts("first"))
    wait_for_dagman_to_read(scenario, "ULOG_EXECUTE")


def test_a_torn_event(pool, scenario):
    start_two_jobs(scenario, monitorJobs=False)  # Otherwise DAGMan would lose only the monitor's event.
    with open(node_log(scenario), "a") as log:
        log.write("005 (9999.000.000) 2026-01-01 00:00:00 Job terminated.\n\t0  -  To")
    scenario.release("first")
    until(lambda: not scenario.queue("first"))
    assert scenario.states()["first"] == "SUCCEEDED"
    assert f"{node_log(scenario)} has text that is torn" in service.report(scenario.id)[1]
    assert_all_commands_say(scenario, f"{STUCK} DAGMan waits for first, which has left the queue")
    take_the_way_out(scenario)


@pytest.mark.any_version
def test_an_event_that_was_never_written(pool, scenario):
    scenario.add("first", request_cpus=999)
    scenario.add("second", after=["first"])
    scenario.submit()
    (ad,) = until(lambda: scenario.queue("first"))
    # From now on the job's events do not reach DAGMan, as if the disk were full.
    command("condor_qedit", ad["ClusterId"], "DAGManNodesLog", f'"{scenario.path}/elsewhere.log"')
    command("condor_qedit", ad["ClusterId"], "RequestCpus", 1)
    assert_all_commands_say(scenario, f"{STUCK} DAGMan waits for first, which has left the queue")
    assert scenario.states()["first"] == "SUCCEEDED"
    take_the_way_out(scenario)


def test_a_dagman_that_keeps_dying(pool, scenario):
    start_two_jobs(scenario)
    operate("pause", scenario.id)
    scenario.release("first")
    until(lambda: not scenario.queue("first"))
    with open(node_log(scenario), "a") as log:  # DAGMan dies of an assertion each time it reads this.
        log.write("000 (000.2147483647.001) 2026-01-01 00:00:00 Job submitted from host: <x>\n")
        log.write("    DAG Node: second\n...\n")
    operate("resume", scenario.id)

    def dies_again():
        command("condor_qedit", scenario.id, "JobCoolDownExpiration", 0)  # Else it takes five minutes.
        return "DAGMan keeps dying" in str(report(scenario.path).specific_info)

    until(dies_again)
    assert_all_commands_say(scenario, 'starts ended with exit code 4. It said: ERROR "Assertion')
    take_the_way_out(scenario)


@pytest.mark.any_version
def test_a_run_that_the_schedd_has_lost(pool, scenario):
    scenario.add("job", request_cpus=999)
    scenario.submit()
    until(lambda: scenario.states() == {"job": "PENDING"})
    files = {path: path.read_bytes() for path in scenario.path.iterdir() if path.is_file()}
    assert service.cancel(scenario.id) == (True, "")
    until(lambda: not scenario.queue())
    for path in filter(os.path.isfile, list(scenario.path.iterdir())):  # As if no end had been logged.
        path.unlink()
        if path in files:
            path.write_bytes(files[path])
            os.utime(path, (0, 0))
    assert f"{STUCK} Its DAGMan, {scenario.id}, is no longer in the queue" in operate("why", scenario.path)


@pytest.mark.parametrize("is_more_to_do", [True, False])
def test_cancelling_a_paused_run_runs_the_final_job(pool, scenario, is_more_to_do):
    scenario.add("first", "wait")
    if is_more_to_do:
        scenario.add("second", "wait", after=["first"])
    scenario.final()
    scenario.submit()
    until(lambda: scenario.starts("first"))
    operate("pause", scenario.id)
    scenario.release("first")
    until(lambda: not scenario.queue("first"))
    was_removed, message = service.cancel(scenario.id)
    assert (was_removed, "Only the final job" in message) == (is_more_to_do, not is_more_to_do)
    assert finish(scenario.path) == ("DELETED" if is_more_to_do else "SUCCEEDED")
    assert [scenario.states()[name] for name in ("first", "finalJob")] == ["SUCCEEDED"] * 2
    assert [len(scenario.starts(name)) for name in ("first", "finalJob")] == [1, 1]


def test_a_pause_survives_a_users_rule_and_a_cancel_of_held_jobs(pool, scenario):
    scenario.add("idle", profile={"condor": {"requirements": "false", "periodic_remove": "JobStatus == 5"}})
    scenario.final()
    scenario.submit()
    until(lambda: scenario.queue("idle"))
    operate("pause", scenario.id)
    assert len(ads(f"{scenario.constraint('idle')} && JobStatus == 5 && PeriodicRemove =?= false")) == 1
    assert service.cancel(scenario.id, "JobStatus == 5") == (True, "")
    until(lambda: not scenario.queue("idle"))
    assert service.get_status(scenario.id)[0].name == "HELD"
    operate("resume", scenario.id)
    assert finish(scenario.path) == "FAILED"
    assert len(scenario.starts("finalJob")) == 1


def test_only_an_owed_post_command_runs_again(pool, scenario):
    def note(name):
        return f"sh -c 'echo >> {scenario.directory}/{name}; test ! -e {scenario.directory}/{name}.fails'"

    def runs(name):
        path = scenario.directory / name
        return len(path.read_text()) if path.exists() else 0

    for name in ("good", "bad"):
        scenario.add(name, "wait", pre_cmdline=note(f"{name}_pre"), post_cmdline=note(f"{name}_post"))
    scenario.add("child", after=["good", "bad"])
    scenario.submit()
    until(lambda: scenario.starts("good") and scenario.starts("bad"))
    operate("pause", scenario.id)
    for name in ("good", "bad"):
        scenario.release(name)
    until(lambda: len(scenario.queue()) == 1)
    assert service.cancel(scenario.id) == (True, "")
    assert finish(scenario.path) == "DELETED"
    assert scenario.states() == {"good": "SUCCEEDED", "bad": "SUCCEEDED", "child": "PRUNED"}
    assert "The POST commands of 2 jobs that succeeded have not run" in service.report(scenario.id)[1]
    ids = [job.wms_id for job in report(scenario.path).jobs]

    (scenario.directory / "bad_post.fails").touch()
    assert scenario.restart() == "FAILED"
    assert scenario.states() == {"good": "SUCCEEDED", "bad": "FAILED", "child": "PRUNED"}
    assert [job.wms_id for job in report(scenario.path).jobs] == ids
    assert [runs(name) for name in ("good_pre", "good_post", "bad_pre", "bad_post")] == [1, 1, 1, 1]

    # A POST command that failed may have found fault with the job's results, so that job runs again.
    (scenario.directory / "bad_post.fails").unlink()
    assert scenario.restart() == "SUCCEEDED"
    assert [len(scenario.starts(name)) for name in ("good", "bad", "child")] == [1, 2, 1]
    assert [runs(name) for name in ("good_pre", "good_post", "bad_pre", "bad_post")] == [1, 1, 2, 2]
    assert (report(scenario.path).jobs[0].wms_id, service.report(str(scenario.path))[1]) == (ids[0], "")


@pytest.mark.any_version
def test_a_submission_that_arrived_on_a_full_disk(pool, scenario, monkeypatch):
    """Without root, no disk can be filled that the pool's daemons also see."""

    def no_space(path, text):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    scenario.add("job", request_cpus=999)
    with monkeypatch.context() as patch:
        patch.setattr(info, "write_text", no_space)
        scenario.submit()
    until(lambda: scenario.queue("job"))
    operate("pause", scenario.path)
    until(lambda: [ad for ad in scenario.queue() if ad["JobUniverse"] == 7 and not ad["CurrentHosts"]])
    for path in [*scenario.path.glob("*.dag.*"), *scenario.path.glob("*.node_status")]:
        path.unlink()
    real = os.statvfs(scenario.path)
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result((*real[:3], 0, 0, *real[5:])))

    state, message = service.get_status(str(scenario.path))
    assert (state.name, report(scenario.path).wms_id) == ("UNKNOWN", scenario.id)
    assert ("is full" in message, "the submission arrived" in message) == (True, True)
    assert "still queued" in service.restart(str(scenario.path))[2]
    assert service.cancel(str(scenario.path)) == (True, "")
