"""Submitting from a shell whose first DAGMan is older than the schedd, as in Rubin's conda environment."""

import os
import shutil

import pytest
from support import ads, finish, service, until

from lsst.ctrl.bps.htcondor import DeniedError
from lsst.ctrl.bps.htcondor.pool.dagman_choice import choose_dagman
from lsst.ctrl.bps.htcondor.pool.session import Session

NEW_SUBMIT_EVENTS = (25, 11)
TOOLS = ("condor_dagman", "condor_submit_dag", "condor_submit", "condor_rm")


@pytest.fixture
def conda(tmp_path):
    """A directory of programs that claim to be 24.0.10, and note each use. They are the pool's own."""
    directory = tmp_path / "conda"
    directory.mkdir()
    return directory


def put_first(conda, daemons, monkeypatch, version="echo '$CondorVersion: 24.0.10 2025-07-28 $'"):
    for name in TOOLS:
        (conda / name).write_text(
            f'#!/bin/sh\n[ "$1" = -version ] && {{ {version}; exit; }}\n'
            f'echo {name} >> {conda}/used\nexec {daemons.tools / name} "$@"\n'
        )
        (conda / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{conda}:{os.environ['PATH']}")


def hide_the_sites_dagman(conda, monkeypatch):
    """Leave no way to it but the schedd's own configuration."""
    others = [each for each in os.get_exec_path() if not shutil.which("condor_dagman", path=each)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(conda), *others]))
    for name in ("BIN", "SBIN", "RELEASE_DIR"):
        monkeypatch.setenv(f"_CONDOR_{name}", str(conda))


@pytest.mark.parametrize("mode", [0o755, 0o555], ids=["writable", "read-only"])
def test_asking_for_a_version_needs_no_working_directory(pool, daemons, conda, tmp_path, monkeypatch, mode):
    hide_the_sites_dagman(conda, monkeypatch)
    (here := tmp_path / "here").mkdir(mode)
    monkeypatch.chdir(here)
    with Session() as session:
        assert os.path.samefile(choose_dagman(session, tmp_path, {}).program, daemons.tools / "condor_dagman")
    assert os.listdir() == []


def test_each_dagman_of_a_run_fits_the_schedd(pool, daemons, htcondor_version, conda, scenario, monkeypatch):
    put_first(conda, daemons, monkeypatch)
    scenario.add("inner", "exit:1,ok", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    assert scenario.run(wmsConfig={"DAGMAN_USE_DIRECT_SUBMIT": False}) == "FAILED"
    assert scenario.starts("inner")[0]["env"]["PATH"] == os.environ["PATH"]

    until(lambda: not scenario.queue())
    hide_the_sites_dagman(conda, monkeypatch)
    assert scenario.restart() == "SUCCEEDED"
    if htcondor_version >= NEW_SUBMIT_EVENTS:
        assert not (conda / "used").exists(), (conda / "used").read_text()
    else:
        assert (conda / "used").read_text().split().count("condor_dagman") == 4


@pytest.mark.any_version
def test_so_does_that_of_a_run_without_the_launcher(
    pool, daemons, htcondor_version, conda, scenario, monkeypatch
):
    put_first(conda, daemons, monkeypatch)
    scenario.add("inner", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "inner", "dimensions": "visit"}})
    assert scenario.run(environmentFile=False, monitorJobs=False) == "SUCCEEDED"
    assert (conda / "used").exists() == (htcondor_version < NEW_SUBMIT_EVENTS)


@pytest.mark.any_version
@pytest.mark.parametrize("own_pool", ["BIN = /nowhere\n"], indirect=True, ids=["no BIN"])
def test_without_one_that_fits_nothing_is_submitted(
    own_pool, daemons, htcondor_version, conda, scenario, monkeypatch
):
    scenario.add("job")
    scenario.prepare()
    hide_the_sites_dagman(conda, monkeypatch)
    with pytest.raises(DeniedError, match="There is no condor_dagman on PATH"):
        service.submit(scenario.prepared)

    if htcondor_version >= NEW_SUBMIT_EVENTS:
        put_first(conda, daemons, monkeypatch)
        with pytest.raises(DeniedError) as caught:
            service.submit(scenario.prepared)
        versions = "is HTCondor {}.{}.{},".format(*htcondor_version), f"{conda}/condor_dagman is 24.0.10"
        for message in (caught.value.message, service.restart(str(scenario.path))[2]):
            assert all(version in message for version in versions), message
    assert ads("true") == []

    # One that gives no version may be the site's own wrapper.
    put_first(conda, daemons, monkeypatch, version="false")
    assert service.restart(str(scenario.path))[0]
    assert (finish(scenario.path), (conda / "used").read_text()) == ("SUCCEEDED", "condor_dagman\n")
