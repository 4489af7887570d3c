"""Prepare writes over no run that was submitted, and into no place where its jobs would fail."""

import pytest
from support import DATA, Scenario, finish, recorded, service, until

import lsst.ctrl.bps
from lsst.ctrl.bps.htcondor import BadInputError, PluginError
from lsst.ctrl.bps.htcondor.lookup.lock import locked
from lsst.ctrl.bps.htcondor.pool.session import Session

SUBMITTED = "holds a run that has been submitted"


def with_a_job(directory, name=None):
    scenario = Scenario(directory)
    scenario.workflow._name = name or scenario.name
    scenario.add("job", tags={"visit": 1})
    return scenario


def contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", sorted(path.name for path in DATA.glob("restartable/*")))
def test_a_run_that_was_submitted_is_left_alone(tmp_path, name):
    run = recorded(f"restartable/{name}", tmp_path)
    before = contents(run)
    own_name = next(run.glob("*.dag")).stem
    for workflow_name in (own_name, "other", f"{own_name}_ctrl"):
        scenario = with_a_job(tmp_path, workflow_name)
        scenario.path = run
        with pytest.raises(BadInputError, match=SUBMITTED):
            scenario.prepare()
    assert contents(run) == before


def test_a_run_that_was_only_prepared_is_replaced(tmp_path):
    for name in ("z", "z", "a"):
        scenario = with_a_job(tmp_path, name)
        scenario.prepare()
    assert [path.name for path in scenario.path.glob("*.dag")] == ["a.dag"]
    before = contents(scenario.path)
    is_refused = pytest.raises(PluginError, match="Another command is submitting")
    with Session() as session, locked(session, scenario.path), is_refused:  # A submission has this lock.
        with_a_job(tmp_path).prepare()
    assert contents(scenario.path) == before


@pytest.mark.parametrize("name", ["jobs", "jobs/job", "subdags", "submit"])
def test_a_link_out_of_the_run_is_refused(tmp_path, name):
    scenario = with_a_job(tmp_path)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "job", "dimensions": "visit"}})
    link = scenario.path / name
    link.parent.mkdir(parents=True)
    link.symlink_to(scenario.records)
    with pytest.raises(BadInputError, match=f"{link} is a symbolic link"):
        scenario.prepare()
    assert scenario.listing() + list(scenario.records.iterdir()) == []


@pytest.mark.skipif(not hasattr(lsst.ctrl.bps, "GenericWorkflowLazyGroup"), reason="needs batch submission")
def test_a_live_control_run_takes_only_its_payload_until_that_is_made(pool, tmp_path):
    payload, control = with_a_job(tmp_path), Scenario(tmp_path)
    payload.add("slow", "wait")
    control.workflow._name = f"{payload.name}_ctrl"
    job = control.make("maker", "exit:1,wait")
    fields = {"executable": job.executable, "arguments": job.arguments}
    control.workflow.add_job(lsst.ctrl.bps.GenericWorkflowLazyGroup("maker", "maker", **fields))
    assert control.run() == "FAILED"
    payload.prepare()
    assert service.restart(control.id)[0]
    until(lambda: len(control.starts("maker")) == 2)
    for other in (control, with_a_job(tmp_path)):
        with pytest.raises(BadInputError, match=SUBMITTED):
            other.prepare()
    payload.prepare()

    control.release("maker")
    until(lambda: payload.starts("slow"))
    with pytest.raises(BadInputError, match=SUBMITTED):
        payload.prepare()
    payload.release("slow")
    assert finish(control.path) == "SUCCEEDED"
