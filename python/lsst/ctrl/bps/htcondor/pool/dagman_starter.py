"""The script that the schedd runs in the place of ``condor_dagman``.

It gives DAGMan the variables in the environment file, brings the supervisor
along, and deals with a DAGMan that the schedd starts a second time.
"""

from __future__ import annotations

import dataclasses
import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from .. import conventions
from ..errors import BadInputError
from ..files import read_packaged, write_bytes, write_text

# HTCondor's tools know a DAGMan job by the name of its executable.
_STARTER = "helpers/condor_dagman"
_WITH_SUPERVISOR = "helpers/with_supervisor.sh"
_TOOLS_FOR_SUPERVISOR = ("condor_q", "condor_submit", "condor_rm")

_BEFORE_RECOVERY = "lsst.ctrl.bps.htcondor.supervisor.before_recovery"
_STARTER_TEXT = """#!/bin/sh
dag=${{_CONDOR_DAGMAN_LOG%.dagman.out}}
# The script that brings the supervisor along calls this one again, with a word that says so.
if [ "$1" = supervised ]; then
    shift
elif grep -q '^SET_JOB_ATTR {supervisor_attribute}=' -- "$dag"; then
    exec {with_supervisor} "$dag" {tools} {starter} supervised "$@"
fi
# A schedd that dies just as DAGMan ends starts it again, and it would then run all of its jobs again.
if [ ! -e "$dag.lock" ] && [ "$dag.dagman.out" -nt "$dag.condor.sub" ]; then
    status=$(tail -n 1 -- "$dag.dagman.out" | sed -n 's/.* EXITING WITH STATUS //p')
    case $status in '' | 3 | 4) ;; *) exit "$status" ;; esac
fi
# A DAGMan that takes up its work again would not know of the failures that are in no event log.
# And it would never end if it had begun the final job.
if [ -e "$dag.lock" ] && [ "$dag.dagman.out" -nt "$dag" ] &&
    grep -a -e 'submit failed after' -e 'PRE Script of .* failed' -e 'Starting final node' \\
        -- "$dag.dagman.out" | grep -qv ' wms_'
then
    {before_recovery} "$dag"
fi
exec {dagman} "$@"
"""


@dataclasses.dataclass(frozen=True, slots=True)
class Dagman:
    """The DAGMan for a run, which ``dagman_choice.py`` chooses."""

    program: str

    variables: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """What it needs in place of the shell's variables, in order to run the tools of its own release."""


def write_starter(root: Path, dagman: Dagman, withheld: Iterable[str]) -> Path:
    """Write the script that starts DAGMan with the file's variables, but for those ``withheld``."""
    command = [dagman.program]
    if "PATH" in dagman.variables:  # The file has the shell's own, for the jobs.
        command[:0] = ["/usr/bin/env", f"PATH={dagman.variables['PATH']}"]
    launcher = [
        *conventions.LAUNCHER_SHELL,
        str(root / conventions.LAUNCHER),
        str(root / conventions.ENVIRONMENT_FILE),
        "=".join(["", *withheld, ""]),
    ]
    path = root / _STARTER
    write_text(root / _WITH_SUPERVISOR, read_packaged("etc/with_supervisor.sh"))
    # DAGMan's own release has them, unless it is a site's wrapper.
    search_path = os.pathsep.join([os.path.dirname(dagman.program), *os.get_exec_path()])
    tools = [shutil.which(name, path=search_path) or name for name in _TOOLS_FOR_SUPERVISOR]
    script = _STARTER_TEXT.format(
        supervisor_attribute=conventions.SUPERVISOR_ATTRIBUTE,
        with_supervisor=shlex.join([*conventions.LAUNCHER_SHELL, str(root / _WITH_SUPERVISOR), str(root)]),
        tools=shlex.join(tools),
        starter=shlex.quote(str(path)),
        before_recovery=shlex.join([*launcher, sys.executable, "-P", "-m", _BEFORE_RECOVERY, str(root)]),
        dagman=shlex.join([*launcher, *command]),
    )
    write_bytes(path, os.fsencode(script), 0o700)
    if not os.access(path, os.X_OK):
        raise BadInputError(
            f"Nothing was submitted. The file system of {root} lets no program run, so DAGMan cannot get your"
            " shell's variables in private. Move the directory to another, and run bps restart on it."
        )
    return path
