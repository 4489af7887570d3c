"""Giving the launcher to a run from before format 3, or of the published plugin, when it is restarted.

Such a run has ``getenv = true``, which would put the variables of the restarting shell in every job's ad.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from .. import conventions
from ..dag import launch_commands, syntax
from ..dag.stored_dag import StoredNode
from ..files import write_text
from ..rundir.dagman.dagfile import Kind, Node
from ..rundir.run import Run
from ..rundir.submitfile import parse_variables, read_commands, set_commands


class LauncherUpgrade:
    """Has the launcher start those jobs of a run that will run. This can be repeated.

    Write the DAGs with `node` first, and then call `change_submit_files`.
    """

    def __init__(self, run: Run) -> None:
        self._root = run.path
        nodes = {
            job.node.path: job.node
            for dag in run.top.walk()
            for job in dag.jobs
            if job.node.kind in (Kind.FINAL, Kind.SERVICE)
            or (job.node.kind is Kind.PAYLOAD and job.state is not WmsStates.SUCCEEDED)
        }
        self._old: dict[Path, dict[str, str]] = {}
        self._new: dict[Path, dict[str, str] | None] = {}
        for path, node in nodes.items():
            commands = read_commands(path)
            if launch_commands.is_true(commands.get("getenv", "").strip()):
                self._old[path], self._new[path] = commands, self._launched(node, commands)

    def _launched(self, node: Node, commands: Mapping[str, str]) -> dict[str, str] | None:
        lowered = {key.lower(): value.strip() for key, value in commands.items()}
        is_ours = conventions.TOP_MACRO in lowered
        up = f"$({conventions.TOP_MACRO})" if is_ours else os.path.relpath(self._root, node.directory) + "/"
        return launch_commands.launched(lowered, up)

    def _variables(self, text: str, node: Node) -> str:
        own = dict(parse_variables(text.removeprefix("APPEND"))) if text.startswith("APPEND ") else {}
        if "getenv" in own or own.keys().isdisjoint(launch_commands.READ_BY_LAUNCHED):
            return text
        commands = self._old[node.path] | own
        as_before = {key: commands.get(key, "") for key in launch_commands.WRITTEN_BY_LAUNCHED}
        return syntax.variables_text((own | (self._launched(node, commands) or as_before)).items())

    def node(self, stored: StoredNode, node: Node) -> StoredNode:
        """Return a node with the launcher in its ``VARS``, if they override a command that it changes.

        They get all of those commands, so they are right both before and after the submit file changes.
        """
        if not self._new.get(node.path):
            return stored
        variables = tuple(self._variables(text, node) for text in stored.variables)
        return dataclasses.replace(stored, variables=variables)

    def change_submit_files(self) -> list[str]:
        """Put the launcher into the run and its submit files. Return warnings."""
        if not (self._root / conventions.LAUNCHER).exists():
            write_text(self._root / conventions.LAUNCHER, launch_commands.script())
        for path, commands in self._new.items():
            if commands:
                set_commands(path, commands)
        unfit = [path for path, commands in self._new.items() if not commands]
        if not unfit:
            return []
        return [
            f"Anyone can read your shell's variables in the ads of the jobs of {len(unfit):,} submit files,"
            f" such as {unfit[0]}, because their commands leave no room for the launcher."
        ]
