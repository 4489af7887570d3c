"""Writing the shell's variables to a run's environment file, and giving them to its DAGMans.

No ad holds the shell's variables, because anyone can read an ad. Each job is
started by ``etc/launch.sh``, which reads them from the file. So is each DAGMan,
because PRE and POST commands inherit from it.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import conventions
from ..errors import BadInputError
from ..files import read_text, write_bytes, write_variables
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
    """Say whether a run was prepared with the launcher."""
    return (root / conventions.LAUNCHER).exists()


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


def _earlier_commands(root: Path, settings: Mapping[str, str]) -> str:
    """Return the lines that the user or the site adds to each DAGMan job."""
    name = settings.get(_INSERT_SETTING)
    if name is None:
        variables = {
            key: value for key, value in os.environ.items() if not environment.is_too_long(key, value)
        }
        # It prints nothing to stdout if the setting has no value.
        command = ["condor_config_val", _INSERT_SETTING]
        answer = subprocess.run(command, capture_output=True, env=variables, timeout=deadline_seconds())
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
    write_bytes(path, os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'), 0o700)
    if not os.access(path, os.X_OK):
        raise BadInputError(
            f"Nothing was submitted. The file system of {root} lets no program run, so DAGMan cannot get your"
            " shell's variables in private. Move the directory to another, and run bps restart on it."
        )
    return path


def _settings_for_dagman(
    root: Path, settings: Mapping[str, str], in_file: Mapping[str, str], in_ad: Iterable[str]
) -> dict[str, str]:
    """Return the settings that have the launcher start each DAGMan of a run."""
    dagman = shutil.which("condor_dagman")
    if dagman is None:  # The submission is refused for that.
        return {}
    # A job with a getenv of its own still takes DAGMan's variables, and some would keep it from starting.
    starter = _write_dagman_starter(root, dagman, withheld=environment.obstacles(in_file))

    executable = str(starter).replace("$", "$(DOLLAR)")
    names = [name for name in in_ad if name.isascii() and name.isidentifier()]
    getenv = ", ".join(["CONDOR_CONFIG", "_CONDOR_*", *names])
    commands = f"executable = {executable}\ngetenv = {getenv}\n{_earlier_commands(root, settings)}"
    write_bytes(root / _DAGMAN_COMMANDS, commands.encode(errors="surrogateescape"))
    return {_INSERT_SETTING: _DAGMAN_COMMANDS}


def _write(root: Path, getenv: str) -> dict[str, str]:
    """Write the variables that ``getenv`` selects to a run's environment file, and return them."""
    in_file = {name: value for name, value in _wanted_variables(getenv).items() if _fits_in_file(name, value)}
    write_variables(root / conventions.ENVIRONMENT_FILE, in_file)
    return in_file


def write_if_missing(root: Path, getenv: str) -> None:
    """Give a prepared run its environment file, so that its jobs can be run by hand.

    The payload of a batch submission keeps the file of its control run.
    """
    if is_used(root) and not (root / conventions.ENVIRONMENT_FILE).exists():
        _write(root, getenv)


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
    in_file = _write(root, getenv)
    in_ad = [name for name in _wanted_variables(getenv) if name not in in_file]
    return set(in_file), _settings_for_dagman(root, settings, in_file, in_ad)
