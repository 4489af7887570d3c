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
from ..rundir.supervisor_files import DUTIES_FILE, NOTIFY_SETTINGS, DutyName
from .run_context import Context
from .service_jobs import service_job
from .settings import yaml_values
from .settings.config_lookup import Lookup
from .settings.notify_settings import notify_settings

# A site may forbid "getenv = true", but no list of names. These lead to the schedd, and let the job in.
_GETENV = (
    "_CONDOR_*, CONDOR_CONFIG, BPS_HTCONDOR_*, PATH, USER, KRB5CCNAME, X509_USER_PROXY, BEARER_TOKEN_FILE"
)

SUPERVISOR_SCRIPT = "helpers/supervisor.sh"
SUPERVISOR_SCRIPTS = (SUPERVISOR_SCRIPT, "helpers/learn_memory.sh")  # Up to format 5 it has the second name.

# What decides where Python finds this package, and where that finds its libraries.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OTHER_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONUSERBASE")


def _lookups(config: BpsConfig, known: Iterable[str] = ()) -> list[Lookup]:
    """Return the settings of each label that is ``known``, or that the settings name, in each place."""
    top_level = config.toDict()
    labels = ["any label", conventions.FINAL_LABEL, *known]
    for section in ("pipetask", "cluster"):
        labels += yaml_values.mapping(section, top_level.get(section))
    sites = [None, *yaml_values.mapping("site", top_level.get("site"))]
    clouds = [None, *yaml_values.mapping("cloud", top_level.get("cloud"))]
    return [Lookup(config, label, site, cloud) for label in labels for site in sites for cloud in clouds]


def _duties(context: Context, learning_plan: LearningPlan, notifies: bool) -> list[DutyName]:
    """Return what the supervisor of a run has to do. Without a duty, the run has no supervisor."""
    dag, config = context.plan.dag, context.config
    if conventions.LAZY_NODE in dag.children:  # A batch submission.
        lookups = _lookups(config)
        learns = any(lookup.flag("learnMemory") for lookup in lookups)
    else:
        lookups = _lookups(config, {job.label for job in dag.all_jobs()})
        learns = any(label.is_live for label in learning_plan.labels.values())
    recovers = any(lookup.flag("autoRecover") for lookup in lookups)
    may_wait = recovers or any(lookup.raw("retryRules") for lookup in lookups)
    wanted = {
        DutyName.LEARNING: learns,
        DutyName.MACHINES: recovers,
        DutyName.IDLE_LIMIT: may_wait,
        DutyName.NOTICES: notifies,
    }
    return [name for name, is_wanted in wanted.items() if is_wanted]


def supervisor_script() -> str:
    """Return the script that starts the job's program with the Python that is running now."""
    variables = {name: os.environ[name] for name in _OTHER_VARIABLES if name in os.environ}
    for name in _SEARCH_PATHS:
        if os.environ.get(name):  # The job works in another directory.
            variables[name] = os.pathsep.join(map(os.path.abspath, os.environ[name].split(os.pathsep)))
    directory = conventions.SUPERVISOR_DIRECTORY
    lines = [
        "#!/bin/sh",
        "# Starts the supervisor, with the Python that prepared or last restarted this run.",
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'[ $# = 1 ] && [ -d "$1/{directory}" ] && echo $$ >> "$1/{directory}/process_ids"',
        f'exec {shlex.quote(sys.executable)} -P -m lsst.ctrl.bps.htcondor.supervisor "$@"',
    ]
    return "\n".join(lines) + "\n"


def add_supervisor(context: Context, learning_plan: LearningPlan) -> None:
    """Add the supervisor's job and its files, if it has a duty. ``etc/with_supervisor.sh`` submits it."""
    top, plan = quoting.Macro(f"$({conventions.TOP_MACRO})"), context.plan
    notify = notify_settings(context.config)
    names = _duties(context, learning_plan, notify is not None)
    if not names:
        return
    program = {
        # A shell runs the script, which then works also in a copy of the run that has lost its file modes.
        "executable": "/bin/sh",
        "arguments": quoting.words([[top, SUPERVISOR_SCRIPT], [top]]),
        "getenv": _GETENV,
        # The commands that look for a run's jobs tell it from the others by this.
        "My.DAGNodeName": quoting.attribute(conventions.SUPERVISOR_NODE),
        # A newer DAGMan then leaves it in the queue while the final job of a failed run is at work.
        "My.DAGLifetimeJob": "true",
    }
    # It must not outlive the run if it hangs. But it may have a notice to send, and HTCondor follows a
    # local job's SIGTERM with no SIGKILL. In that case with_supervisor.sh does.
    ending = {} if notify else {"remove_kill_sig": "SIGKILL"}
    plan.dag.supervisor = service_job(context, conventions.SUPERVISOR_NODE, program, ending)
    plan.dag.attrs[conventions.SUPERVISOR_ATTRIBUTE] = conventions.SUPERVISOR_NODE
    plan.scripts[SUPERVISOR_SCRIPT] = supervisor_script()
    plan.scripts[DUTIES_FILE] = "".join(f"{name}\n" for name in names)
    if notify:
        plan.private_files[NOTIFY_SETTINGS] = notify.as_text()
