"""Making live DAGMans read their files again."""

import pytest
from run_changes import groups_in_queue, ordering, reach, starts
from support import ads, command, finish, operate, report, service, until

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor.control import dagman_reload
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.pool.session import Session
from lsst.ctrl.bps.htcondor.rundir.reader import RunReader
from lsst.ctrl.bps.htcondor.rundir.states.run_status import read_status


def stop_dagmans(path, meanwhile=lambda run: None):
    with Session() as session, locked(session, path):
        run = RunReader(path).read()
        with dagman_reload.dagmans_stopped(session, session.local(), run, run.top.walk()):
            meanwhile(run)


def test_a_reload_disturbs_no_job_and_ends_only_its_own_holds(pool, scenario, monkeypatch):
    scenario.add("first")
    scenario.add("outer", "wait", after=["first"])
    scenario.add("inner", "wait", tags={"visit": 1})
    scenario.add("last", after=["outer"])
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    scenario.submit()
    until(lambda: scenario.starts("outer") and scenario.starts("inner"))

    def dagmans():
        found = ads(f"{scenario.constraint()} && JobUniverse == 7")
        return sorted(found, key=lambda ad: ad["ClusterId"])

    def held():
        return [ad["JobStatus"] == 5 for ad in dagmans()]

    def change(run):
        assert held() == [True, True]
        until(lambda: read_status(run.layout).is_reloading)
        assert service.get_status(str(run.path))[0] is WmsStates.RUNNING
        assert "DAGMan" not in operate("why", run.path)
        with open(run.layout.dag, "a") as stream:
            stream.write('VARS last APPEND My.changed="1"\n')

    stop_dagmans(scenario.path, change)
    assert held() == [False, False]

    # A person's hold stays.
    group = dagmans()[1]["ClusterId"]
    command("condor_hold", group)
    stop_dagmans(scenario.path)
    assert held() == [False, True]
    command("condor_qedit", group, "JobCoolDownExpiration", "0")
    command("condor_release", group)

    # The command dies before the release. DAGMan loses its lock file, as when it is held just as it ends.
    with monkeypatch.context() as patch:
        patch.setattr(dagman_reload, "release_dagmans", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            stop_dagmans(scenario.path, lambda run: run.layout.dag.with_suffix(".dag.lock").unlink())
    until(lambda: "Repeat that command" in str(report(scenario.path).specific_info))
    assert "Repeat that command" in " ".join(operate("why", scenario.path).split())

    # A pause takes that hold over, and outlasts a reload.
    operate("pause", scenario.path)
    stop_dagmans(scenario.path)
    assert [ad["HoldReason"].startswith("Paused") for ad in dagmans()] == [True, True]
    operate("resume", scenario.path)

    scenario.release("outer")
    scenario.release("inner")
    assert finish(scenario.path) == "SUCCEEDED"
    assert [len(scenario.starts(name)) for name in ("first", "outer", "inner")] == [1, 1, 1]
    assert scenario.seen("last")["ad"]["changed"] == "1"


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

    scenario.release("step_keeper")
    assert finish(scenario.path) == "FAILED"
    assert starts(scenario) == {"step_keeper": 1, "step_bad": 2, "late": 1}


def test_a_repeated_tune_releases_dagman_though_it_has_nothing_left_to_submit(pool, scenario, monkeypatch):
    scenario.add("job", "wait")
    scenario.submit()
    reach(scenario, job="RUNNING")
    with monkeypatch.context() as patch:
        patch.setattr(dagman_reload, "release_dagmans", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            stop_dagmans(scenario.path)
    operate("tune", scenario.path, "--label", "job", "--priority", 1)
    assert [ad["JobStatus"] == 5 for ad in scenario.queue()] == [False, False]
    scenario.release("job")
    assert finish(scenario.path) == "SUCCEEDED"
