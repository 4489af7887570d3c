"""Bringing the DAGs of an older format, or of the published plugin, up to date for a restart.

This changes what counts as the prepared DAG. Each step finds out for itself
whether it is needed, so all can be repeated.
"""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path

from .. import conventions
from ..dag import syntax
from ..dag.model import check_node, entry_node
from ..dag.stored_dag import StoredDag, StoredNode, read_prepared, stored_noop, write_amended
from ..rundir.dagman.dagfile import Node
from ..rundir.layout import format_version
from ..rundir.run import Dag, Run
from ..rundir.submitfile import read_commands, set_commands
from .private_environment import LauncherUpgrade
from .remaining_work import dags_to_restart

_FIRST_FORMAT_WITH_LAUNCHER = 3
_PUBLISHED_PLUGINS_SCRIPT = re.compile(r"/.*/(final|subdag)_post\.sh ")
_OUR_SCRIPTS = {"final": "final $JOB $DAG_STATUS $RETURN", "subdag": "record $JOB $RETURN"}


def cannot_recover(dag: Dag) -> bool:
    """Say whether a live DAGMan may crash at each start, once it has to read its log again.

    Format 1 skipped a group with ``PRE_SKIP``. ``translate/graph.py`` explains the trouble with that.
    """
    if not dag.inner or format_version(dag.file.path) != 1:
        return False
    nodes = read_prepared(dag.file.path).nodes
    return any("PRE_SKIP" in nodes[group].commands for group in dag.inner)


def _upgraded_node(stored: StoredNode, node: Node, dag: Dag, root: Path) -> StoredNode:
    """Return a node without ``PRE_SKIP``, and without files of the published plugin, which may be gone."""
    directory = os.path.relpath(node.directory, root).removeprefix(".")
    if script := _PUBLISHED_PLUGINS_SCRIPT.match(stored.commands.get("SCRIPT POST", "")):
        return stored.with_commands({"SCRIPT POST": syntax.script_text(directory, _OUR_SCRIPTS[script[1]])})
    if node.node.startswith(conventions.CHECK_PREFIX) and not stored.is_noop:
        return stored_noop(check_node(node.node.removeprefix(conventions.CHECK_PREFIX), directory), "")
    return stored.without("PRE_SKIP") if node.node in dag.inner else stored


def _with_entry_node(stored: StoredDag, group: str, directory: str) -> StoredDag:
    """Return a group's DAG with the node that takes the place of ``PRE_SKIP``."""
    entry = entry_node(group)
    if entry.node in stored.nodes:
        return stored
    have_parents = {child for children in stored.children.values() for child in children}
    first_nodes = [name for name in stored.nodes if name not in have_parents]
    nodes = stored.nodes | {entry.node: stored_noop(entry, directory)}
    return dataclasses.replace(stored, nodes=nodes, children=stored.children | {entry.node: first_nodes})


def _gated_groups(run: Run) -> dict[Path, str]:
    """Return the groups that will run again and have a ready node, by their DAG files."""
    gated = {}
    for dag, done in dags_to_restart(run.top):
        waiting = {job.node.node for job in dag.jobs} - done
        for group, inner in dag.inner.items():
            if conventions.READY_PREFIX + group in waiting:
                gated[inner.file.path] = group
    return gated


def upgrade(run: Run) -> list[str]:
    """Bring a stopped run's DAGs up to date. Return warnings."""
    if format_version(run.layout.dag) >= _FIRST_FORMAT_WITH_LAUNCHER:
        return []
    config = run.path / conventions.DAGMAN_CONFIG
    if config.exists() and not conventions.TEXT_EVENTS.keys() <= read_commands(config).keys():
        set_commands(config, conventions.TEXT_EVENTS)

    launcher, gated = LauncherUpgrade(run), _gated_groups(run)
    for dag in run.top.walk():
        path = dag.file.path
        old = read_prepared(path)
        nodes = dict(old.nodes)
        for node in dag.file.nodes:
            nodes[node.node] = launcher.node(_upgraded_node(nodes[node.node], node, dag, run.path), node)
        new = dataclasses.replace(old, nodes=nodes)
        if path in gated:
            new = _with_entry_node(new, gated[path], os.path.relpath(path.parent, run.path))
        if new != old:
            write_amended(path, new, new, dag.file.amendments.to_json())
    return launcher.change_submit_files()
