"""Ids, reports and status on the pool."""

import dataclasses
import logging
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Scenario, ads, command, finish, report, service, until

from lsst.ctrl.bps import WmsRunReport, WmsStates
from lsst.ctrl.bps.htcondor import HTCondorService, lssthtc
from lsst.ctrl.bps.htcondor.lookup import run_lookup
from lsst.ctrl.bps.htcondor.pool.schedd import left_before
from lsst.ctrl.bps.htcondor.pool.session import Session


def counts(run):
    return {state.name: count for state, count in run.job_state_counts.items() if count}


def test_every_kind_of_id_leads_to_the_newest_attempt(pool, scenario, monkeypatch):
    scenario.add("job", "exit:200,wait")
    assert scenario.run() == "FAILED"
    first = report(scenario.id)
    (dagman,) = until(lambda: ads(f"ClusterId == {scenario.id[:-2]}", lssthtc.condor_history))
    has_site = "site" in {field.name for field in dataclasses.fields(WmsRunReport)}  # Not in older bps.
    assert dataclasses.asdict(first) | {"specific_info": str(first.specific_info)} == {
        "wms_id": scenario.id,
        "global_wms_id": dagman["GlobalJobId"],
        "path": str(scenario.path),
        "label": scenario.name,
        "run": scenario.name,
        "project": "tests",
        "campaign": "all",
        "payload": "probes",
        "operator": scenario.name,
        **({"site": "here"} if has_site else {}),
        "run_summary": "job:1",
        "state": WmsStates.FAILED,
        "jobs": [
            {
                "wms_id": f"{scenario.seen('job')['ad']['ClusterId']}.0",
                "name": "job",
                "label": "job",
                "state": WmsStates.FAILED,
            }
        ],
        "total_number_jobs": 1,
        "job_state_counts": dict.fromkeys(WmsStates, 0) | {WmsStates.FAILED: 1},
        "job_summary": {"job": dict.fromkeys(WmsStates, 0) | {WmsStates.FAILED: 1}},
        "exit_code_summary": {"job": [200]},
        "specific_info": "",
    }
    new_id = service.restart(first.global_wms_id)[0]
    until(lambda: len(scenario.starts("job")) == 2)
    monkeypatch.chdir(scenario.directory)
    (scenario.directory / "999999").symlink_to(scenario.path)
    forms = [scenario.id, int(scenario.id[:-2]), first.global_wms_id, new_id, "run/", "999999", scenario.path]
    with ThreadPoolExecutor() as threads:
        assert set(threads.map(service.get_status, forms)) == {(WmsStates.RUNNING, "")}
        assert {run.wms_id for run in threads.map(report, forms)} == {new_id}
    newest = report(new_id).global_wms_id
    assert [service.list_submitted_jobs(form) for form in forms] == [[newest]] * len(forms)
    assert service.cancel(scenario.id) == (True, "")
    assert finish(scenario.path) == "DELETED"


@pytest.mark.parametrize(
    "text", ["", " ", "abc", "1e3", "63e0", "inf", "nan", "-1", "1_0", "٣", "9" * 30, "/no"]
)
def test_what_is_no_id_matches_nothing(scenario, monkeypatch, caplog, text):
    scenario.add("job")
    scenario.prepare()
    monkeypatch.chdir(scenario.path)
    # It could be the name of a run, so a schedd has to say that it has none.
    monkeypatch.setattr(Session, "local_location", lambda *_: {"Name": "here"})
    monkeypatch.setattr(run_lookup, "newest_attempts", lambda *_: ([], []))
    answers = [service.report(text), service.get_status(text), service.cancel(text), service.restart(text)]
    assert [answer[0] for answer in answers] == [[], WmsStates.UNKNOWN, False, None]
    assert all("matches nothing" in answer[-1] for answer in answers)
    assert service.list_submitted_jobs(text) == []
    assert "matches nothing" in caplog.text


@pytest.mark.any_version
def test_an_unknown_id_is_not_found(pool):
    assert "No job with id 987654 " in service.report("987654")[1]
    assert service.list_submitted_jobs("987654") == []


@pytest.mark.parametrize("operator", ['a"b', 'a\\" || true || "', "b\\"])
@pytest.mark.any_version
def test_summary(pool, scenario, operator):
    operator = scenario.name + operator
    scenario.workflow.run_attrs["bps_operator"] = operator
    scenario.add("done")
    scenario.add("running", "wait")
    scenario.add("pending", request_cpus=999)
    scenario.add("held", request_cpus=999)
    scenario.add("later", after=["running"])
    scenario.submit()
    until(lambda: scenario.queue("held"))
    command("condor_hold", "-constraint", scenario.constraint("held"))
    expected = {"SUCCEEDED": 1, "RUNNING": 1, "PENDING": 1, "HELD": 1, "UNREADY": 1}
    until(lambda: counts(report(scenario.path)) == expected)
    (run,), message = service.report(user=operator)
    assert (run.wms_id, run.operator, counts(run), message) == (scenario.id, operator, expected, "")
    assert service.report(user=operator, pass_thru='bps_project == "other"') == ([], "")
    # Without its directory, as when that is another user's or has been reused.
    info = scenario.path / f"{scenario.name}.info.json"
    record = info.read_text()
    info.write_text(record.replace(scenario.name, "another"))
    (run,), _ = service.report(user=operator)
    assert {"RUNNING": 1, "PENDING": 1, "HELD": 1}.items() <= counts(run).items()
    assert service.get_status(scenario.id)[0] is WmsStates.RUNNING
    info.write_text(record)
    assert service.cancel(scenario.id)[0]
    until(lambda: not scenario.queue())
    assert service.report(user=operator) == ([], "")
    (run,), _ = service.report(user=operator, hist=0.1)
    assert (run.state.name, counts(run)) == ("DELETED", {"SUCCEEDED": 1, "DELETED": 3, "PRUNED": 1})
    shutil.rmtree(scenario.path)
    assert report(scenario.id).state is service.get_status(scenario.id, hist=0)[0] is WmsStates.DELETED


def test_a_live_run_knows_what_is_pruned_and_ready(pool, scenario):
    scenario.add("bad", "exit:1")
    scenario.add("child", after=["bad"])
    scenario.add("grandchild", after=["child"])
    scenario.add("slow_1", "wait", after=[], priority=2)
    scenario.add("slow_2", "wait", priority=-1)
    scenario.workflow.get_job("bad").priority = 3
    scenario.submit(wmsConfig={"DAGMAN_MAX_JOBS_SUBMITTED": 1})
    expected = {
        "bad": "FAILED",
        "child": "PRUNED",
        "grandchild": "PRUNED",
        "slow_1": "RUNNING",
        "slow_2": "READY",
    }
    until(lambda: scenario.states() == expected)
    command("condor_rm", "-constraint", scenario.constraint("slow_1"))
    scenario.release("slow_2")
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == expected | {"slow_1": "DELETED", "slow_2": "SUCCEEDED"}


def test_failing_to_submit_is_reported(pool, scenario):
    scenario.add("job", profile={"condor": {"universe": "nonsense"}})
    scenario.submit(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 3})
    assert "nonsense" in until(lambda: str(report(scenario.path).specific_info))
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == {"job": "FAILED"}
    assert "DAGMan could not submit job: " in str(report(scenario.path).specific_info)


def test_two_schedds(own_pool, tmp_path, monkeypatch):
    first, second = Scenario(tmp_path, "a"), Scenario(tmp_path, "b")
    first.add("job", "wait")
    second.add("job", "wait")
    first.submit()
    with monkeypatch.context() as patch:
        for name, value in own_pool.second_schedd_env.items():
            patch.setenv(name, value)
        second.submit()
    assert first.id == second.id
    both = [report(first.path).global_wms_id, report(second.path).global_wms_id]
    assert both[1].startswith("second@localhost#")
    until(lambda: first.starts("job") and second.starts("job"))
    assert [run.global_wms_id for run in service.report()[0]] == both[:1]
    assert [run.global_wms_id for run in service.report(is_global=True)[0]] == both
    refusal = command("bps", "cancel", "--id", first.id, "--global", check=False)
    for message in (
        refusal.stderr,
        service.report(first.id, is_global=True)[1],
        service.get_status(first.id, 0, True)[1],
    ):
        assert all(global_id in message for global_id in both)
    assert "still queued, as second@" in service.restart(str(second.path))[2]
    assert set(lssthtc.condor_q(schedds=lssthtc._locate_schedds(locate_all=True))) == {
        i.split("#")[0] for i in both
    }

    assert service.list_submitted_jobs(user=second.name) == []
    assert service.list_submitted_jobs(user=second.name, is_global=True) == both[1:]
    next(second.path.glob("*.info.json")).unlink()
    assert service.cancel(str(second.path)) == (True, "")
    assert finish(second.path) == "DELETED"
    assert first.states() == {"job": "RUNNING"}
    second.release("job")
    assert second.restart() == "SUCCEEDED"
    assert service.get_status(both[1]) == (WmsStates.SUCCEEDED, "")


@pytest.mark.any_version
def test_daemon_calls_do_not_grow_with_the_run(own_pool, tmp_path, caplog):
    calls = []
    for size in (10, 1000):
        scenario = Scenario(tmp_path, f"run{size}")
        for index in range(size):
            scenario.add(f"job_{index}", request_cpus=999)
        scenario.submit(wmsConfig={"DAGMAN_MAX_SUBMITS_PER_INTERVAL": 1000})
        until(lambda s=scenario, size=size: counts(report(s.path)) == {"PENDING": size})
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "lsst.ctrl.bps.htcondor.pool.guard"):
            assert len(report(scenario.id).jobs) == size
            assert counts(service.report(user=scenario.name)[0][0]) == {"PENDING": size}
            for constraint in ('bps_job_label == "job" && ClusterId % 2 == 0', None):
                (global_id,) = HTCondorService({}).list_submitted_jobs(scenario.id, pass_thru=constraint)
                assert service.cancel(global_id, constraint) == (True, "")
        calls.append(caplog.text.count("Daemon call"))
        until(lambda: not ads("true", projection=["JobStatus"]))
    assert 0 < calls[0] == calls[1]


def test_a_job_that_lingered_does_not_end_the_history(pool, scenario):
    words = ["executable=/bin/true", "leave_in_queue=Stay =!= false", "-queue", "1"]
    other = command("condor_submit", "-terse", *words, input="", cwd=scenario.directory).stdout.split()[0]
    until(lambda: ads(f"ClusterId == {other[:-2]} && JobStatus == 4"))
    scenario.add("job")
    assert scenario.run() == "SUCCEEDED"
    until(lambda: not scenario.queue())
    command("condor_qedit", other, "EnteredCurrentStatus", "1000")
    command("condor_qedit", other, "Stay", "false")
    until(lambda: ads(f"ClusterId == {other[:-2]}", lssthtc.condor_history))
    assert service.get_status(scenario.id) == (WmsStates.SUCCEEDED, "")
    # An ordinary job does end it.
    assert ads(scenario.constraint(), lssthtc.condor_history, since=left_before(time.time() + 60)) == []
