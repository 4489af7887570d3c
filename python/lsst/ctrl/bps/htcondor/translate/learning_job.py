"""The service job that moves a run's memory requests. Its program is ``supervisor/learning.py``."""

from __future__ import annotations

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..conventions import LEARNING_NODE
from ..dag import quoting
from ..dag.learning_script import LEARNING_SCRIPT, learning_script
from ..dag.model import Description, HTCJob, RunPlan
from .output_commands import output_commands
from .settings import yaml_values
from .settings.config_lookup import Lookup

_DEFAULT_INTERVAL = 60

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
    return yaml_values.integer(f"{name} (seconds)", Lookup(config).value(name), low=1) or _DEFAULT_INTERVAL


def add_learning_job(plan: RunPlan, submit_directory: str) -> None:
    """Add the service node and its script."""
    top = quoting.Macro(f"$({conventions.TOP_MACRO})")
    commands = {
        "universe": "local",
        # A shell runs the script, which then works also in a copy of the run that has lost its file modes.
        "executable": "/bin/sh",
        "arguments": quoting.words([[top, LEARNING_SCRIPT], [top]]),
        "getenv": _GETENV,
        # It has nothing to tidy up, and must not outlive the run if it hangs.
        "remove_kill_sig": "SIGKILL",
        "should_transfer_files": "NO",
        **output_commands({}),
        "My.bps_job_name": quoting.attribute(LEARNING_NODE),
        "My.bps_job_label": quoting.attribute(LEARNING_NODE),
        "My.bps_job_quanta": '""',
    }
    if plan.config.get("DAGMAN_MAX_JOBS_IDLE") in _FEW_IDLE_JOBS:
        commands["periodic_remove"] = _GIVE_WAY
    description = Description(f"{submit_directory}/{LEARNING_NODE}@service.sub", commands)
    name = LEARNING_NODE
    plan.dag.learning_job = HTCJob(name, name, name, description, f"jobs/{name}")
    plan.scripts[LEARNING_SCRIPT] = learning_script()
