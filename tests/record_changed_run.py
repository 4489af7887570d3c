"""Record a small run that retry, skip, tune, learning and recovery have all changed.

    python tests/record_changed_run.py tests/data/formatN_changed

tests/control/test_recorded_changes.py states what is true of it.
"""

import os
import sys
import tempfile
from pathlib import Path

from record_run import LADDER, save, shell_scenario
from support import finish, operate, until

from lsst.ctrl.bps.htcondor.sandbox.daemons import find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool

RECOVERS = {"autoRecover": True, "retryWait": 1, "stallTimeout": 5}
SETTINGS = {
    "learnMemoryInterval": 1,
    "pipetask": {"sized": {"learnMemory": True}, "broken": RECOVERS, "recovered": RECOVERS},
}


def build(directory):
    scenario, add = shell_scenario(directory)
    add("gate", f"until test -e {directory}/go; do sleep 1; done")
    add("isr_0", f"test -e {directory}/cured", tags={"visit": 0})
    add("isr_1", "true", tags={"visit": 1})
    scenario.workflow.add_special_job_ordering({"order": {"labels": "isr", "dimensions": "visit"}})
    waits = f"mkdir {directory}/waited && echo cat: Stale file handle && exit 1"
    hangs = f"mkdir {directory}/hung && sleep 600"
    add("recovered", f"exec 2>/dev/null; {waits}; {hangs}; true", **LADDER)
    add("hopeless", "exit 3")
    add("spared", "true", after=["hopeless"])
    add("broken", "printenv MENDED")
    add("tuned", "true", after=["broken"])
    for number in range(6):
        add(f"sized_{number}", "sleep 5", request_memory=2048, **LADDER)
    add("sized_last", "true", after=["broken"], request_memory=2048, **LADDER)
    return scenario


def change(scenario):
    def has_come_to(**states):
        return states.items() <= scenario.states().items()

    run = scenario.path
    until(lambda: has_come_to(isr_0="FAILED", isr_1="SUCCEEDED", hopeless="FAILED", recovered="SUCCEEDED"))
    until(lambda: (run / "journal.jsonl").exists())  # The run has learned.
    (scenario.directory / "cured").touch()
    operate("retry", run, "--job", "isr_0")
    operate("skip", run, "--job", "hopeless", "--run-dependants")
    operate(
        "tune", run, "--label", "tuned", "--memory", 200, "--cpus", 2, "--priority", 3, "--max-running", 1
    )
    until(lambda: has_come_to(isr_0="SUCCEEDED", spared="SUCCEEDED"))
    (scenario.directory / "go").touch()
    finish(run)


def main(target):
    become_ordinary_user()
    daemons = find_daemons("newest")
    with tempfile.TemporaryDirectory() as name, PrivatePool(Path(name, "pool"), "", daemons) as pool:
        os.environ.update(pool.env)
        scenario = build(Path(name))
        scenario.submit(**SETTINGS)
        change(scenario)
        paths = {
            scenario.path: "/submit/recorded",
            name: "/var/condor",
            daemons.release_dir.parent: "/opt/condor",
            Path(__file__).resolve().parents[1]: "/opt/plugin",
            sys.base_prefix: "/opt/python",
            Path.home(): "/home/operator",
        }
        save(scenario, target, paths)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
