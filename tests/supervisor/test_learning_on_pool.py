"""Runs that learn their memory, on real daemons."""

import json
import os
import re
import signal
import sys
from collections import Counter

import pytest
from made_up_run import MadeUpRun
from support import Scenario, command, environment_with, finish, operate, processes_in, report, service, until

import lsst.ctrl.bps

LADDER = {"memory_multiplier": 2, "number_of_retries": 1, "request_memory": 2048}
LEARN = {"learnMemory": True, "learnMemoryInterval": 1}
NODE = "wms_supervisor"
PROGRAM = "lsst.ctrl.bps.htcondor.supervisor"


def decisions(scenario, label):
    journal = scenario.path / "journal.jsonl"
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return [each for each in map(json.loads, lines) if each["change"] == "learn" and each["label"] == label]


def has_learned(scenario, label):
    """Say whether the supervisor has finished a change of a label's request."""
    outputs = scenario.path.glob(f"jobs/{NODE}/*.out")
    return any(f"Jobs of {label} now begin" in output.read_text() for output in outputs)


def published_jobs(path):
    """Return the names of the jobs that the published plugin, run as a black box, reports for a run."""
    ask = (
        "import json, sys; from lsst.ctrl.bps.htcondor import HTCondorService;"
        " (run,), _ = HTCondorService({}).report(sys.argv[1]); print(json.dumps([j.name for j in run.jobs]))"
    )
    python = environment_with("peer", "bps") / "bin/python"
    return sorted(json.loads(command(str(python), "-I", "-c", ask, path).stdout))


def earlier_run(directory, **peaks):
    """Write a run in which 40 jobs of each label succeeded."""
    run = MadeUpRun(directory / "earlier")
    for label, peak in peaks.items():
        for index in range(40):
            run.job(f"{label}_{index}").start(memory=4096).end(peak=peak)
    return str(run.write(exit_code=0))


@pytest.mark.slow
def test_a_live_run_learns(pool, scenario):
    measured = [f"large_{index}" for index in range(8)]
    scenario.add("start", "wait")
    for name in measured:
        scenario.add(name, after=["start"], **LADDER)
    killed = [f"small_{index}" for index in range(8)]
    for name in killed:
        scenario.add(name, "need:256", **LADDER | {"request_memory": 128, "number_of_retries": 3})
    # The first starts only once it is lowered in the queue. The second may have a glidein of its own.
    only_lowered = {"condor": {"requirements": "RequestMemory < 2048"}}
    scenario.add("large_queued", **LADDER, profile=only_lowered)
    scenario.add("large_wide", **LADDER, profile=only_lowered, request_cpus=9)
    scenario.add("gate", "wait")
    scenario.add("large_later", after=["gate"], **LADDER)
    scenario.add("large_half", after=["gate"], **LADDER | {"request_memory": 1024})
    scenario.add("large_once", after=["gate"], **LADDER | {"number_of_retries": 0})
    scenario.add("small_later", "need:256", after=["gate"], **LADDER | {"request_memory": 128})
    scenario.final()
    scenario.submit(**LEARN)
    until(lambda: scenario.queue("large_queued") and scenario.queue("large_wide"))
    scenario.release("start")

    until(lambda: scenario.starts("large_queued") and has_learned(scenario, "small"))
    until(lambda: all(scenario.states()[name] == "SUCCEEDED" for name in measured + killed))
    assert (
        command("condor_q", "-af", "RequestMemory", "-const", scenario.constraint("large_wide")).stdout
        == "2048\n"
    )
    command("condor_qedit", "-const", scenario.constraint("large_wide"), "Requirements", "true")
    until(lambda: scenario.starts("large_wide"))
    assert report(scenario.id).total_number_jobs == len(scenario.states()) == 25
    scenario.release("gate")
    assert finish(scenario.path) == "SUCCEEDED"
    until(lambda: not scenario.queue())

    lowered = {each["memory"] for each in decisions(scenario, "large")}
    assert max(lowered) <= 1024
    assert {*scenario.memory("large_queued"), *scenario.memory("large_later")} <= lowered
    assert 2 * scenario.memory("large_half")[0] in lowered
    assert scenario.memory("large_once") == [2048]
    raised = [each["memory"] for each in decisions(scenario, "small")]
    assert raised[0] >= 256
    assert scenario.memory("small_later")[0] in raised
    assert "run's supervisor" not in str(report(scenario.id).specific_info) + operate("why", scenario.path)
    assert "overridden" not in operate("why", scenario.path)


@pytest.mark.slow
def test_no_job_fails_for_a_request_that_was_lowered(pool, scenario, tmp_path):
    held_by_site = {"condor": {"periodic_hold": "JobStatus == 2 && RequestMemory < 2048"}}
    scenario.add("isr_fits", **LADDER)
    scenario.add("isr_killed", "need:4096", **LADDER)
    scenario.add("isr_error", "exit:1,exit:3,ok", **LADDER, retry_unless_exit=[1])
    scenario.add("isr_abort", "kill:6,exit:3,ok", **LADDER)
    scenario.add("isr_held", "overdraw:200", **LADDER, profile=held_by_site)
    scenario.add("isr_broken", "exit:1,exit:1,ok", **LADDER, retry_unless_exit=[1])
    scenario.add("isr_hungry", "need:8192", **LADDER)
    scenario.add("coadd", "need:4000", **LADDER | {"request_memory": 1024})
    scenario.add("grouped_0", **LADDER, tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "grouped", "dimensions": "visit"}})
    earlier = earlier_run(tmp_path, isr=80, coadd=2500, grouped=80)
    assert scenario.run(learnMemoryFrom=[earlier]) == "FAILED"

    assert not scenario.history(NODE)
    assert [name for name, state in scenario.states().items() if state != "SUCCEEDED"] == [
        "isr_broken",
        "isr_hungry",
    ]
    assert scenario.memory("isr_fits") == scenario.memory("grouped_0") == [128]
    assert scenario.memory("isr_killed") == scenario.memory("isr_hungry") == [128, 2048, 4096]
    assert scenario.memory("isr_broken") == [128, 2048]
    assert scenario.memory("isr_error") == scenario.memory("isr_abort") == [128, 2048, 2048]
    assert scenario.memory("isr_held")[-1] == 2048
    raised, climbed = scenario.memory("coadd")
    assert (2500 < raised < 4000, climbed) == (True, 4096)
    # The log has the request that the try really had.
    labels = json.loads(operate("stats", scenario.path, "--json"))["labels"]
    assert labels["isr"]["request_memory_mib"]["median"] == 128

    until(lambda: not scenario.queue())
    operate("tune", scenario.path, "--label", "isr", "--memory", 8192)
    assert scenario.restart() == "SUCCEEDED"
    assert scenario.memory("isr_broken")[2:] == scenario.memory("isr_hungry")[3:] == [8192]


@pytest.mark.any_version
def test_a_live_retry_does_not_lower_a_job_again(pool, scenario, tmp_path):
    scenario.add("keeper", "wait")
    scenario.add("isr_error", "exit:1,exit:1,ok", **LADDER, retry_unless_exit=[1])
    scenario.add("isr_hungry", "kill,kill,kill,ok", **LADDER)
    scenario.submit(learnMemoryFrom=[earlier_run(tmp_path, isr=80)])
    until(lambda: Counter(scenario.states().values())["FAILED"] == 2)
    operate("retry", scenario.id, "--label", "isr")
    scenario.release("keeper")
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.memory("isr_error") == [128, 2048, 2048]
    assert scenario.memory("isr_hungry") == [128, 2048, 4096, 4096]


# The schedd applies no job's rules, so a hold lasts. Shadows still hold the jobs that they look after.
SLOW_SCHEDD = "SCHEDD.PERIODIC_EXPR_INTERVAL = 0\n"


@pytest.mark.parametrize("own_pool", [SLOW_SCHEDD], indirect=True, ids=["slow_schedd"])
@pytest.mark.any_version
def test_a_trial_that_is_held_needs_no_person(own_pool, scenario, tmp_path):
    held_by_site = {"condor": {"periodic_hold": "JobStatus == 2 && JobCurrentStartExecutingDate > 0"}}
    scenario.add("isr_lowered", "wait", **LADDER, profile=held_by_site)
    scenario.add("coadd_as_asked", "wait", **LADDER, profile=held_by_site)
    scenario.submit(learnMemoryFrom=[earlier_run(tmp_path, isr=80)])
    log = scenario.path / f"{scenario.name}.dag.nodes.log"
    until(lambda: log.exists() and len(set(re.findall(r"(?m)^012 \S+", log.read_text()))) == 2)
    until(lambda: [ad["JobStatus"] for ad in scenario.queue() if "DAGNodeName" in ad] == [5, 5])
    assert scenario.states() == {"isr_lowered": "PENDING", "coadd_as_asked": "HELD"}


def learning_process(scenario):
    """Return the process of a run's supervisor, which works in the run's directory."""
    return next(
        iter(processes_in(scenario.path / "jobs" / NODE, lambda each: PROGRAM in each.cmdline())), None
    )


@pytest.mark.slow
def test_a_run_outlives_its_supervisor_and_a_restart_learns_on(pool, scenario):
    measured = [f"isr_{index}" for index in range(8)]
    scenario.add("gate", "wait")
    for name in measured:
        scenario.add(name, after=["gate"], **LADDER)
    scenario.add("middle", "exit:3,wait", after=measured)
    scenario.add("isr_last", after=["middle"], **LADDER)
    scenario.final()
    scenario.submit(**LEARN)
    os.kill(until(lambda: learning_process(scenario)).pid, signal.SIGKILL)
    until(lambda: "The run's supervisor died" in str(report(scenario.id).specific_info))
    scenario.release("gate")
    assert finish(scenario.path) == "FAILED"
    assert not decisions(scenario, "isr")

    until(lambda: not scenario.queue())
    # The installation that prepared the run has since been removed.
    script = scenario.path / "helpers/supervisor.sh"
    assert sys.executable in script.read_text()
    script.write_text(script.read_text().replace(sys.executable, "/gone/bin/python"))
    assert service.restart(str(scenario.path))[0]
    until(lambda: has_learned(scenario, "isr"))
    assert "run's supervisor" not in str(report(scenario.path).specific_info)
    os.kill(learning_process(scenario).pid, signal.SIGKILL)
    until(lambda: "The run's supervisor died" in operate("why", scenario.path))
    operate("pause", scenario.path)
    operate("resume", scenario.path)
    until(lambda: learning_process(scenario))  # Each start of DAGMan makes up for a supervisor that is gone.
    scenario.release("middle")
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.memory("isr_last") == [decisions(scenario, "isr")[-1]["memory"]]


@pytest.mark.parametrize("settings", [{}, {"notifyCommand": "/bin/true"}], ids=["learning", "notices"])
def test_a_run_ends_though_its_supervisor_hangs(pool, scenario, settings):
    scenario.add("gate", "wait")
    scenario.add("isr", after=["gate"], **LADDER)
    scenario.final()
    scenario.submit(**LEARN, **settings)
    process = until(lambda: learning_process(scenario))
    process.suspend()
    operate("tune", scenario.path, "--label", "isr", "--memory", 1500)
    scenario.release("gate")
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.memory("isr") == [1500]
    until(lambda: not scenario.queue() and not learning_process(scenario))


STRICT_SITE = """
SUBMIT_ALLOW_GETENV = false
SYSTEM_MAX_RELEASES = 3
Nodeset = "20260102T030405Z"
STARTD_ATTRS = $(STARTD_ATTRS) Nodeset
START_LOCAL_UNIVERSE = TARGET.bps_campaign =!= "idle"
SUBMIT_REQUIREMENT_NAMES = Local
SUBMIT_REQUIREMENT_Local = JobUniverse != 12 || bps_campaign != "refused"
SUBMIT_REQUIREMENT_Local_REASON = "no local jobs"
"""
NO_GETENV = {
    "wmsConfig": {"DAGMAN_MANAGER_JOB_APPEND_GETENV": "PATH", "DAGMAN_MAX_SUBMIT_ATTEMPTS": 1},
    "profile": {"condor": {"getenv": "PATH"}},
}


@pytest.mark.slow
@pytest.mark.parametrize("own_pool", [STRICT_SITE], indirect=True, ids=["strict"])
def test_at_a_strict_site(own_pool, scenario, tmp_path):
    refused, idle = Scenario(tmp_path, "refused"), Scenario(tmp_path, "idle")
    for other in (refused, idle):
        other.workflow.run_attrs["bps_campaign"] = other.path.name
        other.add("isr", **LADDER)
        other.final()
        other.submit(**LEARN, **NO_GETENV)

    for label, retries in (("few", 1), ("many", 2)):
        for index in range(8):
            scenario.add(f"{label}_{index}", **LADDER | {"number_of_retries": retries})
    scenario.add("gate", "wait")
    scenario.add("few_last", after=["gate"], **LADDER)
    scenario.add("many_last", after=["gate"], **LADDER)
    scenario.final()
    provisioning = {"provisioningMaxWallTime": "1:00:00", "provisioningScript": "#!/bin/sh\nexec sleep 600\n"}
    provisioning["provisioningScriptConfig"] = ""
    scenario.submit(**LEARN, **NO_GETENV, provisionResources=True, provisioning=provisioning)

    until(lambda: decisions(scenario, "few") and decisions(scenario, "many"))
    assert decisions(scenario, "few")[0]["memory"] < 2048
    # With two retries, a trial could use up a release that the job needs.
    assert [(each["memory"], each["reason"]) for each in decisions(scenario, "many")] == [
        (2048, "release_limit")
    ]
    assert "Provisioning job status: RUNNING" in str(report(scenario.id).specific_info)
    assert service.cancel(scenario.id)[0]
    assert finish(scenario.path) == "DELETED"
    until(lambda: not scenario.queue())
    assert "run's supervisor" not in str(report(scenario.id).specific_info)

    assert finish(idle.path) == finish(refused.path) == "SUCCEEDED"
    for text in (str(report(refused.id).specific_info), operate("why", refused.path)):
        assert "The run's supervisor could not be submitted" in " ".join(text.split())


@pytest.mark.slow
@pytest.mark.any_version
def test_beside_tune_retry_and_the_published_plugin(pool, scenario):
    measured = [f"isr_{index}" for index in range(8)]
    for name in measured:
        scenario.add(name, **LADDER)
    scenario.add("gate", "wait")
    scenario.add("flaky", "exit:3,ok")
    scenario.add("isr_last", after=["gate", "flaky", *measured], **LADDER)
    scenario.submit(**LEARN, environmentFile=True)
    until(lambda: has_learned(scenario, "isr"))
    operate("tune", scenario.path, "--label", "isr", "--memory", 1500)
    # This holds and releases DAGMan, which leaves the supervisor as it is.
    until(lambda: scenario.states()["flaky"] == "FAILED")
    operate("retry", scenario.path, "--label", "flaky")
    until(lambda: scenario.states()["flaky"] == "SUCCEEDED")
    assert [ad["JobStatus"] for ad in scenario.queue(NODE)] == [2]
    assert published_jobs(scenario.path) == sorted(scenario.states())
    scenario.release("gate")
    assert finish(scenario.path) == "SUCCEEDED"
    assert scenario.memory("isr_last") == [1500]
    until(lambda: not scenario.queue())
    assert published_jobs(scenario.path) == sorted(scenario.states())


SITE_RULES = {
    "SYSTEM_PERIODIC_REMOVE_NAMES = Big\nSYSTEM_PERIODIC_REMOVE_Big = ResidentSetSize > 1e9": (2048, 2816),
    "JOB_TRANSFORM_NAMES = Freeze\nJOB_TRANSFORM_Freeze = EVALSET RequestMemory RequestMemory": (2048, 2816),
    "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestMemory <= 2048": (2048, 2048),
    "MEMORY = 2304": (128, 2304),
}


@pytest.mark.parametrize(
    ("own_pool", "expected"),
    SITE_RULES.items(),
    indirect=["own_pool"],
    ids=["removes", "freezes", "refuses", "small"],
)
def test_earlier_runs_give_no_request_that_the_site_would_punish(own_pool, scenario, tmp_path, expected):
    scenario.add("isr", **LADDER)
    scenario.add("coadd", **LADDER)
    earlier = earlier_run(tmp_path, isr=80, coadd=2600)
    assert scenario.run(learnMemoryFrom=earlier, perJobSubmitFiles=True) == "SUCCEEDED"
    assert (*scenario.memory("isr"), *scenario.memory("coadd")) == expected


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(lsst.ctrl.bps, "GenericWorkflowLazyGroup"), reason="bps is too old")
def test_a_batch_submission_learns(pool, scenario):
    scenario.workflow._name = f"{scenario.name}_ctrl"
    job = scenario.make("maker", "wait")
    fields = {"executable": job.executable, "arguments": job.arguments}
    scenario.workflow.add_job(lsst.ctrl.bps.GenericWorkflowLazyGroup("maker", "maker", **fields))
    settings = {"pipetask": {"isr": {"learnMemory": True}}, "learnMemoryInterval": 1}
    scenario.submit(**settings)
    until(lambda: learning_process(scenario))

    # This is what the job "maker" does in a real batch submission.
    payload = Scenario(scenario.directory)
    payload.workflow._name = scenario.name
    for index in range(8):
        payload.add(f"isr_{index}", **LADDER)
    payload.add("isr_queued", **LADDER, profile={"condor": {"requirements": "RequestMemory < 2048"}})
    payload.prepare(**settings)
    scenario.release("maker")
    assert finish(scenario.path) == "SUCCEEDED"
    assert payload.memory("isr_queued")[0] < 2048
    assert len(list(scenario.path.glob(f"jobs/{NODE}/*.out"))) == 1
