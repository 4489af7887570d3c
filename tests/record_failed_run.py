"""Record a small failed run that succeeds when it is restarted with the variable MENDED.

    python tests/record_failed_run.py tests/data/restartable/formatN

tests/manage/test_restart.py states what is true of it.
"""

import os
import sys
import tempfile
from pathlib import Path

from record_run import LADDER, save, shell_scenario

from lsst.ctrl.bps.htcondor.sandbox.daemons import find_daemons
from lsst.ctrl.bps.htcondor.sandbox.ordinary_user import become_ordinary_user
from lsst.ctrl.bps.htcondor.sandbox.pool import PrivatePool


def build(directory):
    scenario, add = shell_scenario(directory)
    add("init", "true", post_cmdline="true")
    for visit, script in enumerate(["printenv MENDED", "true"]):
        fields = {"tags": {"visit": visit}, **LADDER}
        add(f"isr_{visit}", script, after=["init"], **fields)
        add(f"cal_{visit}", "test <ENV:RECORDED> = once", after=[f"isr_{visit}"], **fields)
        add(f"sum_{visit}", "true", after=[f"cal_{visit}"], **fields)
    scenario.workflow.add_special_job_ordering({"order": {"labels": "isr,cal", "dimensions": "visit"}})
    return scenario


def main(target):
    become_ordinary_user()
    daemons = find_daemons("newest")
    with tempfile.TemporaryDirectory() as name, PrivatePool(Path(name, "pool"), "", daemons) as pool:
        os.environ.update(pool.env, RECORDED="once")
        scenario = build(Path(name))
        scenario.run()
        paths = {
            scenario.path: "/submit/recorded",
            name: "/var/condor",
            daemons.release_dir.parent: "/opt/condor",
        }
        save(scenario, target, paths)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
