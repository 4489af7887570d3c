"""Ordering, the final job and provisioning."""

import os

import pytest
from support import command, finish, operate, report, service, until


def add_visits(scenario, plans, **ordering):
    scenario.add("init")
    for visit, plan in enumerate(plans):
        tags = {"visit": visit}
        scenario.add(f"isr_{visit}", plan, after=["init"], tags=tags)
        scenario.add(f"cal_{visit}", after=[f"isr_{visit}"], tags=tags)
        scenario.add(f"sum_{visit}", after=[f"cal_{visit}"], tags=tags)
    scenario.final()
    rule = {"labels": "isr,cal", "dimensions": "visit"} | ordering.pop("first", {})
    scenario.workflow.add_special_job_ordering({"first": rule} | ordering)


def unfinished(scenario):
    return {name: state for name, state in scenario.states().items() if state != "SUCCEEDED"}


@pytest.mark.parametrize("implementation", ["noop", "group"])
def test_order(pool, scenario, implementation, monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "yes")
    add_visits(scenario, ["use:1", "ok"], first={"implementation": implementation})
    assert scenario.run(saveHTCdot=True, wmsConfig={"DAGMAN_MAX_JOBS_IDLE": 55}) == "SUCCEEDED"
    assert scenario.seen("cal_0")["time"] < scenario.seen("isr_1")["time"]
    assert scenario.seen("isr_1")["env"]["FROM_SHELL"] == "yes"
    assert report(scenario.id).run_summary == "init:1;isr:2;cal:2;sum:2;finalJob:1"
    assert list(scenario.path.glob("jobs/isr/1/isr_1.*.out"))
    assert '"isr_1" -> "cal_1"' in (scenario.path / f"{scenario.name}.dot").read_text()
    logs = list(scenario.path.rglob("*.dagman.out"))
    assert len(logs) == (3 if implementation == "group" else 1)
    assert all("-MaxIdle limit (55)" in log.read_text() for log in logs)


def test_blocking_groups_stop_later_ones(pool, scenario):
    add_visits(scenario, ["exit:1,ok", "ok"], first={"blocking": True})
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"isr_0": "FAILED"} | dict.fromkeys(
        ["cal_0", "sum_0", "isr_1", "cal_1", "sum_1"], "PRUNED"
    )
    assert scenario.restart() == "SUCCEEDED"
    assert len(scenario.starts("init")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{}, {"second": {"labels": "sum", "dimensions": "visit"}}], ids=["one", "two"]
)
def test_non_blocking_groups_prune_only_their_own_and_restart_in_order(pool, scenario, more):
    add_visits(scenario, ["exit:1,use:1", "ok", "exit:1,ok"], **more)
    assert scenario.run() == "FAILED"
    lost = {"isr_0": "FAILED", "isr_2": "FAILED"} | dict.fromkeys(
        ["cal_0", "sum_0", "cal_2", "sum_2"], "PRUNED"
    )
    assert unfinished(scenario) == lost
    assert scenario.restart() == "SUCCEEDED"
    counts = {name: len(scenario.starts(name)) for name in scenario.states()}
    assert {name for name, count in counts.items() if count != 1} == {"isr_0", "isr_2", "finalJob"}
    assert scenario.seen("cal_0")["time"] < scenario.starts("isr_2")[1]["time"]
    runs, message = scenario.states(), service.report(str(scenario.path))[1]
    assert (set(runs.values()), message) == ({"SUCCEEDED"}, "")
    assert all(job.wms_id for job in report(scenario.path).jobs)


def test_a_failed_final_job_fails_the_run(pool, scenario):
    scenario.add("job")
    scenario.final("exit:2,ok")
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"finalJob": "FAILED"}
    assert scenario.restart() == "SUCCEEDED"
    assert len(scenario.starts("job")) == 1


@pytest.fixture
def allocations(scenario, monkeypatch):
    """Stand in for ctrl_execute's allocateNodes.py."""
    script, calls = scenario.directory / "bin" / "allocateNodes.py", scenario.directory / "calls"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\necho "$@" >> {calls}\ntest ! -e {calls}.fail\n')
    script.chmod(0o755)
    monkeypatch.setenv("CTRL_EXECUTE_DIR", str(scenario.directory))
    monkeypatch.setenv("HOME", str(scenario.directory))
    calls.touch()
    return calls


PROVISIONING = {"provisioningMaxWallTime": "1:00:00", "provisioningShutdownAllowanceSeconds": 1}
NODESET = 'Nodeset = "20260102T030405Z"\nSTARTD_ATTRS = $(STARTD_ATTRS) Nodeset\n'


@pytest.mark.parametrize("own_pool", [NODESET], indirect=True, ids=["nodeset"])
def test_provisioning(own_pool, scenario, allocations):
    scenario.add("job", "wait")
    scenario.final("wait")
    scenario.submit(
        provisionResources=True, provisioning=PROVISIONING | {"provisioningExtraOptions": "--pack -v"}
    )
    until(lambda: "Provisioning job status: RUNNING" in str(report(scenario.id).specific_info))
    until(allocations.read_text)
    scenario.release("job")
    until(lambda: scenario.starts("finalJob"))
    # DAGMan keeps the provisioning job while the final job runs, and stops it afterwards.
    assert [ad["JobStatus"] for ad in scenario.queue("provisioningJob")] == [2]
    assert len(allocations.read_text().splitlines()) == 1
    scenario.release("finalJob")
    assert finish(scenario.path) == "SUCCEEDED"
    until(lambda: not scenario.queue())
    call = (
        "--account rubin:developers --auto --node-count 10 --maximum-wall-clock 1:00:00"
        " --glidein-shutdown 900 --queue milano --nodeset 20260102T030405Z --pack -v s3df"
    )
    assert allocations.read_text().splitlines() == [call, call]
    assert scenario.states() == {"job": "SUCCEEDED", "finalJob": "SUCCEEDED"}
    assert "stopped with the run" in str(report(scenario.id).specific_info)
    assert scenario.seen("job")["ad"]["JobNodeset"] == '"20260102T030405Z"'
    seeded = (scenario.directory / ".lsst" / "condor-info.py").read_text()
    assert f'config.platform["s3df"].user.name = "{os.environ["USER"]}"' in seeded


@pytest.mark.parametrize("own_pool", [NODESET], indirect=True, ids=["nodeset"])
@pytest.mark.parametrize("how", ["bps cancel", "condor_rm"])
def test_provisioning_after_a_cancel(own_pool, scenario, allocations, htcondor_version, how):
    scenario.add("job", "wait")
    scenario.final("wait")
    scenario.submit(provisionResources=True, provisioning=PROVISIONING)
    until(lambda: scenario.starts("job") and allocations.read_text())
    if how == "condor_rm":
        command("condor_rm", scenario.id)
    else:
        assert service.cancel(scenario.id)[0]
    until(lambda: scenario.starts("finalJob"))
    if how == "condor_rm" and htcondor_version >= (24, 7, 3):
        assert [ad["JobStatus"] for ad in scenario.queue("provisioningJob")] == [2]
        assert len(allocations.read_text().splitlines()) == 1
    else:
        # It was removed with the other jobs, and makes a last call for the final one.
        until(lambda: not scenario.queue("provisioningJob"))
        assert len(allocations.read_text().splitlines()) == 2
    scenario.release("finalJob")
    until(lambda: not scenario.queue())
    assert len(allocations.read_text().splitlines()) == 2


def test_provisioning_gives_up(pool, scenario, allocations):
    allocations.with_suffix(".fail").touch()
    existing = scenario.directory / "mine.py"
    existing.write_text("mine")
    scenario.add("job")
    more = {"provisioningCheckInterval": 0, "provisioningMaxConsecutiveFailures": "3"}
    more["provisioningScriptConfigPath"] = str(existing)
    scenario.submit(provisionResources=True, provisioning=PROVISIONING | more)
    until(lambda: "FAILED (it ended before the run" in str(report(scenario.path).specific_info))
    assert len(allocations.read_text().splitlines()) == 3
    assert existing.read_text() == "mine"
    assert service.cancel(scenario.id) == (True, "")


def add_ordered_after(scenario, plans):
    for visit, plan in enumerate(plans):
        scenario.add(f"isr_{visit}", plan, tags={"visit": visit})
        scenario.add(f"diff_{visit}", after=[f"isr_{visit}"], tags={"visit": visit})
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "diff", "dimensions": "visit"}})


@pytest.mark.slow
def test_a_failure_before_a_group_spares_later_groups(pool, scenario):
    add_ordered_after(scenario, ["exit:1,ok", "use:1", "ok"])
    assert scenario.run() == "FAILED"
    assert unfinished(scenario) == {"isr_0": "FAILED", "diff_0": "PRUNED"}
    assert service.report(scenario.id)[1] == ""
    assert "Pruned   1 job" in operate("why", scenario.id)
    assert (
        scenario.seen("isr_1")["time"] + 4 < scenario.seen("diff_1")["time"] < scenario.seen("diff_2")["time"]
    )
    assert scenario.restart() == "SUCCEEDED"
    assert [len(scenario.starts(f"diff_{visit}")) for visit in range(3)] == [1, 1, 1]


def test_a_waiting_group_does_not_outlive_a_cancel(pool, scenario):
    add_ordered_after(scenario, ["ok", "ok"])
    scenario.add("slow", "wait")
    scenario.workflow.add_job_relationships("slow", "isr_0")
    scenario.submit()
    until(lambda: scenario.starts("slow"))
    assert service.cancel(scenario.id) == (True, "")
    assert finish(scenario.path) == "DELETED"
    assert [scenario.states()[name] for name in ("isr_0", "diff_0", "diff_1")] == ["PRUNED"] * 3
    assert service.report(scenario.id)[1] == ""
