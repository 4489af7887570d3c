"""The service job that follows a run, and moves its memory requests. Its program is ``control/learn.py``."""

from __future__ import annotations

import os
import shlex
import sys

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..conventions import LEARNING_NODE
from ..dag import quoting
from ..dag.model import Description, HTCJob, RunPlan
from . import yaml_values
from .config_lookup import Lookup

_SCRIPT = "helpers/learn_memory.sh"
_DEFAULT_INTERVAL = 60

# What decides where Python finds this package, and where that finds its libraries.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OTHER_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONUSERBASE")

# A site may forbid "getenv = true", but no list of names. These lead to the schedd, and let the job in.
_GETENV = (
    "_CONDOR_*, CONDOR_CONFIG, BPS_HTCONDOR_*, PATH, USER, KRB5CCNAME, X509_USER_PROXY, BEARER_TOKEN_FILE"
)

# DAGMan counts a service job that is idle or held against its limit on idle jobs. With the provisioning
# job, two could use up so low a limit, and then no payload job would be submitted.
_FEW_IDLE_JOBS = ("1", "2")
_GIVE_WAY = "JobStatus != 2 && time() - EnteredCurrentStatus > 60"


def read_interval(config: BpsConfig) -> int:
    """Return ``learnMemoryInterval``, in seconds."""
    name = "learnMemoryInterval"
    return yaml_values.integer(f"{name} (seconds)", Lookup(config).get(name), low=1) or _DEFAULT_INTERVAL


def _script() -> str:
    """Return the script that starts the job's program with the Python that is running now."""
    variables = {name: os.environ[name] for name in _OTHER_VARIABLES if name in os.environ}
    for name in _SEARCH_PATHS:
        if os.environ.get(name):  # The job works in another directory.
            variables[name] = os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
    lines = [
        "#!/bin/sh",
        "# Starts the job that learns memory, with the Python that prepared this run.",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'exec {shlex.quote(sys.executable)} -P -m lsst.ctrl.bps.htcondor.control.learn "$@"',
    ]
    return "\n".join(lines) + "\n"


def add_learning_job(plan: RunPlan, submit_directory: str) -> None:
    """Add the service node and its script."""
    top = quoting.Macro(f"$({conventions.TOP_MACRO})")
    commands = {
        "universe": "local",
        # A shell runs the script, which then works also in a copy of the run that has lost its file modes.
        "executable": "/bin/sh",
        "arguments": quoting.words([[top, _SCRIPT], [top]]),
        "getenv": _GETENV,
        "should_transfer_files": "NO",
        "output": "$(JOB).$(Cluster).out",
        "error": "$(JOB).$(Cluster).out",
        "log": "$(JOB).$(Cluster).log",
        "My.bps_job_name": quoting.attribute(LEARNING_NODE),
        "My.bps_job_label": quoting.attribute(LEARNING_NODE),
        "My.bps_job_quanta": '""',
    }
    if plan.config.get("DAGMAN_MAX_JOBS_IDLE") in _FEW_IDLE_JOBS:
        commands["periodic_remove"] = _GIVE_WAY
    description = Description(f"{submit_directory}/{LEARNING_NODE}@service.sub", commands)
    name = LEARNING_NODE
    plan.dag.learning_job = HTCJob(name, name, name, description, f"jobs/{name}")
    plan.scripts[_SCRIPT] = _script()
