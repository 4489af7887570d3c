"""Real pipelines whose Butler repository is away: they ride that out or fail, and lose nothing."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest
from sample_repo import submit_clustered
from support import command, finish, in_one_job, operate, service, states, until

from lsst.ctrl.bps.htcondor.rundir.reader import RunReader
from lsst.ctrl.bps.htcondor.sandbox import pipeline
from lsst.daf.butler import Butler, ButlerRepoIndex, Config

pytestmark = [pytest.mark.any_version, pytest.mark.slow]

# Every Python that the run starts reads this. The final job waits there, when it has opened the repository.
PAUSE_IN_FINAL_JOB = """
import os, sys, time

def pause(event, arguments):
    if event == "open" and "_log_" in str(arguments[0]):
        open(os.environ["FAULTS"] + "/scanning", "w").close()
        while os.path.exists(os.environ["FAULTS"] + "/slow"):
            time.sleep(0.05)

if "aggregate-graph" in sys.orig_argv:
    sys.addaudithook(pause)
"""


@contextlib.contextmanager
def away(repo):
    """Move a repository away. What is written in its place is lost, as it is under a mount point."""
    hidden = repo.rename(repo.with_name("away"))
    yield
    shutil.rmtree(repo, ignore_errors=True)
    hidden.rename(repo)


def datasets(repo):
    """Return the type and the data id of each dataset of the run, with the values of the tasks' outputs."""
    with Butler.from_config(repo) as butler:
        refs = butler.query_all_datasets("result/*", find_first=False)
        assert all(butler.stored_many(refs).values())
        return {
            (ref.datasetType.name, ref.dataId.get("exposure")): (
                butler.get(ref) if ref.datasetType.name in ("corrected", "calibrated") else None
            )
            for ref in refs
        }


def tries_ended(run, name):
    [job] = RunReader(run, with_tries=True).read().jobs_named([name])
    return sum(each.end is not None for each in job.tries)


@pytest.fixture
def slow(tmp_path, monkeypatch):
    """Return the file that keeps the final job waiting for as long as it exists."""
    (tmp_path / "sitecustomize.py").write_text(PAUSE_IN_FINAL_JOB)
    monkeypatch.setenv("FAULTS", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parents[1]}", prepend=os.pathsep)
    (tmp_path / "slow").touch()
    return tmp_path / "slow"


def test_every_dataset_is_there_in_the_end(pool, tmp_path, slow):
    repo = tmp_path / "repo"
    run = submit_clustered(tmp_path, "instrument='Cam' AND detector=3", autoRecover=True, retryWait=4)

    # The job is in the middle of its quanta, and its second try starts without the repository.
    until((tmp_path / "working").exists)
    with away(repo):
        slow.unlink()
        until(lambda: tries_ended(run, "step1_3") >= 2 or states(run)["step1_3"] in ("SUCCEEDED", "FAILED"))
    until(lambda: states(run)["step1_3"] in ("SUCCEEDED", "FAILED"))

    slow.touch()
    until((tmp_path / "scanning").exists)
    with away(repo):
        slow.unlink()
        until(lambda: tries_ended(run, "finalJob"))

    assert finish(run) == "SUCCEEDED"
    exposures = (101, 102, 103)
    records = itertools.product(("isr", "calibrateImage"), ("log", "metadata"), exposures)
    assert datasets(repo) == {
        **{
            (name, n): {"exposure": n, "detector": 3}
            for name in ("corrected", "calibrated")
            for n in exposures
        },
        **{(f"{task}_{kind}", n): None for task, kind, n in records},
        **{(name, None): None for name in ("isr_config", "calibrateImage_config", "packages")},
    }


def test_by_default_a_final_job_without_its_datastore_fails_the_run(pool, tmp_path, monkeypatch, slow):
    repo, data = pipeline.create_repo(tmp_path), tmp_path / "data"
    data.mkdir()
    (repo / "sample").rename(data / "sample")
    config = Config(repo / "butler.yaml")
    config.update({"datastore": {"root": str(data), "name": "FileDatastore@<butlerRoot>"}})
    config.dumpToUri(repo / "butler.yaml")
    monkeypatch.setenv(ButlerRepoIndex.repositories_env_var, f"main: {repo}")
    settings = {"payload": {"butlerConfig": "main"}, "numberOfRetries": 1, **in_one_job("measure")}
    command("bps", "submit", pipeline.write_submit_yaml(tmp_path, repo, **settings), cwd=tmp_path)
    [run] = (tmp_path / "submit").iterdir()

    # The first try loses the datastore while it scans, and the second starts without it.
    until((tmp_path / "scanning").exists)
    with away(data):
        slow.unlink()
        assert (finish(run), tries_ended(run, "finalJob")) == ("FAILED", 2)
    assert f"The Butler repository was out of reach while the job ran: {data}/" in operate("why", run)

    assert service.restart(str(run))[0]
    assert finish(run) == "SUCCEEDED"
    assert pipeline.read_result(repo) == pipeline.EXPECTED_RESULT
