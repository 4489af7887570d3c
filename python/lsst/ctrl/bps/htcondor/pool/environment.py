"""The way of the shell's variables to a run's jobs.

No ad holds them, because anyone can read an ad. They are written to the run's
environment file. Each job is started by ``monitor/launch.sh``, which reads that
file. So is each DAGMan, because PRE and POST commands inherit from it.

Without the file, a variable travels in two steps, each by ``getenv``: from the
shell into the DAGMan job, and from DAGMan into each job that it submits.
"""

from __future__ import annotations

import fnmatch
import logging
import os
import re
from collections.abc import Mapping
from pathlib import Path

from .. import conventions
from ..files import read_text, write_bytes, write_variables
from ..text import printable
from .dagman_starter import Dagman, write_starter

_LOG = logging.getLogger(__name__)

GETENV_SETTING = "DAGMAN_MANAGER_JOB_APPEND_GETENV"
"""The setting that says which of the shell's variables DAGMan gets: ``TRUE`` for all, or a list."""

_INSERT_SETTING = "DAGMAN_INSERT_SUB_FILE"
_DAGMAN_COMMANDS = "helpers/dagman_commands.txt"

# What HTCondor gives to DAGMan beside any list in DAGMAN_MANAGER_JOB_APPEND_GETENV.
_ALWAYS_GIVEN_TO_DAGMAN = (
    "CONDOR_CONFIG, _CONDOR_*, PATH, PYTHONPATH, PERL*, PEGASUS_*, TZ, HOME, USER, LANG, LC_ALL,"
    " ASAN_OPTIONS, LSAN_OPTIONS"
)


def _is_too_long(name: str, value: str) -> bool:
    """Say whether a variable would keep any program from starting."""
    return len(os.fsencode(f"{name}={value}")) > conventions.LONGEST_STRING


def inheritable_variables() -> dict[str, str]:
    """Return the variables of this process, without those that would keep a child from starting."""
    return {name: value for name, value in os.environ.items() if not _is_too_long(name, value)}


def lost_by_getenv() -> dict[str, str]:
    """Return the names of the shell's variables that ``getenv`` cannot carry, each with the reason."""
    reasons = {}
    for name, value in os.environ.items():
        entry = f"{name}={value}"
        # HTCondor drops a value with a newline in silence, and refuses the whole job for a carriage return.
        if "\n" in entry or "\r" in entry:
            reasons[name] = "has a line break"
        # HTCondor would put one of the machine's attributes there, or hold the job if there is none.
        elif "$$(" in entry:
            reasons[name] = "contains '$$('"
        elif _is_too_long(name, value):
            reasons[name] = "is longer than 128 KiB"
    return reasons


def is_selected(name: str, getenv: str) -> bool:
    """Say whether a value of ``getenv``, such as ``true`` or ``LSST_*, !LSST_KEY``, takes a variable."""
    if getenv.lower() == "true":
        return True
    selected = False
    for pattern in re.split(r"[,;\s]+", getenv.lower()):
        if fnmatch.fnmatchcase(name.lower(), pattern.removeprefix("!")):
            if pattern.startswith("!"):
                return False
            selected = True
    return selected


def _write_file(root: Path, getenv: str) -> tuple[list[str], list[str]]:
    """Write the variables that DAGMan is to get to the file. Return their names, and those that stay out."""
    in_file, others = [], []
    for name, value in os.environ.items():
        if not is_selected(name, getenv) and not is_selected(name, _ALWAYS_GIVEN_TO_DAGMAN):
            continue
        if name and not _is_too_long(name, value) and not is_selected(name, conventions.LEFT_TO_HTCONDOR):
            in_file.append(name)
        else:
            others.append(name)
    write_variables(root / conventions.ENVIRONMENT_FILE, in_file)
    return in_file, others


def write_file_if_missing(root: Path, settings: Mapping[str, str]) -> None:
    """Give a prepared run its environment file, so that its jobs can be run by hand.

    The payload of a batch submission keeps the file of its control run.
    """
    if (root / conventions.LAUNCHER).exists() and not (root / conventions.ENVIRONMENT_FILE).exists():
        _write_file(root, settings.get(GETENV_SETTING, "TRUE"))


def set_up_for_submission(
    root: Path, dagman: Dagman, settings: Mapping[str, str], site_insert_file: str
) -> dict[str, str]:
    """Give a run the variables of this process, and warn of those that its jobs will not get.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    dagman : `Dagman`
        The DAGMan for the run, and for each DAG inside it.
    settings : `~collections.abc.Mapping` [`str`, `str`]
        The settings in the DAG's configuration file.
    site_insert_file : `str`
        The file whose lines the site adds to each DAGMan job, or "".

    Returns
    -------
    settings : `dict` [`str`, `str`]
        The settings with which to submit the DAG.
    """
    settings = dict(settings)
    getenv = settings[GETENV_SETTING]
    lost = lost_by_getenv()
    if (root / conventions.LAUNCHER).exists():
        in_file, others = _write_file(root, getenv)
        # A job with a getenv of its own still takes DAGMan's variables, and some would keep it from starting.
        withheld = [name for name in in_file if name in lost]
        if not (root / conventions.WITH_GETENV).exists():
            lost = {name: reason for name, reason in lost.items() if name not in withheld}
        executable = str(write_starter(root, dagman, withheld)).replace("$", "$(DOLLAR)")
        in_ad = [
            "CONDOR_CONFIG",
            "_CONDOR_*",
            *(name for name in others if name.isascii() and name.isidentifier()),
        ]
        commands = f"executable = {executable}\ngetenv = {', '.join(in_ad)}\n"
        if their_file := settings.get(_INSERT_SETTING, site_insert_file):
            commands += read_text(root / their_file)
        write_bytes(root / _DAGMAN_COMMANDS, commands.encode(errors="surrogateescape"))
        settings[_INSERT_SETTING] = _DAGMAN_COMMANDS

    if listed := [f"{printable(name)} ({lost[name]})" for name in sorted(lost) if is_selected(name, getenv)]:
        _LOG.warning(
            "HTCondor cannot pass these variables of your shell on, so jobs will run without them: %s."
            " If a job needs one, set it in a script that the job runs.",
            ", ".join(listed),
        )
    return settings
