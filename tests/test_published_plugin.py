"""Colleagues share run directories, so the published plugin must be able to report on ours.

It runs as a black box, in an environment of its own, and is asked only what bps would ask it.
"""

import json

import pytest
from run_changes import ordering, reach
from support import command, environment_with, finish, operate, report, until

pytestmark = pytest.mark.any_version

ASK = """
import json, sys
from importlib.metadata import version
from lsst.ctrl.bps.htcondor import HTCondorService

(run,), _ = HTCondorService({}).report(sys.argv[1])
print(json.dumps({
    "version": version("lsst-ctrl-bps-htcondor"),
    "run": run.run,
    "state": run.state.name,
    "summary": run.run_summary,
    "jobs": {job.name: [job.label, job.state.name] for job in run.jobs},
    "exit_codes": {label: codes for label, codes in run.exit_code_summary.items() if codes},
}))
"""


def published_report(path):
    python = environment_with("peer", "bps") / "bin/python"
    answer = json.loads(command(str(python), "-I", "-c", ASK, path).stdout)
    # Our own versions start at 100.
    assert int(answer.pop("version").split(".")[0]) < 100
    return answer


def test_it_reports_on_groups_and_join_nodes(pool, scenario):
    firsts, seconds = ["first_0", "first_1", "first_2"], [f"second_{index}" for index in range(10)]
    for visit, name in enumerate(firsts):
        scenario.add(name)
        scenario.add(f"ordered_{visit}", after=[name], tags={"visit": visit})
    for name in seconds:
        scenario.add(name, after=firsts)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "ordered", "dimensions": "visit"}})
    assert scenario.run() == "SUCCEEDED"
    until(lambda: not scenario.queue())
    answer = published_report(scenario.path)
    names = [*firsts, *seconds, "ordered_0", "ordered_1", "ordered_2"]
    assert answer["jobs"] == {name: [name.split("_")[0], "SUCCEEDED"] for name in names}
    assert (answer["state"], answer["summary"]) == ("SUCCEEDED", report(scenario.path).run_summary)


def test_it_reports_on_a_failed_run_and_on_its_restart(pool, scenario, htcondor_version):
    scenario.add("setup")
    scenario.add("isr_0", after=["setup"])
    scenario.add("isr_1", "exit:3,ok", after=["setup"])
    scenario.add("isr_2", "need:256", after=["setup"], memory_multiplier=2, number_of_retries=1)
    scenario.add("coadd", after=["isr_0", "isr_1", "isr_2"])
    scenario.final()
    labels = {"setup": "setup", "isr_0": "isr", "isr_1": "isr", "isr_2": "isr", "coadd": "coadd"}
    succeeded = {name: [label, "SUCCEEDED"] for name, label in (labels | {"finalJob": "finalJob"}).items()}
    same = {"run": scenario.name, "summary": "setup:1;isr:3;coadd:1;finalJob:1"}

    assert scenario.run() == "FAILED"
    until(lambda: not scenario.queue())
    jobs = succeeded | {"isr_1": ["isr", "FAILED"], "coadd": ["coadd", "PRUNED"]}
    answer = published_report(scenario.path)
    exit_codes = answer.pop("exit_codes")
    assert answer == same | {"state": "FAILED", "jobs": jobs}
    if htcondor_version < (25, 11):
        assert exit_codes == {"isr": [3]}
    else:
        # In the logs of these versions it finds no exit codes, not even for runs of its own.
        assert exit_codes in ({}, {"isr": [3]})

    assert scenario.restart() == "SUCCEEDED"
    until(lambda: not scenario.queue())
    assert published_report(scenario.path) == same | {
        "state": "SUCCEEDED",
        "jobs": succeeded,
        "exit_codes": {},
    }


def test_it_reports_on_a_run_that_was_retried_and_skipped(pool, scenario):
    scenario.add("keeper", "wait")
    scenario.add("isr_0", "exit:3,ok")
    scenario.add("isr_1", "exit:4")
    scenario.add("step_0", "exit:5,ok", tags={"visit": 0})
    scenario.add("step_1", "exit:6", tags={"visit": 1})
    scenario.add("coadd", after=["isr_0", "step_0", "step_1"])
    ordering(scenario, "step", blocking=False)
    scenario.final()
    scenario.submit()
    reach(scenario, isr_0="FAILED", isr_1="FAILED", step_0="FAILED", step_1="FAILED")
    operate("retry", scenario.path, "--job", "isr_0", "--job", "step_0")
    operate("skip", scenario.path, "--job", "isr_1", "--job", "step_1", "--run-dependants")
    scenario.release("keeper")
    assert finish(scenario.path) == "FAILED"
    until(lambda: not scenario.queue())

    answer = published_report(scenario.path)
    expected = dict.fromkeys(scenario.states(), "SUCCEEDED") | {"isr_1": "FAILED", "step_1": "FAILED"}
    assert scenario.states() == expected
    assert {name: state for name, (_, state) in answer["jobs"].items()} == expected
    assert answer["state"] == "FAILED"

    # Now one skipped job runs and fails again. The other is left out, and DAGMan prunes it.
    operate("retry", scenario.path, "--job", "isr_1")
    assert finish(scenario.path) == "FAILED"
    until(lambda: not scenario.queue())
    answer = published_report(scenario.path)
    assert {name: state for name, (_, state) in answer["jobs"].items()} == expected | {"step_1": "PRUNED"}
