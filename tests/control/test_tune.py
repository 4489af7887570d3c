"""A tuning is whole, whatever the clock says and whatever was done to the jobs before."""

import json
import os

import pytest
from run_changes import warnings
from support import command, finish, operate, until

from lsst.ctrl.bps.htcondor.errors import UnreachableError
from lsst.ctrl.bps.htcondor.pool.schedd import Schedd

LADDER = {"memory_multiplier": 2, "number_of_retries": 2}


@pytest.mark.slow
def test_a_restart_forgets_exactly_the_tries_before_a_tuning(pool, scenario, zone):
    scenario.add("job", "kill,kill,kill,kill,kill,kill,ok", **LADDER)
    scenario.add("crash", "kill:11,kill:11,kill:11,ok", **LADDER)
    assert scenario.run() == "FAILED"
    zone("WEST12")  # From here, the earlier kills seem to lie in the future.
    operate("tune", scenario.path, "--label", "job", "--memory", 200)
    # As if the command had been killed right after it wrote the journal.
    file = scenario.path / "submit/job.sub"
    file.write_text(file.read_text().replace("My.bps_memory_tuned = 200\n", ""))
    assert scenario.restart() == "FAILED"
    zone("EAST-12")  # And from here, the later ones seem to lie before the tuning.
    assert scenario.restart() == "SUCCEEDED"
    assert scenario.memory("job") == [128, 256, 512, 200, 400, 800, 800]
    assert scenario.memory("crash") == [128, 256, 512, 512]

    entry, _ = map(json.loads, (scenario.path / "journal.jsonl").read_text().splitlines())
    assert [entry[key] for key in ("change", "label", "memory", "user")] == [
        "tune",
        "job",
        200,
        os.environ["USER"],
    ]


def test_after_a_qedit_and_a_schedd_that_went_away_half_way(pool, scenario, monkeypatch):
    scenario.add("ladder", "kill,ok", label="job", request_cpus=999, **LADDER)
    scenario.add("flat", label="job", request_cpus=999)
    scenario.submit()
    until(lambda: scenario.queue("ladder") and scenario.queue("flat"))
    in_label = f'{scenario.constraint()} && bps_job_label == "job"'
    command("condor_qedit", "-constraint", in_label, "RequestMemory", 4096)

    # A real schedd cannot be made to die between two given calls.
    real_edit = Schedd.edit

    def edit_and_die(self, *arguments):
        real_edit(self, *arguments)
        raise UnreachableError("Could not reach the schedd.")

    words = ("tune", scenario.id, "--label", "job", "--memory", 300)
    with monkeypatch.context() as patch:
        patch.setattr(Schedd, "edit", edit_and_die)
        message = " ".join(operate(*words, code=1).split())
    assert "The change is begun, and not finished. Could not reach the schedd." in message

    operate(*words)
    command("condor_qedit", "-constraint", in_label, "RequestCpus", 1)
    until(lambda: set(scenario.states().values()) == {"SUCCEEDED"})
    assert (scenario.memory("ladder"), scenario.memory("flat")) == ([300, 600], [300])


@pytest.mark.parametrize("own_pool", ["IMMUTABLE_JOB_ATTRS = RequestDisk\n"], indirect=True)
def test_an_edit_that_the_site_forbids_blocks_no_later_command(own_pool, scenario):
    scenario.add("job_first", "wait")
    scenario.add("job_later", after=["job_first"])
    scenario.submit()
    until(lambda: scenario.starts("job_first"))
    operate("pause", scenario.path)
    said = " ".join(operate("tune", scenario.path, "--label", "job", "--disk", 7, code=1).split())
    assert operate("resume", scenario.path) == "Resumed.\n"
    assert "keep their values of RequestDisk" in said
    scenario.release("job_first")
    assert finish(scenario.path) == "SUCCEEDED"
    assert (scenario.seen("job_later")["ad"]["RequestDisk"], warnings(scenario)) == ("7168", "")
