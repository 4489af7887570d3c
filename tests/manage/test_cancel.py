"""Cancel removes what was asked for, and nothing else."""

import os
import re
import shutil
import signal

import pytest
from support import Scenario, ads, command, finish, service, until

from lsst.ctrl.bps.cancel import cancel
from lsst.ctrl.bps.htcondor import BadInputError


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
    cancel(service, str(moved), pass_thru="-forcex")
    until(lambda: not other.queue())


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
