"""Cancel removes what was asked for, and nothing else."""

import os
import re
import shutil
import signal

import classad2
import pytest
from support import Scenario, ads, command, finish, operate, service, until

import lsst.ctrl.bps
from lsst.ctrl.bps.cancel import cancel
from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.manage.cancel.cancel_scope import read_condition

RUN = {"bps_isjob": "True", "bps_run": "x", "bps_campaign": "DR1", "Owner": "me", "JobStatus": 2}
NODE = RUN | {"DAGManJobId": 1, "RequestMemory": 1}
QUEUE = {
    "run": RUN | {"JobUniverse": 7, "RequestMemory": 1, "DAG_NodesFailed": 1},
    "group": NODE | {"JobUniverse": 7, "DAGNodeName": "wms_group", "DAG_NodesFailed": 2},
} | {
    name: NODE
    | {"JobUniverse": universe, "DAGNodeName": name, "bps_job_label": name, "RequestMemory": memory}
    for name, universe, memory in [
        ("isr", 5, 128),
        ("big", 5, 1024),
        ("provisioningJob", 12, 1),
        ("wms_learn_memory", 12, 1),
    ]
}


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("RequestMemory < 512", ["isr"]),
        ('eval("RequestMemory") < 512', ["isr"]),
        ('bps_job_label =!= "isr"', ["big"]),
        ("-forcex JobStatus == 2", ["isr", "big"]),
        ('bps_run == "x" && RequestMemory < 512', ["isr"]),
        ('bps_run == "y" || JobUniverse == 7', []),
        ('bps_job_label == "provisioningJob"', ["provisioningJob"]),
        ('bps_job_label != "provisioningJob"', ["isr", "big"]),
        ('bps_campaign == "DR1"', list(QUEUE)),
        ('regexp("[a-z]", BPS_RUN) && Owner == "me" -forcex', list(QUEUE)),
        ("true", list(QUEUE)),
        ("DAG_NodesFailed > 0", ["run"]),
        ("DAG_NodesFailed > 1", []),
    ],
)
def test_what_a_condition_selects(text, selected):
    constraint = classad2.ExprTree(read_condition(text).constraint)
    assert [name for name, ad in QUEUE.items() if constraint.eval(classad2.ClassAd(ad)) is True] == selected


def running(directory, run="run", **settings):
    scenario = Scenario(directory, run)
    scenario.add("a", "wait", tags={"visit": 1})
    scenario.add("b", "wait")
    scenario.add("c", after=["b"])
    scenario.workflow.add_special_job_ordering({"order": {"labels": "a", "dimensions": "visit"}})
    scenario.submit(**settings)
    until(lambda: scenario.states() == {"a": "RUNNING", "b": "RUNNING", "c": "UNREADY"})
    return scenario


def test_only_what_is_asked_for(pool, tmp_path):
    mine, other = running(tmp_path), running(tmp_path, "run2")
    with pytest.raises(BadInputError, match="--pass-thru is not a valid ClassAd expression"):
        cancel(service, mine.id, pass_thru="false) || (true")
    with pytest.raises(BadInputError, match="with --id"):
        cancel(service, pass_thru="98765")
    cancel(service)
    cancel(service, user="")
    cancel(service, str(shutil.copytree(mine.path, tmp_path / "copy")))
    cancel(service, mine.id, user=other.name)
    cancel(service, user=mine.name, pass_thru='bps_job_label == "a"')
    until(lambda: mine.states() == {"a": "DELETED", "b": "RUNNING", "c": "UNREADY"})
    (group,) = until(lambda: [ad for ad in mine.history() if ad["JobUniverse"] == 7])
    assert service.list_submitted_jobs(group["GlobalJobId"]) == []
    cancel(service, user=mine.name)
    assert finish(mine.path) == "DELETED"
    until(lambda: not mine.queue())
    assert mine.states() == {"a": "DELETED", "b": "DELETED", "c": "PRUNED"}
    assert service.cancel(mine.id) == (False, f"No job of {mine.id} is in the queue.")

    cancel(service, f"{other.queue('b')[0]['ClusterId']}.0")
    until(lambda: other.states() == {"a": "RUNNING", "b": "DELETED", "c": "PRUNED"})
    moved = other.path.rename(tmp_path / "moved")
    other.path.mkdir(exist_ok=True)  # The schedd does this when DAGMan dies of the move.
    cancel(service, str(moved), pass_thru="-forcex")
    until(lambda: not other.queue())


@pytest.mark.any_version
def test_a_condition_about_jobs_leaves_the_run(pool, scenario, caplog):
    caplog.set_level("INFO")
    scenario.add("small", "wait", tags={"visit": 1})
    scenario.add("big", "wait", label="small", tags={"visit": 1}, request_memory=600)
    scenario.add("forced", "wait", request_memory=700)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "small", "dimensions": "visit"}})
    scenario.final()
    scenario.submit()
    until(lambda: all(map(scenario.starts, ("small", "big", "forced"))))
    assert "give only its --id" in service.cancel(scenario.id, "JobUniverse == 7")[1]
    cancel(service, pass_thru=f"{scenario.constraint()} && RequestMemory < 512")
    assert "Removed only the jobs that meet the condition: 1." in caplog.messages
    assert service.cancel(scenario.id, '-forcex JobStatus == 2 && bps_job_label =!= "small"') == (True, "")
    until(lambda: len(scenario.queue()) == 3)
    assert [ad["JobStatus"] for ad in scenario.queue()] == [2, 2, 2]
    assert (scenario.states()["small"], scenario.states()["big"]) == ("DELETED", "RUNNING")
    cancel(service, pass_thru=f"MY.{scenario.constraint()}")
    assert finish(scenario.path) == "DELETED"
    assert scenario.states()["finalJob"] == "SUCCEEDED"


@pytest.mark.any_version
def test_jobs_that_are_not_from_bps(pool, tmp_path):
    output = command(
        "condor_submit", "-terse", "executable=/bin/true", "hold=true", "-queue", "2", input="", cwd=tmp_path
    )
    cluster = output.stdout.split(".")[0]
    cancel(service, cluster)
    assert len(service.list_submitted_jobs(cluster, require_bps=False)) == 1
    cancel(service, f"{cluster}.1", require_bps=False)
    until(lambda: [ad["ProcId"] for ad in ads(f"ClusterId == {cluster}")] == [0])
    assert "not submitted by bps" in service.report(cluster)[1]
    cancel(service, cluster, require_bps=False)
    until(lambda: not ads(f"ClusterId == {cluster}"))


@pytest.mark.parametrize("how", ["id", "user", "path"])
def test_orphans(pool, tmp_path, how):
    scenario = running(tmp_path)
    for name in ("OtherJobRemoveRequirements", '"false"'), ("OnExitRemove", "true"):
        command("condor_qedit", scenario.id, *name)
    log = (scenario.path / f"{scenario.name}.dag.dagman.out").read_text()
    os.kill(int(re.search(r"PID = (\d+)", log)[1]), signal.SIGKILL)
    until(lambda: not ads(f"ClusterId == {scenario.id[:-2]}"))
    assert len(scenario.queue()) == 3
    assert "still queued" in service.restart(str(scenario.path))[2]
    selection = {
        "id": {"wms_id": scenario.id},
        "user": {"user": scenario.name},
        "path": {"wms_id": str(scenario.path)},
    }
    (listed,) = service.list_submitted_jobs(**selection[how])
    assert service.cancel(listed) == (True, "")
    until(lambda: not scenario.queue())
    assert service.get_status(scenario.id)[0].name == "FAILED"
    for name in "ab":
        scenario.release(name)
    assert service.restart(scenario.id)[0]
    assert finish(scenario.path) == "SUCCEEDED"


def test_the_final_job_runs_after_a_cancel(pool, scenario):
    scenario.add("job", "wait")
    scenario.final("wait")
    scenario.submit()
    until(lambda: scenario.starts("job"))
    assert service.cancel(scenario.id) == (True, "")
    until(lambda: scenario.starts("finalJob"))
    assert {service.get_status(form)[0].name for form in (scenario.id, scenario.path)} == {"RUNNING"}
    assert "still queued" in service.restart(scenario.id)[2]
    scenario.release("finalJob")
    until(lambda: not scenario.queue())
    assert finish(scenario.path) == "DELETED"
    assert scenario.states() == {"job": "DELETED", "finalJob": "SUCCEEDED"}


def submit_in(scenario, kind):
    """Submit a run as it is, or as the payload of a batch submission."""
    if kind == "plain":
        scenario.submit()
        return
    if not hasattr(lsst.ctrl.bps, "GenericWorkflowLazyGroup"):
        pytest.skip("This bps has no batch submission.")
    scenario.prepare()
    control = Scenario(scenario.directory)
    control.workflow._name = f"{scenario.name}_ctrl"
    control.workflow.run_attrs["bps_run"] = scenario.name
    job = control.make("maker")
    fields = {"executable": job.executable, "arguments": job.arguments}
    control.workflow.add_job(lsst.ctrl.bps.GenericWorkflowLazyGroup("maker", "maker", **fields))
    scenario.id = control.submit()


@pytest.mark.parametrize("kind", ["plain", "batch"])
def test_only_a_second_cancel_removes_the_final_job(pool, scenario, kind):
    def final_job_is_alone():
        return [ad["JobStatus"] for ad in scenario.queue() if ad["JobUniverse"] != 7] == [2]

    def cancel_again():
        assert service.cancel(scenario.id) == (True, "")
        until(lambda: not scenario.queue())
        assert (finish(scenario.path), scenario.states()["finalJob"]) == ("DELETED", "DELETED")

    scenario.add("job", "wait,ok")
    scenario.final("wait")
    submit_in(scenario, kind)
    until(lambda: scenario.starts("job"))
    assert service.cancel(scenario.id) == (True, "")
    until(lambda: scenario.starts("finalJob"))
    until(final_job_is_alone)
    cancel_again()

    # This time the final job is there before the first cancel, and the run is paused.
    assert service.restart(scenario.id)[0]
    until(lambda: len(scenario.starts("finalJob")) == 2)
    operate("pause", scenario.path)
    was_removed, message = service.cancel(scenario.id)
    assert (was_removed, "Only the final job" in message) == (False, True)
    until(lambda: {ad["JobStatus"] for ad in scenario.queue()} == {2})
    assert final_job_is_alone()
    cancel_again()
