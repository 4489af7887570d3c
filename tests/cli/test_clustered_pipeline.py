"""A real pipeline, clustered as Rubin's are, goes from three causes to success with bps-htcondor alone."""

import json
import os
from pathlib import Path

import pytest
from clustered_tasks import FAULTS
from sample_repo import submit_clustered
from support import finish, operate, states, until

from lsst.daf.butler import Butler

pytestmark = pytest.mark.any_version


def causes(run):
    """Return the number of each cause that is an exception, and how many jobs it has."""
    found = json.loads(operate("why", run, "--json"))["causes"]
    return {cause["exception"]: (cause["number"], cause["count"]) for cause in found if cause["exception"]}


def listed(run, *selection):
    return json.loads(operate("jobs", run, *selection, "--format", "json"))["jobs"]


@pytest.mark.slow
def test_from_three_causes_to_success(pool, tmp_path, monkeypatch):
    for fault in FAULTS:
        (tmp_path / fault).touch()
    monkeypatch.setenv("FAULTS", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=os.pathsep)
    run = submit_clustered(tmp_path)
    jobs = [f"step1_{detector}" for detector in range(4)]
    try:
        until(lambda: [states(run)[name] for name in jobs] == ["FAILED"] * 3 + ["RUNNING"])
        at_first = causes(run)
        assert {name: count for name, (_, count) in at_first.items()} == {
            "NoStarsError": 2,
            "MatcherFailure": 1,
            "OSError": 1,
        }
        assert [job["name"] for job in listed(run, "--where", "exposure=102 AND detector=2")] == ["step1_2"]

        (tmp_path / "stale").unlink()
        operate("retry", run, "--cause", at_first.pop("OSError")[0])
        until(lambda: states(run)["step1_2"] == "SUCCEEDED")
        assert [states(run)[name] for name in jobs] == ["FAILED", "FAILED", "SUCCEEDED", "RUNNING"]
        assert causes(run) == at_first
    finally:
        (tmp_path / "slow").unlink()
    assert finish(run) == "FAILED"

    (tmp_path / "stars").unlink()
    (tmp_path / "matcher").unlink()
    operate("retry", run, "--cause", at_first["NoStarsError"][0])
    assert finish(run) == "SUCCEEDED"
    assert {job["name"]: job["tries"] for job in listed(run, "--label", "step1")} == dict(
        zip(jobs, [2, 2, 2, 1], strict=True)
    )
    with Butler.from_config(tmp_path / "repo") as butler:
        assert len(butler.query_datasets("calibrated", collections="result")) == 12
