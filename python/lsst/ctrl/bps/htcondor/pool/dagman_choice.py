"""Choosing a DAGMan that can work with the schedd.

Rubin's conda environment puts its own ``condor_dagman`` first on ``PATH``, and
that is often years older than the site's schedd.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..errors import PluginError
from .dagman_starter import Dagman
from .environment import inheritable_variables
from .faults import RefusedForNow
from .session import PATIENCE, Session

_LOG = logging.getLogger(__name__)

_Version = tuple[int, ...]

_NEW_SUBMIT_EVENTS = (25, 11)
"""From this release on, a submit event names its node in a form of which an older DAGMan dies."""

_VERSION = re.compile(r"\$CondorVersion: (\d{1,4})\.(\d{1,4})\.(\d{1,4})")
_SECONDS_FOR_VERSION = 30

_DAGMAN = "condor_dagman"
_TOOLS_DIRECTORY = "helpers/htcondor"

# The programs that DAGMan runs. It finds the first on PATH, and the others by these settings.
_TOOLS_ON_PATH = ("condor_submit_dag", _DAGMAN)
_TOOL_SETTINGS = {"condor_submit": "DAGMAN_CONDOR_SUBMIT_EXE", "condor_rm": "DAGMAN_CONDOR_RM_EXE"}


def _with_own_tools(session: Session, program: str, root: Path, settings: Mapping[str, str]) -> Dagman:
    """Return a DAGMan that is not the first on ``PATH``, and that is led to the tools of its own release.

    Their directory must not go first on its ``PATH``. That may be ``/usr/bin``,
    which would hide the user's Python from the commands before and after a job.
    """
    own = functools.partial(shutil.which, path=os.path.dirname(program))
    variables = {}
    for name, setting in _TOOL_SETTINGS.items():
        # Conda's configuration changes BIN. A program that the site or the user has named stays.
        is_default = (
            setting not in settings and session.setting(setting) == f"{session.setting('BIN')}/{name}"
        )
        if is_default and (tool := own(name)):
            variables[f"_CONDOR_{setting}"] = tool
    links = root / _TOOLS_DIRECTORY
    if os.pathsep not in str(links):  # No PATH can name such a directory.
        links.mkdir(parents=True, exist_ok=True)
        for name in _TOOLS_ON_PATH:
            (links / name).unlink(missing_ok=True)
            if tool := own(name):
                (links / name).symlink_to(tool)
        variables["PATH"] = os.pathsep.join([str(links), *os.get_exec_path()])
    return Dagman(program, variables)


def _version_in(text: str) -> _Version | None:
    match = _VERSION.search(text)
    return tuple(map(int, match.groups())) if match else None


def _dotted(version: _Version) -> str:
    return ".".join(map(str, version))


def _version_of(program: str) -> _Version | None:
    """Return the version that a program gives, if it runs and gives one."""
    variables = inheritable_variables()
    variables["CONDOR_CONFIG"] = "ONLY_ENV"  # An old DAGMan may fail on a new site's configuration.
    # It would first open a log in the working directory, and give no version if it could not.
    variables |= {"_CONDOR_DAGMAN_LOG": os.devnull, "_CONDOR_MAX_DAGMAN_LOG": "0"}
    try:
        done = subprocess.run(
            [program, "-version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env=variables,
            timeout=_SECONDS_FOR_VERSION,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return _version_in(done.stdout.decode(errors="replace"))


def _directories(session: Session, failures: list[str]) -> Iterator[str]:
    """Yield the directories that may have a DAGMan, the best first. Add to ``failures`` who was silent."""
    yield from os.get_exec_path()
    yield from (session.setting("BIN"), session.setting("SBIN"), f"{session.setting('RELEASE_DIR')}/bin")
    # A conda environment may bring its own configuration too.
    schedd = dataclasses.replace(session.local(PATIENCE), tries_again=False)
    try:
        yield schedd.text_setting("BIN")
    except PluginError as error:
        failures.append(f"The schedd could not be asked where its own programs are. {error.message}")


def _programs(session: Session, failures: list[str]) -> Iterator[str]:
    """Yield each ``condor_dagman`` of this machine once."""
    seen = set()
    for directory in _directories(session, failures):
        program = shutil.which(_DAGMAN, path=directory)
        if program and os.path.realpath(program) not in seen:
            seen.add(os.path.realpath(program))
            yield os.path.abspath(program)


def choose_dagman(session: Session, root: Path, settings: Mapping[str, str]) -> Dagman:
    """Return a DAGMan that can work with the local schedd, for a run with some ``wmsConfig``.

    That is the first on ``PATH``, unless its version shows that it cannot.

    Raises
    ------
    RefusedForNow
        Raised if this machine has none.
    """
    schedd_version = _version_in(session.local_location()["CondorVersion"]) or ()
    oldest = _NEW_SUBMIT_EVENTS if schedd_version >= _NEW_SUBMIT_EVENTS else ()
    first = shutil.which(_DAGMAN)
    if first and not oldest:
        return Dagman(os.path.abspath(first))

    unfit: list[str] = []
    failures: list[str] = []
    about_schedd = f"schedd {session.local().name} is HTCondor {_dotted(schedd_version)}"
    for program in _programs(session, failures):
        with session.off_the_clock():
            version = _version_of(program)
        is_first = first is not None and not unfit
        # One that gives no version may be a site's wrapper. If it is broken, "why" quotes its own words.
        is_fit = is_first if version is None else version >= oldest
        if is_fit:
            if unfit:
                _LOG.info("The run uses %s, because the %s, and %s.", program, about_schedd, unfit[0])
            return Dagman(program) if is_first else _with_own_tools(session, program, root, settings)
        unfit.append(f"{program} is {_dotted(version)}" if version else f"{program} gives no version")

    if not unfit:
        problem = f"There is no {_DAGMAN} on PATH, or where HTCondor's configuration has its programs."
    else:
        needed = f"a DAGMan of {_dotted(oldest)} or later" if oldest else "a DAGMan that runs"
        problem = f"The {about_schedd}, which needs {needed}, but {', and '.join(unfit)}."
    way_out = f"Add the directory of the site's own {_DAGMAN} to the end of PATH."
    raise RefusedForNow(" ".join(["Nothing was submitted.", problem, *failures, way_out]))
