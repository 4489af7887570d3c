"""A real campaign of two steps, with failures and a cancel, ends whole with quanta and rescue alone."""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml
from enacted_run import STEP_1, STEP_2, EnactedRun, build_graph, datasets, make_campaign_repo
from support import ads, command, finish, operate, service, until

from lsst.ctrl.bps.htcondor.sandbox.pipeline import find_script, write_submit_yaml

OUTPUTS = dict(
    zip((*STEP_1, *STEP_2), ("corrected", "calibrated", "summary", "refined", "catalog"), strict=True)
)


def submit(directory, repo, tasks, clusters, configs):
    submit_yaml = write_submit_yaml(
        directory,
        Path(repo),
        numberOfRetries=0,
        clusterAlgorithm="lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
        cluster={label: {"pipetasks": each, "dimensions": by} for label, (each, by) in clusters.items()},
        payload={"inCollection": "raw", "output": "result", "dataQuery": "instrument='Cam'"},
        submitPath="../submit/{timestamp}",
        environment={"FOR_JOBS": "${TOKEN}"},
    )
    steps = {
        each: {"class": f"campaign_tasks.{each.title()}", "config": configs.get(each, {})} for each in tasks
    }
    (directory / "pipeline.yaml").write_text(yaml.safe_dump({"description": "sample", "tasks": steps}))
    secret = os.environ | {"TOKEN": "s3cr3t-of-the-shell", "PWD": str(directory)}
    return submit_dir(command("bps", "submit", submit_yaml, cwd=directory, env=secret).stdout, directory)


def submit_dir(printed, directory=Path()):
    assert re.fullmatch(r"Submit dir: \S+\nRun Id: \d+\.0\nRun Name: \S+\n", printed)
    return (directory / printed.split()[2]).resolve()


def ended(run):
    state = finish(run)
    until(lambda: not ads(f'Iwd == "{run}"'))
    return state


@pytest.mark.slow
def test_a_campaign_reaches_a_complete_butler(pool, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    repo, runs = make_campaign_repo(tmp_path / "repo"), tmp_path / "submit"

    def tasks(code):
        """Return what quanta says, which must be what the Butler itself has."""
        found = json.loads(operate("quanta", runs, "--json", code=code))["tasks"]
        own = Counter(name.partition("_")[0] for name in datasets(repo, "result", *OUTPUTS.values()))
        assert {task: each["in_butler"] for task, each in found.items()} == {
            task: own[OUTPUTS[task]] for task in found
        }
        return {
            task: [each[key] for key in ("succeeded", "failed", "blocked", "not_run")]
            for task, each in found.items()
        }

    clusters = {"step1": ("isr,calibrate", "detector"), "visits": ("summarize", "instrument")}
    first = submit(tmp_path / "step1", repo, STEP_1, clusters, {"calibrate": {"failing": [1011, 1021]}})
    assert ended(first) == "FAILED"
    assert tasks(code=1) == {"isr": [4, 0, 0, 0], "calibrate": [2, 2, 0, 0], "summarize": [0, 0, 2, 0]}
    assert "runs inside the cluster 'step1'" in operate("jobs", first, "--label", "isr", code=1)
    assert operate("jobs", first, "--format", "query").splitlines()[-1] == "instrument='Cam'"

    (tmp_path / "step1/pipeline.yaml").unlink()
    words = ["rescue", first, "--config", "calibrate:failing=[]", "--set", "requestMemory=700"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([find_script("bps-htcondor"), *words], cwd="/", **pipes) as killed:
        second = Path(killed.stdout.readline().split()[-1])
        killed.kill()  # bps goes on, and keeps the lock.
    assert "Another command is submitting" in operate(*words, code=1)
    until(lambda: second.exists() and list(second.glob("*.info.json")))
    assert ended(second) == "SUCCEEDED"
    assert tasks(code=0) == {"isr": [4, 0, 0, 0], "calibrate": [4, 0, 0, 0], "summarize": [2, 0, 0, 0]}
    jobs = json.loads(operate("jobs", second, "--format", "json"))["jobs"]
    assert [each["memory_mib"] for each in jobs if each["label"] in clusters] == [700, 700]
    assert f"rescued by {second}" in service.restart(str(first))[2]
    assert f"rescued by {second}" in operate(*words, code=1)

    waits = {"refine": {"waiting": [1011], "wait_file": str(tmp_path / "waiting")}}
    third = submit(tmp_path / "step2", repo, STEP_2, {"step2": ("refine,tabulate", "instrument")}, waits)
    until((tmp_path / "waiting").exists)
    live = json.loads(operate("quanta", third, "--json", code=1))["tasks"]["refine"]
    assert (live["succeeded"] + live["not_run"], live["in_butler"], live["failed"]) == (4, 0, 0)
    assert "has not ended" in operate("rescue", third, code=1)
    assert service.cancel(str(third))[0]
    assert ended(third) == "DELETED"
    assert tasks(code=1)["refine"] == [live["succeeded"], 0, 0, live["not_run"]]

    fourth = submit_dir(operate("rescue", third, "--config", "refine:waiting=[]"))
    assert ended(fourth) == "SUCCEEDED"
    assert tasks(code=0)["tabulate"] == [1, 0, 0, 0]
    assert json.loads(operate("quanta", fourth, "--json"))["tasks"]["refine"]["total"] == live["not_run"]
    with_secret = [each for each in fourth.rglob("*") if each.is_file() and b"s3cr3t-of" in each.read_bytes()]
    assert {each.stat().st_mode & 0o077 for each in with_secret} == {0}

    for step in (STEP_1, STEP_2):
        graph = build_graph(repo, "reference", step)
        EnactedRun(repo, graph, tmp_path / "reference" / step[0]).run_jobs().run_final_job()
    assert datasets(repo, "result", *OUTPUTS.values()) == datasets(repo, "reference", *OUTPUTS.values())
