"""The script that starts a run's learning job."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from ..files import write_text

LEARNING_SCRIPT = "helpers/learn_memory.sh"

# What decides where Python finds this package, and where that finds its libraries.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OTHER_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONUSERBASE")


def learning_script() -> str:
    """Return the script that starts the job's program with the Python that is running now."""
    variables = {name: os.environ[name] for name in _OTHER_VARIABLES if name in os.environ}
    for name in _SEARCH_PATHS:
        if os.environ.get(name):  # The job works in another directory.
            variables[name] = os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
    lines = [
        "#!/bin/sh",
        "# Starts the job that learns memory, with the Python that prepared or last restarted this run.",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'exec {shlex.quote(sys.executable)} -P -m lsst.ctrl.bps.htcondor.supervisor.learning "$@"',
    ]
    return "\n".join(lines) + "\n"


def renew_learning_script(root: Path) -> None:
    """Have a run that learns use the Python that is running now, since its own may be gone."""
    if (root / LEARNING_SCRIPT).exists():
        write_text(root / LEARNING_SCRIPT, learning_script())
