"""Runs that get over outages, hangs and a sick machine."""

import json

import pytest
from support import Scenario, command, finish, operate, report, service, until

from lsst.ctrl.bps import WmsStates
from lsst.ctrl.bps.htcondor.rundir.journal.shut_outs import read_shut_outs

pytestmark = pytest.mark.slow

AS_IN_BPS = {"number_of_retries": 5, "retry_unless_exit": [1, 2], "memory_multiplier": 2.0}

SICK_MACHINE = """
DAEMON_LIST = $(DAEMON_LIST), STARTD2
STARTD2 = $(STARTD)
STARTD2_ARGS = -local-name startd2
STARTD2_ENVIRONMENT = "_CONDOR_NETWORK_HOSTNAME=sick _CONDOR_STARTER_JOB_ENVIRONMENT=SICK=1"
STARTD2.STARTD_LOG = $(LOG)/StartLog2
STARTD2.STARTD_ADDRESS_FILE = $(LOG)/.startd2_address
STARTD2.EXECUTE = $(RUN)
"""


def causes(scenario):
    return json.loads(operate("why", scenario.path, "--json"))["causes"]


def test_an_outage_is_waited_out_and_keeps_no_other_job_back(pool, scenario):
    for n in range(4):
        scenario.add(f"a_{n}", "outage", priority=1, **AS_IN_BPS)
    scenario.add("healthy")
    scenario.final()
    limits = {"DAGMAN_MAX_JOBS_IDLE": 3, "DAGMAN_QUEUE_UPDATE_INTERVAL": 2}
    scenario.submit(autoRecover=True, retryWait=600, wmsConfig=limits)
    waiting = {f"a_{n}": "PENDING" for n in range(4)} | {"healthy": "SUCCEEDED", "finalJob": "UNREADY"}
    until(lambda: scenario.states() == waiting and [each["kind"] for each in causes(scenario)] == ["waiting"])
    assert service.get_status(str(scenario.path))[0] is WmsStates.RUNNING
    [cause] = causes(scenario)
    assert cause["summary"] == "Waiting for a fault to pass: OSError: [Errno 116] Stale file handle"
    assert cause["count"] == 4
    assert "They wait until between" in cause["advice"]

    operate("skip", scenario.path, "--job", "a_3")
    for n in range(3):
        scenario.release(f"a_{n}")
    command("sh", "-c", cause["advice"].rpartition("run: ")[2])
    assert finish(scenario.path) == "FAILED"
    assert scenario.states() == dict.fromkeys(waiting, "SUCCEEDED") | {"a_3": "FAILED"}
    assert [scenario.memory(f"a_{n}") for n in range(4)] == [[128, 128]] * 3 + [[128]]


def test_a_paused_job_waits_on_and_keeps_its_memory(pool, scenario):
    scenario.add("a", "outage,say:busy,say:busy,kill,ok", **AS_IN_BPS | {"number_of_retries": 1})
    scenario.submit(autoRecover=True, retryWait=15, retryPatience=600, retryRules=[{"match": "busy$"}])
    until(lambda: scenario.starts("a"))
    operate("pause", scenario.path)
    [job] = until(lambda: [ad for ad in scenario.queue("a") if ad["JobStatus"] == 5])
    command("condor_qedit", job["ClusterId"], "bps_wait_seconds", "0")
    assert ([each["kind"] for each in causes(scenario)], scenario.states()) == (["paused"], {"a": "HELD"})
    starts = len(scenario.starts("a"))
    until(lambda: scenario.queue("a")[0]["ServerTime"] > job["ServerTime"] + 3)
    assert len(scenario.starts("a")) == starts
    operate("resume", scenario.path)
    assert (finish(scenario.path), scenario.memory("a")) == ("SUCCEEDED", [128, 128, 128, 128, 256])


def test_a_cancel_ends_the_pause_of_a_final_job_that_waits(pool, scenario):
    scenario.add("a")
    scenario.final("outage", **AS_IN_BPS)
    scenario.submit(autoRecover=True, retryWait=600)
    [job] = until(lambda: [ad for ad in scenario.queue("finalJob") if ad["JobStatus"] == 5])
    operate("pause", scenario.path)
    scenario.release("finalJob")
    command("condor_qedit", job["ClusterId"], "bps_wait_seconds", "0")
    assert "Only the final job" in service.cancel(scenario.id)[1]
    assert (finish(scenario.path), len(scenario.starts("finalJob"))) == ("SUCCEEDED", 2)


def test_each_failure_keeps_its_true_cause_and_its_retries(pool, scenario):
    scenario.add("bug", "exit:1", **AS_IN_BPS)
    scenario.add("flaky", "exit:3", **AS_IN_BPS | {"number_of_retries": 1})
    scenario.add("never", "say:bad seed", number_of_retries=5)
    scenario.add("patient", "outage", **AS_IN_BPS)
    scenario.add("hung", "hang", **AS_IN_BPS | {"number_of_retries": 1})
    rules = [{"match": "bad seed", "retries": 0}]
    assert (
        scenario.run(autoRecover=True, retryWait=1, retryPatience=2, stallTimeout=5, retryRules=rules)
        == "FAILED"
    )
    names = ("bug", "flaky", "never", "hung")
    assert [scenario.memory(name) for name in names] == [[128], [128, 128], [128], [128, 128]]
    assert len(scenario.starts("patient")) in (2, 3)
    summaries = {next(iter(each["labels"])): each["summary"] for each in causes(scenario)}
    assert summaries.pop("bug").startswith("Exited with code 1: RuntimeError: planned")
    assert summaries.pop("flaky").startswith("Exited with code 3: RuntimeError: planned")
    assert summaries == {
        "never": "Exited with code 1: Error: bad seed",
        "patient": "Exited with code 1: OSError: [Errno 116] Stale file handle",
        "hung": "Hung, and has no retry left",
    }
    codes = report(scenario.path).exit_code_summary
    assert [codes[name] for name in ("bug", "flaky", "patient")] == [[1], [3], [1]]
    assert "in wait_for_lock" in operate("show", scenario.path, "hung")


@pytest.mark.parametrize("own_pool", [SICK_MACHINE], indirect=True, ids=["sick"])
def test_a_sick_machine_is_shut_out_and_a_bug_shuts_out_nothing(own_pool, tmp_path):
    until(lambda: len(set(command("condor_status", "-af", "Machine").stdout.split())) == 2)
    scenario = Scenario(tmp_path)
    prefers_sick = {
        "profile": {"condor": {"requirements": 'TARGET.Machine == "sick" || NumShadowStarts > 0'}}
    }
    for n in range(6):
        scenario.add(f"a_{n}", "sick", **prefers_sick, **AS_IN_BPS)
    # The sick machine cannot start this job, as its input is not there.
    (tmp_path / "localhost").touch()
    inputs = {"transfer_input_files": f"file://{tmp_path}/$$(Machine)"}
    scenario.add("input", profile={"condor": prefers_sick["profile"]["condor"] | inputs})
    scenario.add("bug", "exit:1", **AS_IN_BPS)
    scenario.add("gate", "wait", after=["a_0"], profile={"condor": {"requirements": 'Machine != "sick"'}})
    scenario.add("later", after=["gate"], profile={"condor": {"requirements": 'Machine == "sick"'}})
    scenario.submit(autoRecover=True)
    [shut_out] = until(lambda: read_shut_outs(scenario.path))
    until((scenario.path / "helpers/shut_out_machines").read_text)
    scenario.release("gate")
    until(lambda: any("would take them are shut out" in each["summary"] for each in causes(scenario)))

    expected = {f"a_{n}": "SUCCEEDED" for n in range(6)} | {
        "input": "SUCCEEDED",
        "bug": "FAILED",
        "gate": "SUCCEEDED",
        "later": "PENDING",
    }
    until(lambda: scenario.states() == expected)
    assert (shut_out.machine, shut_out.failures) == ("sick", shut_out.jobs)
    assert "Machine sick is shut out until" in operate("why", scenario.path)
    for name in ("a_0", "a_5"):
        assert ["SICK" in each["env"] for each in scenario.starts(name)] == [True, False]
    assert len(scenario.starts("bug")) <= 2
    assert not scenario.starts("later")
