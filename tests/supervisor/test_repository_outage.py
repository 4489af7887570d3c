"""A real clustered pipeline rides out a Butler repository that is away."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest
from sample_repo import submit_clustered
from support import finish, states, until

from lsst.ctrl.bps.htcondor.rundir.reader import RunReader
from lsst.daf.butler import Butler

pytestmark = [pytest.mark.any_version, pytest.mark.slow]

# Every Python that the run starts reads this. The final job waits there, when it has opened the repository.
PAUSE_IN_FINAL_JOB = """
import os, sys, time

def pause(event, arguments):
    if event == "open" and "isr_log" in str(arguments[0]):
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


def test_every_dataset_is_there_in_the_end(pool, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(PAUSE_IN_FINAL_JOB)
    monkeypatch.setenv("FAULTS", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{Path(__file__).parents[1]}", prepend=os.pathsep)
    repo, slow = tmp_path / "repo", tmp_path / "slow"
    slow.touch()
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
