"""What the commands say of jobs and DAGMans that wait on a real pool, and that their advice cures it."""

import json
import os
import shlex
import subprocess

import pytest
from support import DATA, command, finish, operate, report, until

from lsst.ctrl.bps import GenericWorkflowExec, GenericWorkflowFile
from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script

SMALL_DISKS = """
TOO_BIG = TARGET.bps_job_label =?= "big" && TARGET.RequestDisk < 20 * 1024
WANT_HOLD = $(TOO_BIG)
PREEMPT = $(TOO_BIG)
WANT_HOLD_SUBCODE = 104
WANT_HOLD_REASON = "disk usage exceeded request_disk"
WANT_SUSPEND = false
POLLING_INTERVAL = 1
MachineMaxVacateTime = 2
KILLING_TIMEOUT = 2
"""


def why(scenario):
    return json.loads(operate("why", scenario.path, "--json"))


def follow(advice):
    """Run the first command that some advice gives."""
    words = shlex.split(advice.partition("run: ")[2].splitlines()[0])
    return operate(*words[1:]) if words[0] == "bps-htcondor" else command(*words)


def wait_for_event(scenario, words):
    log = scenario.path / f"{scenario.name}.dag.nodes.log"
    until(lambda: log.exists() and words in log.read_text())


@pytest.mark.parametrize("own_pool", ["NUM_CPUS = 2\nMEMORY = 3000\n"], indirect=True, ids=["small"])
def test_one_command_cures_a_final_job_that_fits_no_machine(own_pool, scenario):
    script, ran = scenario.path / "final_job.bash", scenario.directory / "ran"
    scenario.path.mkdir()
    script.write_text(f"#!/bin/bash\necho aggregate-graph graph repo -j 16 --register > {ran}\n")
    script.chmod(0o755)
    scenario.add("job")
    program = GenericWorkflowExec(script.name, str(script), True)
    scenario.final(executable=program, request_cpus=16, request_memory=32768)
    scenario.submit()
    wait_for_event(scenario, "finalJob")

    tune = f"run: bps-htcondor tune {scenario.path} --label finalJob --cpus 2 --memory 2944"
    warnings = str(report(scenario.path).specific_info)
    assert ("The final job fits no machine" in warnings, f"{tune}\n" in warnings) == (True, True)
    watch = [find_script("bps-htcondor"), "watch", scenario.path, "--interval", "1"]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert any(tune in line for line in watcher.stdout)
            answer = why(scenario)
            assert "have not reached the Butler" in answer["notes"][0]
            follow(answer["causes"][0]["advice"])
            assert finish(scenario.path) == "SUCCEEDED"
        finally:
            watcher.kill()
    assert ran.read_text() == "aggregate-graph graph repo -j 2 --register\n"


@pytest.mark.parametrize("own_pool", [SMALL_DISKS], indirect=True, ids=["small disks"])
def test_the_advice_ends_a_hold_for_disk_and_a_suspension(own_pool, scenario):
    scenario.add("big", "wait", request_disk=10)
    scenario.add("stopped", "wait")
    scenario.submit()
    until(lambda: scenario.starts("stopped"))
    command("condor_suspend", "-constraint", scenario.constraint("stopped"))
    wait_for_event(scenario, "Job was suspended")
    wait_for_event(scenario, "Job was held")
    causes = {cause["kind"]: cause["advice"] for cause in why(scenario)["causes"]}
    assert causes.keys() == {"hold", "suspended"}
    for advice in causes.values():
        follow(advice)
    until(lambda: any(int(start["ad"]["RequestDisk"]) >= 20 * 1024 for start in scenario.starts("big")))
    wait_for_event(scenario, "Job was unsuspended")
    assert why(scenario)["causes"] == []
    for name in ("big", "stopped"):
        scenario.release(name)
    assert finish(scenario.path) == "SUCCEEDED"


ONE_GPU = f"MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat {DATA / 'one_gpu.txt'}\n"


@pytest.mark.parametrize("own_pool", [ONE_GPU], indirect=True, ids=["one GPU"])
def test_a_gpu_of_the_right_kind_that_is_in_use_is_only_busy(own_pool, scenario):
    scenario.add("user", "wait", profile={"condor": {"request_gpus": 1}})
    scenario.add("gate", "wait")
    scenario.add("any", after=["gate"], profile={"condor": {"request_gpus": 1}})
    for name, kind in {"modest": "Capability >= 7", "picky": "Capability >= 9"}.items():
        scenario.add(name, after=["gate"], profile={"condor": {"request_gpus": 1, "require_gpus": kind}})
    scenario.submit()
    until(lambda: scenario.starts("user"))
    scenario.release("gate")
    until(lambda: list(scenario.states().values()).count("PENDING") == 3)
    until(lambda: command("condor_status", "-constraint", "PartitionableSlot && GPUs == 0").stdout)
    assert {cause["summary"]: sorted(cause["labels"]) for cause in why(scenario)["causes"]} == {
        "The pool is only busy: it has slots that are large enough": ["any", "modest"],
        "No slot meets their requirement: GPUs with Capability >= 9": ["picky"],
    }


SITE_RULES = """
START_SCHEDULER_UNIVERSE = TARGET.DAGManJobId is undefined || TARGET.MayStart =?= true
SYSTEM_PERIODIC_HOLD = bps_job_label =?= "ruled" && MayStart =!= true
PERIODIC_EXPR_INTERVAL = 1
"""


@pytest.mark.parametrize("own_pool", [SITE_RULES], indirect=True, ids=["rules"])
def test_a_groups_idle_dagman_is_named_and_the_advice_ends_each_hold(own_pool, scenario):
    (needed := scenario.directory / "input").touch()
    scenario.add("inner", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    scenario.add("ruled", profile={"condor": {"requirements": "MY.MayStart =?= true"}})
    scenario.add("stopped", profile={"condor": {"requirements": "MY.MayStart =?= true"}})
    scenario.add("lacking", profile={"condor": {"requirements": "MY.MayStart =?= true"}})
    scenario.workflow.add_job_inputs(
        "lacking", [GenericWorkflowFile("input", str(needed), wms_transfer=True)]
    )
    scenario.submit(bpsUseShared=False)
    until(lambda: len(scenario.queue()) == 5 and scenario.states()["ruled"] == "HELD")

    (log,) = scenario.path.glob("subdags/*/*.dagman.log")
    assert why(scenario)["notes"] == []
    os.utime(log, (0, 0))
    idle = "The DAGMan of group_order_1.dag is idle in the queue"
    assert why(scenario)["notes"][0].startswith(idle)
    assert idle in str(report(scenario.path).specific_info)

    needed.unlink()
    command("condor_hold", "-constraint", scenario.constraint("stopped"))
    command("condor_qedit", "-constraint", scenario.constraint(), "MayStart", "true")
    command("condor_reschedule")
    until(lambda: list(scenario.states().values()).count("HELD") == 3 and scenario.starts("inner"))
    needed.touch()
    answer = why(scenario)
    held = {label: cause["advice"] for cause in answer["causes"] for label in cause["labels"]}
    assert (held.keys(), answer["notes"]) == ({"ruled", "stopped", "lacking"}, [])
    for label, advice in held.items():
        assert scenario.queue(label)[0]["JobStatus"] == 5  # The other commands have left it alone.
        follow(advice)
    assert finish(scenario.path) == "SUCCEEDED"


FULL_QUEUE = 'MAX_JOBS_PER_OWNER = 2\nDEBUG_TIME_FORMAT = "%a %e %b %H.%M"\n'


@pytest.mark.parametrize("own_pool", [FULL_QUEUE], indirect=True, ids=["full queue"])
def test_a_full_queue_is_named_behind_a_sites_prefix(own_pool, scenario, htcondor_version):
    for name in ("first", "second"):
        scenario.add(name, request_cpus=999)
    scenario.submit(wmsConfig={"DAGMAN_DEBUG": "D_CAT D_PID"})
    output = scenario.path / f"{scenario.name}.dag.dagman.out"
    until(lambda: output.exists() and " submit try " in output.read_text())
    assert "(D_ALWAYS) " in output.read_text() or htcondor_version < (24,)  # 23.9 writes no prefix here.
    refusal = "The schedd refuses it: you have as many jobs as MAX_JOBS_PER_OWNER allows"
    assert f"DAGMan is failing to submit second: {refusal}" in why(scenario)["notes"]
