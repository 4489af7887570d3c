"""The operator commands on live runs."""

import json
import math
import re
import subprocess

import pytest
import yaml
from support import Scenario, command, finish, operate, service, until

from lsst.ctrl.bps.htcondor.sandbox import pipeline

pytestmark = pytest.mark.any_version


def why(run):
    return json.loads(operate("why", run, "--json"))


@pytest.mark.slow
def test_diagnose_tune_restart_and_watch(pool, scenario):
    ladder = {"memory_multiplier": 2, "number_of_retries": 5, "request_memory_max": 256}
    for index in range(2):
        scenario.add(f"warp_{index}", "need:1000", tags={"visit": index, "band": "r"}, **ladder)
    scenario.add("coadd", after=["warp_0", "warp_1"])
    assert scenario.run() == "FAILED"
    (cause,) = why(scenario.id)["causes"]
    assert [cause[key] for key in ("kind", "labels", "pruned", "memory_tried")] == [
        "memory",
        {"warp": 2},
        1,
        {"warp": [128, 256]},
    ]
    assert (cause["examples"][0]["data_id"], cause["last_lines"]) == ("visit=0, band=r", ["start 1"])
    assert "--label warp --memory 512" in cause["advice"]
    assert "requestMemoryMax" in cause["advice"]

    before = (scenario.path / "submit/warp.sub").read_text()
    assert "It has: warp, coadd" in operate("tune", scenario.id, "--label", "wrap", "--memory", 1024, code=1)
    assert "2 jobs of warp would" in operate(
        "tune", scenario.id, "--label", "warp", "--memory", 1024, "--dry-run"
    )
    assert (scenario.path / "submit/warp.sub").read_text() == before
    operate("tune", scenario.id, "--label", "warp", "--memory", 1024)

    words = [
        pipeline.find_script("bps-htcondor"),
        "watch",
        scenario.id,
        "--interval",
        "0.5",
        "--linger",
        "200",
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as watcher:
        assert "is FAILED" in watcher.stdout.readline()
        assert scenario.restart() == "SUCCEEDED"
        lines = watcher.stdout.read()
    assert watcher.returncode == 0
    assert "warp: 0/2 done, 2 failed" in lines
    assert "coadd: 1/1 done" in lines
    assert scenario.memory("warp_1") == [128, 256, 1024]
    rows = [line.split()[:3] for line in operate("stats", scenario.id).splitlines()[2:4]]
    assert rows == [["warp", "2", "6"], ["coadd", "1", "1"]]


@pytest.mark.parametrize("own_pool", ["PERIODIC_EXPR_INTERVAL = 0\n"], indirect=True)
def test_tune_a_live_run(own_pool, scenario, monkeypatch):
    """With no periodic policy, a memory hold stays until it is released."""
    ladder = {"memory_multiplier": 2, "number_of_retries": 5, "label": "job"}
    scenario.add("held", "need:600", **ladder)
    scenario.add("idle", request_memory=99999, **ladder)
    scenario.add("later", after=["idle"], request_memory=200, **ladder)
    scenario.add("other", after=["idle"])
    scenario.submit()
    until(lambda: scenario.queue("idle") and [ad for ad in scenario.queue("held") if ad["JobStatus"] == 5])
    arguments = ("tune", scenario.path, "--label", "job", "--memory", 700)
    before = (scenario.path / "submit/job.sub").read_text()
    with monkeypatch.context() as patch:
        patch.setenv("CONDOR_CONFIG", "ONLY_ENV")
        patch.setenv("BPS_HTCONDOR_DEADLINE", "1")
        assert "allow more seconds with BPS_HTCONDOR_DEADLINE" in operate(*arguments, code=1)
    assert (scenario.path / "submit/job.sub").read_text() == before
    assert "queued jobs: 2; memory holds to release: 1" in operate(*arguments)
    assert finish(scenario.path) == "SUCCEEDED"
    assert [scenario.memory(name) for name in ("held", "idle", "later", "other")] == [
        [128, 700],
        [700],
        [700],
        [128],
    ]


@pytest.mark.parametrize("own_pool", ["NUM_CPUS = 2\n"], indirect=True)
def test_why_jobs_are_idle(own_pool, scenario):
    scenario.add("hog", "wait", request_cpus=2)
    scenario.submit()
    until(lambda: scenario.starts("hog"))
    other = Scenario(scenario.directory, "other")
    other.add("busy_1")
    other.add("busy_2", memory_multiplier=2)
    other.add("wide", request_cpus=3)
    other.add("tall", request_memory=40000)
    other.add("picky", profile={"condor": {"requirements": 'Machine == "elsewhere"'}})
    other.add("glidein")
    other.submit(pipetask={"glidein": {"nodeset": "none"}})
    until(lambda: set(other.states().values()) == {"PENDING"})
    # The collector hears a moment later that the slot is taken.
    until(lambda: "idle" not in [cause["kind"] for cause in why(other.id)["causes"]])
    causes = why(other.id)["causes"]
    assert causes[0]["labels"] == {"busy": 2}
    assert {next(iter(cause["labels"])): cause["summary"] for cause in causes} == {
        "busy": "The pool is only busy: it has slots that are large enough",
        "wide": "No slot can meet requestCpus: the largest has 2 CPUs",
        "tall": "No slot can meet requestMemory: the largest has 32768 MiB",
        "picky": 'No slot meets their requirement: Machine == "elsewhere"',
        "glidein": "The pool has no slots in the nodeset none",
    }
    command("condor_off", "-fast", "-startd")
    until(lambda: "The pool has no slots" in [cause["summary"] for cause in why(other.path)["causes"]])


def test_why_names_dagman_and_provisioning(pool, scenario):
    scenario.add("job", profile={"condor": {"universe": "nonsense"}})
    scenario.add("idle", request_cpus=999)  # Keeps the run alive.
    scenario.submit(
        provisionResources=True,
        provisioning={"provisioningScript": "#!/bin/sh\nexit 3\n", "provisioningScriptConfig": ""},
    )
    until(lambda: "The provisioning job is not working: FAILED" in operate("why", scenario.id))
    until(lambda: re.search("DAGMan .* submit .*: .*'nonsense' universe", operate("why", scenario.id)))
    assert service.cancel(scenario.id)[0]


def test_pause_and_resume(pool, scenario):
    scenario.add("first", "wait", tags={"visit": 1})
    scenario.add("second", after=["first"], tags={"visit": 1})
    scenario.add("idle", request_cpus=999)
    scenario.add("mine", request_cpus=999)
    scenario.final()
    scenario.workflow.add_special_job_ordering({"order": {"labels": "first,second", "dimensions": "visit"}})
    scenario.submit()
    until(lambda: scenario.starts("first"))
    command("condor_hold", "-constraint", scenario.constraint("mine"))
    assert "with 1 job still running" in operate("pause", scenario.id)
    command(
        "condor_qedit", "-constraint", f"{scenario.constraint()} && RequestCpus == 999", "RequestCpus", "1"
    )
    scenario.release("first")
    until(lambda: scenario.history("first"))
    assert why(scenario.id)["notes"] == [
        f"The run is paused. To go on, run: bps-htcondor resume {scenario.path}"
    ]
    assert scenario.states() == {
        "first": "SUCCEEDED",
        "second": "READY",
        "idle": "HELD",
        "mine": "HELD",
        "finalJob": "UNREADY",
    }
    assert "Resumed" in operate("resume", scenario.path)
    until(lambda: scenario.states()["second"] == scenario.states()["idle"] == "SUCCEEDED")
    assert scenario.states()["mine"] == "HELD"
    command("condor_release", "-constraint", scenario.constraint("mine"))
    assert finish(scenario.path) == "SUCCEEDED"
    assert len(scenario.starts("first")) == 1
    assert "not under way" in operate("pause", scenario.id, code=1)


@pytest.mark.slow
def test_advice_ends_memory_retries(pool, tmp_path):
    repo = pipeline.create_repo(tmp_path)

    def run(name, **settings):
        settings |= {"submitPath": str(tmp_path / name), "finalJob": {"whenRun": "NEVER"}}
        settings["payload"] = {"dataQuery": f"instrument = 'INSTRU' AND detector = {pipeline.ODD_DETECTOR}"}
        command(
            "bps",
            "submit",
            pipeline.write_submit_yaml(tmp_path, repo, overuse_memory=True, **settings),
            cwd=tmp_path,
        )
        assert finish(tmp_path / name) == "SUCCEEDED"
        return json.loads(operate("stats", tmp_path / name, "--json"))["labels"]["measure"]

    exact = {"condor": {"requirements": "PartitionableSlot ?: Memory <= RequestMemory"}}
    first = run("first", profile=exact)
    assert (first["attempts"], first["out_of_memory_jobs"]) == (2, 1)
    (tmp_path / "memory.yaml").write_text(operate("stats", tmp_path / "first", "--advise"))
    second = run("second", profile=exact, includeConfigs=[str(tmp_path / "memory.yaml")])
    assert (second["attempts"], second["out_of_memory_jobs"]) == (1, 0)
    advised = yaml.safe_load((tmp_path / "memory.yaml").read_text())["pipetask"]["measure"]["requestMemory"]
    assert second["request_memory_mib"] == {"count": 1, "median": advised, "p95": advised, "max": advised}
    peak = first["peak_memory_mib"]["max"]
    assert pipeline.REQUEST_MEMORY < peak < 2 * pipeline.REQUEST_MEMORY
    assert advised == 64 * math.ceil(1.2 * peak / 64)


def test_a_crash_is_no_evidence_about_memory_and_tuning_brings_a_job_down(pool, scenario):
    ladder = {"memory_multiplier": 2, "number_of_retries": 1}
    for index in range(3):
        scenario.add(f"crash_{index}", "kill:11,kill:11,ok", **ladder)
    scenario.add("stuck", "kill,ok", **ladder | {"memory_multiplier": 1000})
    scenario.submit()
    until(lambda: [ad["RequestMemory"] for ad in scenario.queue("stuck") if ad["JobStatus"] == 1] == [128000])
    operate("tune", scenario.id, "--label", "stuck", "--memory", 300)
    assert finish(scenario.path) == "FAILED"
    assert scenario.memory("stuck") == [128, 300]
    assert [cause["summary"] for cause in why(scenario.id)["causes"]] == ["Killed by signal 11 (SIGSEGV)"]
    assert "No advice for crash" in operate("stats", scenario.id, "--advise")
    operate("tune", scenario.id, "--label", "crash", "--memory", 130)
    assert scenario.restart() == "SUCCEEDED"
    assert scenario.memory("crash_0") == [128, 256, 130]
