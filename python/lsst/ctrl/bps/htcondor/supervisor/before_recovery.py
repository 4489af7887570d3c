"""The program that runs before a DAGMan which has died, or was held by a person, starts again.

``python -m lsst.ctrl.bps.htcondor.supervisor.before_recovery RUN_DIRECTORY DAG_FILE``

That DAGMan goes by its event log, which shows no failure of a PRE script or of a
submission. So the jobs that failed in those ways are left out of its DAG. If this
fails, DAGMan starts all the same, and they get another go. A final job that has
begun becomes an ordinary node, or DAGMan would never end.

A submission that failed with no reason is tried again. The schedd has died in the middle
of it and taken DAGMan along, and since HTCondor 25.11 DAGMan takes that for a refusal.

It takes no lock. A command that changes the same DAG first holds the job that this is part of.
"""

from __future__ import annotations

import sys
from pathlib import Path

from ..edits import run_files
from ..edits.dependants import Dependants
from ..rundir.reader import RunReader
from ..rundir.run import NodeFailure, Step


def main(directory: str, dag: str) -> None:
    """Make one DAG fit for a DAGMan that goes by its log."""
    run = RunReader(directory, with_tries=True).read()
    for each in run_files.dags_unfit_for_recovery(run):
        if each.file.path == Path(dag).resolve():
            cut_off = [
                job
                for job in each.jobs
                if job.failure == NodeFailure(Step.SUBMIT)
                and job.node.node not in each.file.amendments.left_out
            ]
            again = Dependants(cleared=cut_off)
            run_files.write_live_dags(run, run.journal, again, {each.file.path}, are_stopped=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
