"""Record a small run, as DAGMan and the schedd of one HTCondor release write it.

    python tests/record_run.py stable|newest tests/data/htcondor/VERSION

The result has the run twice: in `live`, while it is under way, and in `ended`.
tests/rundir/test_recorded_runs.py states what is true of each.
"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from support import Scenario, command, finish, until

from lsst.ctrl.bps import GenericWorkflowExec
from lsst.ctrl.bps.htcondor.sandbox.daemons import find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

SITE_RULES = """
SUBMIT_REQUIREMENT_NAMES = Account
SUBMIT_REQUIREMENT_Account = bps_job_label =!= "refused"
SUBMIT_REQUIREMENT_Account_REASON = "Name an accounting group"
SYSTEM_PERIODIC_REMOVE = bps_job_label =?= "banned"
SYSTEM_PERIODIC_REMOVE_REASON = "Jobs of this kind are not allowed"
"""
LADDER = {"memory_multiplier": 2, "number_of_retries": 2, "retry_unless_exit": [1]}
SMALLEST_SLOT = {"condor": {"requirements": "PartitionableSlot ?: Memory <= RequestMemory"}}
ALLOCATE = "perl -e '$x = 1 x 1e8; sleep 6'"  # About 200 MiB.


def shell_scenario(directory):
    """Return a scenario with a final job, and a function that adds a job which needs only a shell."""
    scenario = Scenario(directory)
    scenario.name = scenario.workflow._name = "recorded"
    scenario.workflow.run_attrs.update(bps_run="recorded", bps_operator="operator")

    def add(name, script, **fields):
        job = scenario.add(name, executable=GenericWorkflowExec("sh", "/bin/sh"), **fields)
        job.arguments = f'-c "{script}"'

    scenario.final(executable=GenericWorkflowExec("true", "/bin/true"))
    scenario.workflow.get_final().arguments = ""
    return scenario, add


def build(directory):
    scenario, add = shell_scenario(directory)
    add("good", "true", post_cmdline="true", tags={"visit": 1})
    add("grown", ALLOCATE, profile=SMALLEST_SLOT, **LADDER)
    add("killed", "kill -9 $$", **LADDER)
    add("crashed", "kill -SEGV $$", **LADDER)
    add("bad", "echo KeyError: 7; exit 1", **LADDER)
    add("child", "true", after=["bad"])
    add("retried", "exit 3", number_of_retries=1)
    add("post", "true", post_cmdline="false")
    add("refused", "true")
    add("banned", "true", request_cpus=999)
    add("held", "true", request_cpus=999)
    add("idle", "true", request_cpus=999)
    add("running", "sleep 600")
    return scenario


def save(scenario, target, private_paths):
    """Copy the run, without the paths and the variables of the machine that recorded it."""
    left_out = ("*.condor.sub", "*.lock", "*.lib.out", "bps_environment", "condor_dagman", "*_commands.txt")
    shutil.copytree(scenario.path, target, ignore=shutil.ignore_patterns(*left_out))
    for path in filter(Path.is_file, target.rglob("*")):
        text = path.read_text()
        for private, public in private_paths.items():
            text = text.replace(str(private), public)
        path.write_text(re.sub(r"(?m)^.*DAGMan Runtime Statistics.*\n", "", text))


def main(release, target):
    become_ordinary_user()
    daemons = find_daemons(release)
    with tempfile.TemporaryDirectory() as name, PrivatePool(Path(name, "pool"), SITE_RULES, daemons) as pool:
        os.environ.update(pool.env)
        scenario = build(Path(name))
        paths = {
            scenario.path: "/submit/recorded",
            name: "/var/condor",
            daemons.release_dir.parent: "/opt/condor",
        }
        scenario.submit(wmsConfig={"DAGMAN_MAX_SUBMIT_ATTEMPTS": 1})
        until(lambda: scenario.queue("held"))
        command("condor_hold", "-reason", "For a look", "-constraint", scenario.constraint("held"))
        until(lambda: len(scenario.queue()) == 4 and scenario.states()["grown"] == "SUCCEEDED", 90)
        save(scenario, target / "live", paths)
        command("condor_rm", "-constraint", f"{scenario.constraint()} && JobUniverse == 5")
        finish(scenario.path)
        save(scenario, target / "ended", paths)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
