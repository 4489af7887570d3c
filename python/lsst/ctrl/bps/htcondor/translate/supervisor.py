"""Which duties a run's supervisor has, and its job. Its program is in ``supervisor/``."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Iterable

from lsst.ctrl.bps import BpsConfig

from .. import conventions
from ..dag import quoting
from ..memory.learning_plan import LearningPlan
from ..rundir.supervisor_files import DUTIES_FILE, DutyName
from .run_context import Context
from .service_nodes import service_job
from .settings import yaml_values
from .settings.config_lookup import Lookup

# A site may forbid "getenv = true", but no list of names. These lead to the schedd, and let the job in.
_GETENV = (
    "_CONDOR_*, CONDOR_CONFIG, BPS_HTCONDOR_*, PATH, USER, KRB5CCNAME, X509_USER_PROXY, BEARER_TOKEN_FILE"
)

# DAGMan counts a service job that is idle or held against its limit on idle jobs. With the provisioning
# job, two could use up so low a limit, and then no payload job would be submitted.
_FEW_IDLE_JOBS = ("1", "2")
_GIVE_WAY = "JobStatus != 2 && time() - EnteredCurrentStatus > 60"

SUPERVISOR_SCRIPT = "helpers/supervisor.sh"
SUPERVISOR_SCRIPTS = (SUPERVISOR_SCRIPT, "helpers/learn_memory.sh")  # Up to format 5 it has the second name.

# What decides where Python finds this package, and where that finds its libraries.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OTHER_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONUSERBASE")


def _lookups(config: BpsConfig, known: Iterable[str] = ()) -> list[Lookup]:
    """Return the settings of each label that is ``known``, or that the settings name, at each site."""
    top_level = yaml_values.mapping("The configuration", config)
    labels = ["any label", *known]
    for section in ("pipetask", "cluster"):
        labels += yaml_values.mapping(section, top_level.get(section))
    sites = [None, *yaml_values.mapping("site", top_level.get("site"))]
    return [Lookup(config, label, site) for label in labels for site in sites]


def duties(context: Context, learning_plan: LearningPlan) -> list[DutyName]:
    """Return what the supervisor of a run has to do. Without a duty, the run has no supervisor."""
    dag, config = context.plan.dag, context.config
    if context.has_control_dag or conventions.LAZY_NODE in dag.children:  # A batch submission.
        lookups = _lookups(config)
        learns = any(lookup.flag("learnMemory") for lookup in lookups)
    else:
        lookups = _lookups(config, {job.label for job in dag.all_jobs()})
        learns = any(label.is_live for label in learning_plan.labels.values())
    recovers = any(lookup.flag("autoRecover") for lookup in lookups)
    may_wait = recovers or any(lookup.raw("retryRules") for lookup in lookups)
    wanted = {DutyName.LEARNING: learns, DutyName.MACHINES: recovers, DutyName.IDLE_LIMIT: may_wait}
    return [name for name, is_wanted in wanted.items() if is_wanted]


def supervisor_script() -> str:
    """Return the script that starts the job's program with the Python that is running now."""
    variables = {name: os.environ[name] for name in _OTHER_VARIABLES if name in os.environ}
    for name in _SEARCH_PATHS:
        if os.environ.get(name):  # The job works in another directory.
            variables[name] = os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
    lines = [
        "#!/bin/sh",
        "# Starts the supervisor, with the Python that prepared or last restarted this run.",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'exec {shlex.quote(sys.executable)} -P -m lsst.ctrl.bps.htcondor.supervisor "$@"',
    ]
    return "\n".join(lines) + "\n"


def add_supervisor(context: Context, names: list[DutyName]) -> None:
    """Add the service node and its script."""
    top, plan = quoting.Macro(f"$({conventions.TOP_MACRO})"), context.plan
    program = {
        # A shell runs the script, which then works also in a copy of the run that has lost its file modes.
        "executable": "/bin/sh",
        "arguments": quoting.words([[top, SUPERVISOR_SCRIPT], [top]]),
        "getenv": _GETENV,
        # It has nothing to tidy up, and must not outlive the run if it hangs.
        "remove_kill_sig": "SIGKILL",
    }
    plan.dag.supervisor = service_job(context, conventions.SUPERVISOR_NODE, program, {})
    if plan.config.get("DAGMAN_MAX_JOBS_IDLE") in _FEW_IDLE_JOBS:
        plan.dag.supervisor.description.commands["periodic_remove"] = _GIVE_WAY
    plan.scripts[SUPERVISOR_SCRIPT] = supervisor_script()
    plan.scripts[DUTIES_FILE] = "".join(f"{name}\n" for name in names)
