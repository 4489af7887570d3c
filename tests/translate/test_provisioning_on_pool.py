"""The provisioning job: when it asks for glideins, and what becomes of a run if it dies."""

import json
import os

import pytest
from support import Scenario, command, finish, operate, report, service, until

NODE = "provisioningJob"
NODESET = 'Nodeset = "20260102T030405Z"\nSTARTD_ATTRS = $(STARTD_ATTRS) Nodeset\n'
PROVISIONING = {"provisioningMaxWallTime": "1:00:00", "provisioningShutdownAllowanceSeconds": 1}
ONLY_SLEEPS = {
    "provisioningMaxWallTime": "1:00:00",
    "provisioningScript": "#!/bin/sh\nexec sleep 600\n",
    "provisioningScriptConfig": "",
}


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
    assert [ad["JobStatus"] for ad in scenario.queue(NODE)] == [2]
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
    if htcondor_version >= (24, 7, 3):
        assert [ad["JobStatus"] for ad in scenario.queue(NODE)] == [2]
        assert len(allocations.read_text().splitlines()) == 1
    else:
        # It was removed with the other jobs, and makes a last call for the final one.
        until(lambda: not scenario.queue(NODE))
        assert len(allocations.read_text().splitlines()) == 2
    scenario.release("finalJob")
    until(lambda: not scenario.queue())
    assert len(allocations.read_text().splitlines()) == 2


@pytest.mark.any_version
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


def add_non_blocking_groups(run):
    run.add("step_0", "exit:3", after=["gate"], tags={"visit": 0})
    run.add("step_1", after=["gate"], tags={"visit": 1})
    ordering = {"labels": "step", "dimensions": "visit", "blocking": False}
    run.workflow.add_special_job_ordering({"order": ordering})


# What follows the job "gate" in each run, and how that run must end.
CASES = {
    "good": (lambda run: None, "SUCCEEDED"),
    "no_final": (lambda run: None, "SUCCEEDED"),
    "one_at_a_time": (lambda run: run.add("isr", after=["gate"]), "SUCCEEDED"),
    "job": (lambda run: run.add("isr", "exit:3", after=["gate"]), "FAILED"),
    "pre": (lambda run: run.add("isr", after=["gate"], pre_cmdline="/bin/false"), "FAILED"),
    "post": (lambda run: run.add("isr", after=["gate"], post_cmdline="/bin/false"), "FAILED"),
    "refused": (lambda run: run.add("isr", after=["gate"]), "FAILED"),
    "abort": (lambda run: run.add("isr", "exit:3", after=["gate"], abort_on_value=3), "FAILED"),
    "groups": (add_non_blocking_groups, "FAILED"),
    "skip": (lambda run: run.add("isr", after=["gate"]), "FAILED"),
    "cancel": (lambda run: None, "DELETED"),
}
DAGMAN_SETTINGS = {
    "one_at_a_time": {"DAGMAN_MAX_JOBS_SUBMITTED": 1},
    "refused": {"DAGMAN_MAX_SUBMIT_ATTEMPTS": 2},
}
BATCHES = [
    ("good", "no_final", "one_at_a_time", "cancel"),
    ("job", "pre", "post", "refused"),
    ("abort", "groups", "skip"),
]


def submit(directory, name):
    run = Scenario(directory, name)
    run.add("gate", "wait")
    add_jobs, _ = CASES[name]
    add_jobs(run)
    if name != "no_final":
        run.final()
    run.submit(provisionResources=True, provisioning=ONLY_SLEEPS, wmsConfig=DAGMAN_SETTINGS.get(name, {}))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("names", BATCHES, ids="-".join)
@pytest.mark.parametrize("own_pool", [NODESET], indirect=True, ids=["nodeset"])
def test_a_dead_provisioning_job_changes_no_result(own_pool, tmp_path, names):
    """The run ends as it would have without that job, for better and for worse."""
    runs = {name: submit(tmp_path, name) for name in names}
    for name, run in runs.items():
        until(lambda run=run: run.queue(NODE) and run.starts("gate"))
        command("condor_rm", "-const", run.constraint(NODE))
        until(lambda run=run: not run.queue(NODE))
        if name == "refused":
            (run.path / "submit/isr.sub").write_text("no submit file\n")
        if name == "skip":
            operate("skip", run.path, "--job", "isr", "--run-dependants")
        if name == "cancel":
            assert service.cancel(run.id)[0]
        else:
            run.release("gate")

    for name, run in runs.items():
        _, expected = CASES[name]
        assert (name, finish(run.path)) == (name, expected)
        until(lambda run=run: not run.queue())
        # Other tools go by DAGMan's own exit code, and not by our report.
        metrics = json.loads((run.path / f"{run.name}.dag.metrics").read_text())
        assert (name, metrics["exitcode"] == 0) == (name, expected == "SUCCEEDED")
