"""Giving the launcher to a run from before format 3, or of the published plugin, when it is restarted.

Such a run has ``getenv = true``, which would put the variables of the restarting shell in every job's ad.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import launch_commands, syntax
from ..files import open_text, replacing, write_text
from ..rundir.dagman.dagfile import DagFile, Kind, Node
from ..rundir.layout import format_version
from ..rundir.run import Run
from ..rundir.submitfile import parse_variables, read_commands, set_commands

_FIRST_PRIVATE_FORMAT = 3


def _launched(root: Path, node: Node, commands: Mapping[str, str]) -> dict[str, str] | None:
    """Return what `launch_commands.launched` does, for a job of a run."""
    lowered = {key.lower(): value.strip() for key, value in commands.items()}
    is_ours = conventions.TOP_MACRO in lowered
    up = f"$({conventions.TOP_MACRO})" if is_ours else os.path.relpath(root, node.directory) + "/"
    return launch_commands.launched(lowered, up)


def _dag_lines(root: Path, file: DagFile, old_commands: Mapping[Path, Mapping[str, str]]) -> Iterator[str]:
    """Yield a DAG's lines, with the launcher in those that override a command which it changes.

    Such a line gets all of those commands, so it is right both before and after its submit file changes.
    """
    nodes = {node.node: node for node in file.nodes if node.path in old_commands}
    with open_text(file.path) as stream:
        for line in stream:
            name, _, rest = line.removeprefix("VARS ").partition(" APPEND")
            own = dict(parse_variables(rest)) if name in nodes else {}
            if "getenv" not in own and not own.keys().isdisjoint(launch_commands.READ_BY_LAUNCHED):
                node = nodes[name]
                commands = {**old_commands[node.path], **own}
                as_before = {key: commands.get(key, "") for key in launch_commands.WRITTEN_BY_LAUNCHED}
                line = syntax.vars_line(name, (own | (_launched(root, node, commands) or as_before)).items())
            yield line


def make_environment_private(run: Run) -> list[str]:
    """Have the launcher start the jobs that will run. Return warnings. This can be repeated."""
    if format_version(run.layout.dag) >= _FIRST_PRIVATE_FORMAT:
        return []
    if not (run.path / conventions.LAUNCHER).exists():
        (run.path / conventions.LAUNCHER).parent.mkdir(exist_ok=True)
        write_text(run.path / conventions.LAUNCHER, launch_commands.script())

    nodes = {
        job.node.path: job.node
        for dag in run.top.walk()
        for job in dag.jobs
        if job.node.kind in (Kind.FINAL, Kind.SERVICE)
        or (job.node.kind is Kind.PAYLOAD and job.state is not WmsStates.SUCCEEDED)
    }
    old_commands, new_commands, unfit = {}, {}, []
    for path, node in nodes.items():
        commands = read_commands(path)
        if not launch_commands.is_true(commands.get("getenv", "").strip()):
            continue
        if new := _launched(run.path, node, commands):
            old_commands[path], new_commands[path] = commands, new
        else:
            unfit.append(path)

    for dag in run.top.walk():
        if old_commands and dag.file.is_ours:
            with replacing(dag.file.path) as stream:
                stream.writelines(_dag_lines(run.path, dag.file, old_commands))
    for path, commands in new_commands.items():
        set_commands(path, commands)
    if not unfit:
        return []
    return [
        f"Anyone can read your shell's variables in the ads of the jobs of {len(unfit):,} submit files,"
        f" such as {unfit[0]}, because their commands leave no room for the launcher."
    ]
