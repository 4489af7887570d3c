"""Runs on a pool with no slots of its own, which gets glideins from a real Slurm.

The provisioning job calls the real allocateNodes.py of ctrl_execute, with the platform in platform/.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import psutil
import pytest
from private_slurm import PrivateSlurm, unpacked_slurm
from support import command, environment_with, finish, in_one_job, report, until

from lsst.ctrl.bps.htcondor.sandbox import pipeline

NO_SLOTS = """
DAEMON_LIST = MASTER, COLLECTOR, NEGOTIATOR, SCHEDD
# This is newer HTCondor's default, and can hide ~/.lsst from the provisioning job.
STARTER_SETS_HOME_ENV = true
# A glidein that dies may not say goodbye. By default, jobs are then matched to it in vain for a
# quarter of an hour, and those that it was running wait for it for 40 minutes.
CLASSAD_LIFETIME = 20
JOB_DEFAULT_LEASE_DURATION = 60
"""
PROVISIONING = {
    "provisioningPlatform": "loopback",
    "provisioningQueue": "main",
    "provisioningMaxWallTime": "1:00:00",
    "provisioningNodeCount": 1,
    "provisioningCheckInterval": 15,  # Each check takes seconds of CPU time.
    "provisioningShutdownAllowanceSeconds": 5,
}

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("own_pool", [NO_SLOTS], indirect=True, ids=[""])]


@pytest.fixture
def slurm(own_pool, tmp_path, monkeypatch):
    """Start Slurm, and give the user what allocateNodes.py needs."""
    prefix = unpacked_slurm()
    monkeypatch.setenv("CTRL_EXECUTE_DIR", str(environment_with("oldest", "allocateNodes.py")))
    shutil.copytree(Path(__file__).with_name("platform"), tmp_path / "home/.lsst")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    # The paths of Slurm's sockets must be short.
    with tempfile.TemporaryDirectory() as directory, PrivateSlurm(prefix, Path(directory)) as private:
        monkeypatch.setenv("SLURM_CONF", str(private.config))
        monkeypatch.setenv("PATH", str(private.tools), prepend=os.pathsep)
        assert command("condor_status", "-af", "Name").stdout == ""
        yield private


def glidein_of(start):
    """Return the id of the Slurm job in which a job's try ran."""
    return re.search(r"@glidein-(\d+)@", start["ad"]["RemoteHost"])[1]


@pytest.mark.any_version
def test_a_real_pipeline_runs_on_glideins(slurm, tmp_path):
    repo = pipeline.create_repo(tmp_path)
    settings = {"provisionResources": True, "provisioning": PROVISIONING} | in_one_job("measure,combine")
    path = pipeline.write_submit_yaml(tmp_path, repo, **settings)
    # People leave out the quotes, and YAML then makes this 3600, which Slurm would take for minutes.
    assert "'1:00:00'" in path.read_text()
    path.write_text(path.read_text().replace("'1:00:00'", "1:00:00"))
    command("bps", "submit", path, cwd=tmp_path)
    (run,) = (tmp_path / "submit").iterdir()

    until(lambda: command("condor_status", "-af", "Name").stdout)
    addresses = set()
    for process in psutil.Process(slurm.keeper.pid).children(recursive=True):
        if process.name() in ("slurmctld-wlm", "slurmd-wlm", "condor_master", "condor_startd"):
            addresses |= {connection.laddr.ip for connection in process.net_connections()}
    assert addresses == {"127.0.0.1"}

    assert finish(run) == "SUCCEEDED"
    assert pipeline.read_result(repo) == pipeline.EXPECTED_RESULT
    assert report(run).run_summary == "pipetaskInit:1;step1:1;finalJob:1"
    assert {job.state.name for job in report(run).jobs} == {"SUCCEEDED"}
    assert set(slurm.jobs("%l").values()) == {"1:00:00"}


def test_a_cancelled_glidein_costs_no_retry_and_no_memory_step(slurm, scenario):
    names = [f"job_{index}" for index in range(6)]
    for name in names:
        scenario.add(name, "wait,ok", number_of_retries=0, memory_multiplier=2)
    scenario.final()
    scenario.submit(provisionResources=True, provisioning=PROVISIONING)
    until(lambda: all(scenario.starts(name) for name in names))
    (cancelled,) = {glidein_of(scenario.seen(name)) for name in names}
    slurm.run("scancel", cancelled)

    assert finish(scenario.path) == "SUCCEEDED"
    for name in names:
        assert scenario.memory(name) == [128, 128]
        assert glidein_of(scenario.starts(name)[1]) != cancelled
    assert glidein_of(scenario.seen("finalJob")) != cancelled


@pytest.mark.any_version
def test_a_job_that_outgrows_its_glidein_gets_a_larger_one(slurm, scenario):
    """allocateNodes.py evaluates the ladder's expression, and must find the current rung."""
    scenario.add("job", "need:3000", request_memory=2000, number_of_retries=1, memory_multiplier=2)
    # Only a glidein that is asked for when the final job is already waiting can run it.
    scenario.final(request_memory=5000)
    # An ordinary glidein has 16 cores, and so 2048 MiB.
    small = {"provisioningExtraOptions": "--mempercore 128"}
    assert scenario.run(provisionResources=True, provisioning=PROVISIONING | small) == "SUCCEEDED"
    sizes = slurm.jobs("%m")
    assert [sizes[glidein_of(start)] for start in scenario.starts("job")] == ["2G", "4000M"]
    assert sizes[glidein_of(scenario.seen("finalJob"))] == "5000M"
