"""The query that jobs prints makes a rescue run of a real pipeline."""

import json

import pytest
from obstructed_task import obstruct
from support import command, finish, operate, report

from lsst.ctrl.bps.htcondor.sandbox import pipeline
from lsst.daf.butler import Butler

CLUSTERS = {
    "clusterAlgorithm": "lsst.ctrl.bps.quantum_clustering_funcs.dimension_clustering",
    "cluster": {"step1": {"pipetasks": "measure", "dimensions": "instrument"}},
}


@pytest.mark.slow
def test_a_rescue_run_does_just_the_failed_quantum(pool, tmp_path, monkeypatch):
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
    assert query.stderr == ""
    assert "detector > 0" in query.stdout

    cause.unlink()
    rescue, state = run("rescue", {"dataQuery": query.stdout.strip(), "output": "rescue"})
    assert state == "SUCCEEDED"
    assert report(rescue).run_summary == "pipetaskInit:1;measure:1;combine:1;finalJob:1"
    with Butler.from_config(repo) as butler:
        made = butler.query_datasets("flux", collections="rescue")
        assert [each.dataId["detector"] for each in made] == [pipeline.ODD_DETECTOR]
