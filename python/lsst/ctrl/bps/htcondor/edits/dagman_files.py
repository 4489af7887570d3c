"""DAGMan's own files, from which one that starts learns where an earlier one stopped.

A DAGMan that finds its lock file reads the event log again, and so knows what
has succeeded and what has failed. Without that file it empties the log, and runs
every node that no rescue file calls done.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ..conventions import DAGMAN_CONFIG
from ..files import read_text, write_text
from ..rundir.dagman.dagfile import Kind, read_dag, read_rescued
from ..rundir.events.event_log import EventLog
from ..rundir.layout import Layout, attempt_file, rescue_files, size_of
from ..rundir.submitfile import read_commands, set_commands

_FAILED_OR_PRUNED = re.compile(r'NodeStatus = [67];.*\n  StatusDetails = ".*";')
_NOT_READY = 'NodeStatus = 0; /* "STATUS_NOT_READY" */\n  StatusDetails = "";'


def write_rescue_file(dag: Path, done: Iterable[str]) -> None:
    """Replace the rescue file that DAGMan will read, which is the last.

    DAGMan's own will not do. A crash leaves none, and they call a non-blocking
    group done whatever became of its jobs.
    """
    existing, lines = rescue_files(dag), [f"DONE {node}\n" for node in sorted(done)]
    if existing or lines:
        path = existing[-1] if existing else Path(f"{dag}.rescue001")
        write_text(path, "# Written by bps-htcondor.\n" + "".join(lines))


def reopen(layout: Layout, dag: Path) -> None:
    """Undo what a DAG's DAGMan did as it ended, if it has. That DAGMan must not be running."""
    lock, log = attempt_file(dag, ".lock"), layout.node_log(dag)
    if not lock.exists() and size_of(log):
        # The rescue file must again hold only what earlier attempts did, for the log tells the rest.
        logged = EventLog(log, names_nodes=True).update().jobs.by_node
        write_rescue_file(dag, read_rescued(dag) - logged.keys())
        lock.touch()


def configure_for_reload(root: Path, dag: Path) -> None:
    """Add the settings with which a DAGMan reads its log again well, unless the user has set them."""
    # DAGMan otherwise opens and closes its output for each line, which takes half of its time or more.
    settings = {"DAGMAN_DEBUG_CACHE_ENABLE": "true"}
    config = root / DAGMAN_CONFIG
    present = read_commands(config)
    if "DAGMAN_USE_STRICT" not in present and any(node.kind is Kind.SERVICE for node in read_dag(dag).nodes):
        # HTCondor 23.9 counts one idle job too few. It warns of that at the end, and that warning is fatal.
        settings["DAGMAN_USE_STRICT"] = "0"
    if present and (missing := {name: value for name, value in settings.items() if name not in present}):
        set_commands(config, missing)


def forget_failures(layout: Layout, dag: Path) -> None:
    """Take the failed and pruned nodes back to "not ready" in the status file of a stopped DAGMan.

    Reports and the gates of groups go by that file until DAGMan writes it anew.
    The failures that stand are in the event log, or in the DAG's amendments.
    """
    path = layout.file(dag, ".node_status")
    if path.exists():
        write_text(path, _FAILED_OR_PRUNED.sub(_NOT_READY, read_text(path)))
