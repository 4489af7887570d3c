"""Real pipelines, through the real bps commands."""

import json
import os
import re
import sys

import pytest
from obstructed_task import obstruct
from support import ads, command, finish, in_one_job, report, service, until

import lsst.ctrl.bps
from lsst.ctrl.bps.htcondor import condor_history
from lsst.ctrl.bps.htcondor.sandbox import pipeline

pytestmark = pytest.mark.slow


needs_batch_submission = pytest.mark.skipif(
    not hasattr(lsst.ctrl.bps, "GenericWorkflowLazyGroup"), reason="this bps has no batch submission"
)


def under(run):
    """Return the constraint for a run's jobs. Two runs that begin in one second have the same name."""
    return f'substr(Iwd, 0, {len(str(run))}) == "{run}"'


def submit(directory, monkeypatch, fail_while="", wait_while="", **settings):
    repo = pipeline.create_repo(directory)
    submit_yaml = pipeline.write_submit_yaml(directory, repo, **settings)
    obstruct(submit_yaml, monkeypatch, fail_while, wait_while)
    output = command("bps", "submit", submit_yaml, cwd=directory).stdout
    (run,) = (directory / "submit").iterdir()
    return repo, run, re.search(r"Run Id: (\S+)", output)[1]


def test_fail_move_cancel_restart_succeed(pool, tmp_path, monkeypatch):
    cause, block = tmp_path / "cause", tmp_path / "block"
    cause.touch()
    repo, run, run_id = submit(tmp_path / "first place", monkeypatch, cause, block, **in_one_job("measure"))
    finish(run)
    assert command("bps", "status", "--id", run_id, check=False).returncode == 19
    table = command("bps", "report", "--id", run_id, "--return-exit-codes").stdout
    assert re.search(r"step1 +1 +1 +0 +None", table), table
    assert "WARNING" not in table
    (init,) = (job for job in report(run).jobs if job.label == "pipetaskInit")

    cause.unlink()
    block.touch()
    moved = run.rename(tmp_path / "moved")
    run_id = re.search(r"Run Id: (\S+)", command("bps", "restart", "--id", moved).stdout)[1]
    mine = under(moved)
    until(lambda: ads(f'{mine} && JobStatus == 2 && bps_job_quanta == "measure:4"'))
    assert "Successfully canceled" in command("bps", "cancel", "--id", run_id).stdout
    until(lambda: not ads(mine))
    assert finish(moved) == "DELETED"
    states = {job.label: job.state.name for job in report(run_id).jobs if job.label != "finalJob"}
    assert states == {"pipetaskInit": "SUCCEEDED", "step1": "DELETED", "combine": "PRUNED"}

    block.unlink()
    assert service.restart(run_id)[0]
    assert finish(moved) == "SUCCEEDED"
    assert command("bps", "status", "--id", moved).returncode == 0
    assert init in report(moved).jobs
    assert pipeline.read_result(repo) == pipeline.EXPECTED_RESULT


def test_submitcmd(pool, tmp_path):
    (tmp_path / "in.txt").write_text("data")
    (tmp_path / "job.sh").write_text('#!/bin/sh\necho "$(cat "$1") $3 $GREETING" > "$2"\n')
    (tmp_path / "job.sh").chmod(0o755)
    job = {"executable": "job.sh", "arguments": "{source} {result} 'a b'", "requestMemory": "100"}
    job |= {"inputs": {"source": "in.txt"}, "outputs": {"result": "out/result.txt"}}
    settings = {
        "customJob": job,
        "payloadName": "custom",
        "submitPath": "run",
        "environment": {"GREETING": "hi"},
    }
    (tmp_path / "custom.yaml").write_text(json.dumps(settings))
    command("bps", "submitcmd", "custom.yaml", cwd=tmp_path)
    assert finish(tmp_path / "run") == "SUCCEEDED"
    assert (tmp_path / "run/out/result.txt").read_text() == "data a b hi\n"

    (tmp_path / "bad.yaml").write_text(json.dumps(settings | {"submitPath": "bad", "numberOfRetries": -1}))
    refusal = command("bps", "submitcmd", "bad.yaml", cwd=tmp_path, check=False)
    assert refusal.returncode == 1
    assert "Error: Job 'job.sh' (label 'customJob'): numberOfRetries must be" in refusal.stderr
    assert "Traceback" not in refusal.stderr


@needs_batch_submission
def test_batch_submission(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    monkeypatch.setenv("MARK", "in no ad")
    cause = tmp_path / "cause"
    cause.touch()
    small = {
        "buildQuantumGraph": {"requestMemory": 1024},
        "preparePayloadWorkflow": {"requestMemory": 1024},
    }
    settings = small | in_one_job("measure")
    repo, run, run_id = submit(tmp_path, monkeypatch, fail_while=cause, bpsBatchSubmission=True, **settings)
    assert finish(run) == "FAILED"
    summary = "buildQuantumGraph:1;preparePayloadWorkflow:1;pipetaskInit:1;step1:1;combine:1;finalJob:1"
    first = report(run_id)
    assert first.run_summary == summary
    assert (first.total_number_jobs, first.exit_code_summary["step1"]) == (6, [1])
    assert until(lambda: ads(f"ClusterId == {run_id[:-2]}", condor_history))[0]["bps_job_summary"] == summary
    cause.unlink()
    assert service.restart(run_id)[0]
    assert finish(run) == "SUCCEEDED"
    assert {job.state.name for job in report(run_id).jobs} == {"SUCCEEDED"}
    assert len(list(run.glob("jobs/**/*.out"))) == 6 + 2
    # Those eight tries, and two DAGMans for each attempt, had the shell's variables from a private file.
    until(lambda: len(ads(under(run), condor_history)) == 8 + 4)
    assert not any("MARK=" in ad["Environment"] for ad in ads(under(run), condor_history))
    assert pipeline.read_result(repo) == pipeline.EXPECTED_RESULT


@needs_batch_submission
def test_a_payload_that_was_never_written_fails_the_run(pool, scenario):
    scenario.workflow._name = "run_ctrl"
    job = scenario.make("maker")
    fields = {"executable": job.executable, "arguments": job.arguments}
    scenario.workflow.add_job(lsst.ctrl.bps.GenericWorkflowLazyGroup("maker", "maker", **fields))
    assert scenario.run() == "FAILED"
    assert scenario.states() == {"maker": "SUCCEEDED"}
