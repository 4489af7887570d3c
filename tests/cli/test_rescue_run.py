"""The query that jobs prints makes a rescue run of a real pipeline."""

import json

import pytest
from obstructed_task import obstruct
from support import command, finish, operate, report

from lsst.ctrl.bps.htcondor.sandbox import pipeline
from lsst.daf.butler import Butler

pytestmark = pytest.mark.any_version

CLUSTERS = {
    "clusterAlgorithm": "lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
    "cluster": {"step1": {"pipetasks": "measure", "dimensions": "instrument"}},
}


@pytest.mark.slow
def test_a_rescue_run_gathers_all_that_the_first_run_selected(pool, tmp_path, monkeypatch):
    cause = tmp_path / "cause"
    cause.touch()
    repo = pipeline.create_repo(tmp_path)

    def run(name, payload, **settings):
        submit_yaml = pipeline.write_submit_yaml(tmp_path / name, repo, payload=payload, **settings)
        obstruct(submit_yaml, monkeypatch, fail_while=cause)
        command("bps", "submit", submit_yaml, cwd=tmp_path)
        [path] = (tmp_path / name / "submit").iterdir()
        return path, finish(path)

    first, state = run("first", {"dataQuery": "instrument = 'INSTRU' AND\n detector > 0"}, **CLUSTERS)
    assert state == "FAILED"
    assert "runs inside the cluster 'step1'" in operate("jobs", first, "--label", "measure", code=1)
    where = ["--where", f"detector={pipeline.ODD_DETECTOR}", "--state", "failed", "--format", "json"]
    [job] = json.loads(operate("jobs", first, *where))["jobs"]
    assert (job["label"], job["exception"]) == ("step1", f"RuntimeError: Failing because {cause} exists.")
    query = command("bps-htcondor", "jobs", first, "--format", "query")
    assert "need all of the data" in query.stderr
    assert query.stdout.split() == ["instrument", "=", "'INSTRU'", "AND", "detector", ">", "0"]

    cause.unlink()
    rescue, state = run("rescue", {"dataQuery": query.stdout.strip(), "output": "rescue"})
    assert state == "SUCCEEDED"
    detectors = list(range(1, pipeline.DETECTORS))
    assert report(rescue).run_summary == report(first).run_summary.replace(
        "step1:1", f"measure:{len(detectors)}"
    )
    with Butler.from_config(repo) as butler:
        made = butler.query_datasets("flux", collections="rescue")
        assert sorted(each.dataId["detector"] for each in made) == detectors
