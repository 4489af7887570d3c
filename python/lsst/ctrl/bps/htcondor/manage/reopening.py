"""Making a DAGMan that has come to its end take up its work again from its event log.

A DAGMan that finds its lock file reads the log again, and so knows what has
succeeded and what has failed. Without that file it empties the log, and runs
every node that no rescue file calls done.
"""

from __future__ import annotations

from pathlib import Path

from ..files import write_text
from ..rundir.dagfile import read_rescued
from ..rundir.event_log import EventLog
from ..rundir.layout import Layout, attempt_file, rescue_files, size_of


def reopen(layout: Layout, dag: Path) -> None:
    """Undo what a DAG's DAGMan did as it ended, if it has. That DAGMan must not be running."""
    lock, log = attempt_file(dag, ".lock"), layout.node_log(dag)
    if lock.exists() or not size_of(log):
        return
    # The last rescue file must again hold only what earlier attempts did, for the log tells the rest.
    for rescue in rescue_files(dag)[-1:]:
        logged = EventLog(log, names_nodes=True).update().jobs.by_node
        lines = [f"DONE {node}\n" for node in sorted(read_rescued(dag) - logged.keys())]
        write_text(rescue, "# Written by bps-htcondor.\n" + "".join(lines))
    lock.touch()
