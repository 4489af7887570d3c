"""Writing the shell's variables to a run's environment file, and giving them to its DAGMans.

With the setting ``environmentFile``, no ad holds the shell's variables. Each
job is started by ``etc/launch.sh``, which reads them from the file. So is each
DAGMan, as a run may have thousands of groups, and as PRE and POST commands
inherit from it.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import conventions
from ..files import read_text
from . import environment
from .guard import deadline_seconds

_INSERT_SETTING = "DAGMAN_INSERT_SUB_FILE"
_DAGMAN_COMMANDS = "helpers/dagman_commands.txt"
# HTCondor's tools know a DAGMan job by the name of its executable.
_DAGMAN_STARTER = "helpers/condor_dagman"

# What HTCondor gives to DAGMan beside any list in DAGMAN_MANAGER_JOB_APPEND_GETENV.
_ALWAYS_GIVEN_TO_DAGMAN = (
    "CONDOR_CONFIG, _CONDOR_*, PATH, PYTHONPATH, PERL*, PEGASUS_*, TZ, HOME, USER, LANG, LC_ALL,"
    " ASAN_OPTIONS, LSAN_OPTIONS"
)


def is_used(root: Path) -> bool:
    """Say whether a run was prepared with ``environmentFile``."""
    return (root / conventions.LAUNCHER).exists()


def _write_private(path: Path, data: bytes, mode: int) -> None:
    """Replace a file in one step. It has its mode from the moment that it exists."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
            stream.write(data)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _wanted_variables(getenv: str) -> dict[str, str]:
    """Return the shell's variables that DAGMan would get without the file."""
    return {
        name: value
        for name, value in os.environ.items()
        if environment.is_selected(name, getenv) or environment.is_selected(name, _ALWAYS_GIVEN_TO_DAGMAN)
    }


def _fits_in_file(name: str, value: str) -> bool:
    """Say whether a variable travels in the file, rather than through HTCondor or not at all."""
    if environment.is_selected(name, conventions.LEFT_TO_HTCONDOR):
        return False
    return bool(name) and not environment.is_too_long(name, value)


def _earlier_commands(root: Path, settings: Mapping[str, str]) -> str | None:
    """Return the lines that the user or the site adds to each DAGMan job, or `None` if we cannot ask."""
    name = settings.get(_INSERT_SETTING)
    if name is None:
        if not shutil.which("condor_config_val"):
            return None
        variables = {
            key: value for key, value in os.environ.items() if not environment.is_too_long(key, value)
        }
        # It prints nothing to stdout if the setting has no value.
        command = ["condor_config_val", _INSERT_SETTING]
        try:
            answer = subprocess.run(command, capture_output=True, env=variables, timeout=deadline_seconds())
        except subprocess.TimeoutExpired:  # Its configuration may come from a script, or a stalled disk.
            return None
        name = os.fsdecode(answer.stdout).strip()
    return read_text(root / name) if name else ""


def _write_dagman_starter(root: Path, dagman: str, withheld: Iterable[str]) -> Path:
    """Write the script that starts DAGMan with the file's variables, but for those ``withheld``."""
    words = [
        *conventions.LAUNCHER_SHELL,
        str(root / conventions.LAUNCHER),
        str(root / conventions.ENVIRONMENT_FILE),
        "=".join(["", *withheld, ""]),
        os.path.abspath(dagman),
    ]
    path = root / _DAGMAN_STARTER
    _write_private(path, os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'), 0o700)
    return path


def _settings_for_dagman(
    root: Path, settings: Mapping[str, str], in_file: Mapping[str, str], in_ad: Iterable[str]
) -> dict[str, str]:
    """Return the settings that have the launcher start each DAGMan of a run.

    Where that cannot be done there are none, and each DAGMan's ad has the
    variables, as it does without the file.
    """
    dagman = shutil.which("condor_dagman")
    earlier_commands = _earlier_commands(root, settings)
    if dagman is None or earlier_commands is None:
        return {}
    # A job with a getenv of its own still takes DAGMan's variables, and some would keep it from starting.
    starter = _write_dagman_starter(root, dagman, withheld=environment.obstacles(in_file))
    if not os.access(starter, os.X_OK):  # The file system lets no program run.
        return {}

    executable = str(starter).replace("$", "$(DOLLAR)")
    names = [name for name in in_ad if name.isascii() and name.isidentifier()]
    getenv = ", ".join(["CONDOR_CONFIG", "_CONDOR_*", *names])
    commands = f"executable = {executable}\ngetenv = {getenv}\n{earlier_commands}"
    _write_private(root / _DAGMAN_COMMANDS, commands.encode(errors="surrogateescape"), 0o600)
    return {_INSERT_SETTING: _DAGMAN_COMMANDS}


def refresh(root: Path, settings: Mapping[str, str], getenv: str) -> tuple[set[str], dict[str, str]]:
    """Write the variables of this process to a run's environment file.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    settings : `~collections.abc.Mapping` [`str`, `str`]
        The settings in the DAG's configuration file.
    getenv : `str`
        Which variables the user wants the run to have: ``TRUE``, or a list.

    Returns
    -------
    names : `set` [`str`]
        The variables that are in the file.
    settings : `dict` [`str`, `str`]
        Further settings with which to submit the DAG.
    """
    wanted = _wanted_variables(getenv)
    in_file = {name: value for name, value in wanted.items() if _fits_in_file(name, value)}
    entries = "".join(f"{name}={value}\0" for name, value in in_file.items())
    _write_private(root / conventions.ENVIRONMENT_FILE, os.fsencode(entries), 0o600)
    in_ad = [name for name in wanted if name not in in_file]
    return set(in_file), _settings_for_dagman(root, settings, in_file, in_ad)
