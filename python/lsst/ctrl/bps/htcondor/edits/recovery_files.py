"""Getting a DAG's files ready for a DAGMan that is to take up its work again from its event log.

A DAGMan that finds its lock file reads the log again, and so knows what has
succeeded and what has failed. Without that file it empties the log, and runs
every node that no rescue file calls done.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from ..conventions import DAGMAN_CONFIG
from ..files import open_text, replacing, write_text
from ..rundir.dagman.dagfile import Kind, read_dag, read_rescued
from ..rundir.dagman.nodestatus import Status
from ..rundir.events.event_log import EventLog
from ..rundir.layout import Layout, attempt_file, rescue_files, size_of
from ..rundir.run import Dag
from ..rundir.submitfile import read_commands, set_commands

_STRICTNESS = "DAGMAN_USE_STRICT"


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


def excuse_idle_count(root: Path, dag: Path) -> None:
    """Keep a DAGMan with a service node from failing its run, once it has read its log again.

    HTCondor 23.9 then counts one idle job too few. It warns of that when all
    has succeeded, and by default that warning is fatal. Only runs of earlier
    releases lack the setting.
    """
    config = root / DAGMAN_CONFIG
    if dag.parent != root or not config.exists() or _STRICTNESS in read_commands(config):
        return
    if any(node.kind is Kind.SERVICE for node in read_dag(dag).nodes):
        set_commands(config, {_STRICTNESS: "0"})


def _without_marks(lines: Iterable[str], nodes: Set[str]) -> Iterator[str]:
    is_forgotten = False
    for line in lines:
        name, _, value = line.strip().partition(" = ")
        if name == "Node":
            is_forgotten = value.strip('";') in nodes
        elif name == "NodeStatus" and (is_forgotten or value.startswith(f"{Status.FUTILE:d};")):
            line = f'  NodeStatus = {Status.NOT_READY:d}; /* "STATUS_NOT_READY" */\n'
            is_forgotten = True
        elif name == "StatusDetails" and is_forgotten:
            line = '  StatusDetails = "";\n'
        yield line


def forget_failures(layout: Layout, dag: Dag, nodes: Set[str]) -> None:
    """Take some nodes, and all pruned ones, back to "not ready" in the status file of a stopped DAGMan.

    Reports and the gates of groups go by that file until DAGMan writes it anew.
    """
    path = layout.file(dag.file.path, ".node_status")
    if path.exists():
        with open_text(path) as old, replacing(path) as new:
            new.writelines(_without_marks(old, nodes))
