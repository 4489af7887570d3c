"""A run whose provisioning job is dead ends as it would have without that job, for better and for worse."""

import json

import pytest
from support import Scenario, command, finish, operate, service, until

NODE = "provisioningJob"
NODESET = 'Nodeset = "20260102T030405Z"\nSTARTD_ATTRS = $(STARTD_ATTRS) Nodeset\n'
PROVISIONING = {
    "provisioningMaxWallTime": "1:00:00",
    "provisioningScript": "#!/bin/sh\nexec sleep 600\n",
    "provisioningScriptConfig": "",
}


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
    run.submit(provisionResources=True, provisioning=PROVISIONING, wmsConfig=DAGMAN_SETTINGS.get(name, {}))
    return run


@pytest.mark.slow
@pytest.mark.parametrize("names", BATCHES, ids="-".join)
@pytest.mark.parametrize("own_pool", [NODESET], indirect=True, ids=["nodeset"])
def test_a_dead_provisioning_job_changes_no_result(own_pool, tmp_path, names):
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
