"""Obeying a site that does not let a job take all of the shell's variables."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .. import conventions
from ..errors import BadInputError
from ..pool.submission import GETENV_SETTING
from ..rundir.dagman.dagfile import Kind, read_dag, submit_paths
from ..rundir.submitfile import read_commands


def _submit_files(top_dag: Path) -> Iterator[Path]:
    """Yield the submit files of a DAG's jobs, and of the sub-DAGs that have been written."""
    to_read = [top_dag]
    seen = {top_dag}
    while to_read:
        nodes = read_dag(to_read.pop()).nodes
        yield from submit_paths(node for node in nodes if node.kind is not Kind.SUBDAG)
        for path in submit_paths(node for node in nodes if node.kind is Kind.SUBDAG):
            if path not in seen and path.exists():
                seen.add(path)
                to_read.append(path)


def _takes_every_variable(submit_file: Path) -> bool:
    """Say whether a job has ``getenv = true``, or the environment file.

    HTCondor would not notice the file, but the site's rule is about just this.
    """
    commands = {key.lower(): value for key, value in read_commands(submit_file).items()}
    has_file = os.path.basename(conventions.ENVIRONMENT_FILE) in commands.get("arguments", "")
    return has_file or commands.get("getenv", "").strip().lower() == "true"


def refuse_getenv(dag: Path, settings: Mapping[str, str]) -> None:
    """Raise if DAGMan or any job would take the whole environment, which the site forbids.

    HTCondor itself would refuse a job only when its turn came, perhaps hours later.
    """
    if settings[GETENV_SETTING].strip().lower() == "true":
        culprit = "DAGMan's own job"
    else:
        path = next(filter(_takes_every_variable, _submit_files(dag)), None)
        if path is None:
            return
        culprit = str(path)
    raise BadInputError(
        "This site does not let a job take all of your shell's variables (SUBMIT_ALLOW_GETENV is false),"
        f" and {culprit} would. Nothing was submitted."
        " List the variables that the jobs need in both"
        f" wmsConfig.{GETENV_SETTING} and profile.condor.getenv, for example as"
        ' "PATH, PYTHONPATH, LD_LIBRARY_PATH, *_DIR". Then submit your configuration again.'
    )
