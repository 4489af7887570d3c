"""Mending what could make DAGMan hang in a run of an older format, before it is restarted.

Format 1 skipped a group with ``PRE_SKIP``, after which DAGMan cannot recover.
The group gets an entry node instead, as ``translate/graph.py`` describes.

Neither format 1 nor the published plugin has `conventions.TEXT_EVENTS`.
"""

from __future__ import annotations

import os
from collections.abc import Set
from pathlib import Path

from .. import conventions
from ..dag import syntax
from ..dag.model import entry_node
from ..dag.writer import write_node_script
from ..files import open_text, replacing
from ..rundir.dagman.amendments import ADDED_MARK
from ..rundir.dagman.dagfile import DagFile, Kind, read_dag
from ..rundir.run import Dag
from ..rundir.submitfile import read_commands, set_commands


def _node_skipped_by(line: str) -> str | None:
    """Return the node of a ``PRE_SKIP`` line, or `None` for any other line."""
    return line.split()[1] if line.startswith("PRE_SKIP ") else None


def _groups_with_skip(file: DagFile) -> set[str]:
    """Return the groups that a DAG file still lets DAGMan skip."""
    groups = {node.node for node in file.nodes if node.kind is Kind.SUBDAG}
    if not file.is_ours or not groups:
        return set()
    with open_text(file.path) as stream:
        return groups.intersection(map(_node_skipped_by, stream))


def cannot_recover(file: DagFile) -> bool:
    """Say whether a live DAGMan may crash at each start, once it has to read its log again."""
    return bool(_groups_with_skip(file))


def _add_entry_node(root: Path, path: Path, group: str) -> None:
    """Put an entry node into a group's DAG file, unless a restart that was cut short has done so."""
    file = read_dag(path)
    entry = entry_node(group)
    if any(node.node == entry.node for node in file.nodes):
        return
    have_parents = {child for _, children in file.declared_edges() for child in children}
    first_nodes = [node.node for node in file.nodes if node.node not in have_parents]
    new_lines = list(syntax.noop_lines(entry, os.path.relpath(path.parent, root)))
    new_lines.append(syntax.edge_line(entry.node, first_nodes))

    with open_text(path) as stream:
        lines = [line.removesuffix("\n") + "\n" for line in stream]
    # The new lines go where the nodes end, and above those that each restart replaces.
    after_nodes = ("PARENT ", conventions.RESTART_MARK, ADDED_MARK)
    end = next((index for index, line in enumerate(lines) if line.startswith(after_nodes)), len(lines))
    with replacing(path) as stream:
        stream.writelines([*lines[:end], *new_lines, *lines[end:]])


def _replace_skips(root: Path, dag: Dag, done: Set[str]) -> None:
    """Give a DAG's unfinished groups entry nodes, and take its ``PRE_SKIP`` lines out.

    The lines go last, because they are what shows that there is work left here.
    """
    groups = _groups_with_skip(dag.file)
    if not groups:
        return
    for node in dag.file.nodes:
        if node.node in groups and node.node not in done:
            _add_entry_node(root, node.path, node.node)
    # The old script asks for a skip, which DAGMan would now take for a failure.
    write_node_script(root)
    with open_text(dag.file.path) as old, replacing(dag.file.path) as new:
        new.writelines(line for line in old if _node_skipped_by(line) not in groups)


def _ask_for_text_events(root: Path) -> None:
    """Add the setting to DAGMan's configuration file, if the run has one that lacks it."""
    path = root / conventions.DAGMAN_CONFIG
    if path.exists() and not conventions.TEXT_EVENTS.keys() <= read_commands(path).keys():
        set_commands(path, conventions.TEXT_EVENTS)


def upgrade(root: Path, dag: Dag, done: Set[str]) -> None:
    """Mend a DAG of the run in ``root``, whose nodes ``done`` will not run again. This can be repeated."""
    _ask_for_text_events(root)
    _replace_skips(root, dag, done)
