"""``learnMemory`` and ``learnMemoryFrom``: which jobs may learn their first request, and how far.

The service job that moves the requests is made here too. Its program is ``supervisor/learning.py``.
"""

from __future__ import annotations

import dataclasses
import os
import shlex
import sys
from collections.abc import Mapping

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob

from .. import conventions
from ..conventions import CONTROL_SUFFIX, LEARNING_NODE
from ..dag import names, quoting
from ..dag.model import Description, HTCDag, HTCJob, RunPlan
from ..expressions import all_of
from ..memory.learned_expressions import slot_requirement, speaks_of_earlier_tries, speaks_of_memory
from ..memory.learning_plan import LearningLabel
from ..memory.retry_policy import Learning, RetryPolicy, policy_commands
from .output_commands import output_commands
from .policy_overrides import is_about_policy
from .resource_requests import MEMORY_BASE_COMMAND, is_no_request
from .run_context import Context
from .settings import yaml_values
from .settings.condor_profile import usual_spelling
from .settings.config_lookup import Lookup
from .settings.label_settings import LabelSettings

_DEFAULT_INTERVAL = 60

# A site may forbid "getenv = true", but no list of names. These lead to the schedd, and let the job in.
_GETENV = (
    "_CONDOR_*, CONDOR_CONFIG, BPS_HTCONDOR_*, PATH, USER, KRB5CCNAME, X509_USER_PROXY, BEARER_TOKEN_FILE"
)

# DAGMan counts a service job that is idle or held against its limit on idle jobs. With the provisioning
# job, two could use up so low a limit, and then no payload job would be submitted.
_FEW_IDLE_JOBS = ("1", "2")
_GIVE_WAY = "JobStatus != 2 && time() - EnteredCurrentStatus > 60"

LEARNING_SCRIPT = "helpers/learn_memory.sh"

# What decides where Python finds this package, and where that finds its libraries.
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH")
_OTHER_VARIABLES = ("HOME", "PYTHONHOME", "PYTHONUSERBASE")


def _own_policy_command(policy: RetryPolicy, user_commands: Mapping[str, str]) -> str | None:
    """Return a command of the user's that takes away some of what makes learning safe."""
    ours = {usual_spelling(key) for key in policy_commands(policy, has_memory=True)}
    for key in user_commands:
        if is_about_policy(key) or usual_spelling(key) in (*ours, MEMORY_BASE_COMMAND.lower()):
            return key
    return None


def with_learning(
    context: Context,
    job: GenericWorkflowJob,
    policy: RetryPolicy,
    settings: LabelSettings,
    user_commands: Mapping[str, str],
) -> RetryPolicy:
    """Return a job's policy with as much learning as is asked for and safe, and warn of what is left out."""
    is_asked_for = settings.learn_memory or settings.earlier_runs
    # The few jobs that prepare a batch submission have nothing to learn from.
    if not is_asked_for or context.workflow.name.endswith(CONTROL_SUFFIX):
        return policy

    label = job.label
    if is_no_request(job.request_memory):
        context.warn(
            f"Jobs without requestMemory, such as those of {label}, do not learn their memory.",
            topic="learning without a request",
        )
        return policy
    if command := _own_policy_command(policy, user_commands):
        context.warn(
            f"Jobs that have {command} in profile.condor or attrs, such as those of {label}, do not learn"
            " their memory. Learning is safe only with this plugin's own rules for retries.",
            topic=f"learning with {command}",
        )
        return policy

    if policy.ladder is not None:
        limit = policy.ladder.limit
    else:
        limits = [
            settings.memory_limit,
            yaml_values.integer("requestMemoryMax (MiB)", job.request_memory_max),
        ]
        limit = min(filter(None, limits), default=yaml_values.LARGEST_INTEGER)

    can_climb = policy.ladder is not None and policy.retries > 0
    may_be_removed = any(
        speaks_of_memory(rule) or speaks_of_earlier_tries(rule) for rule in policy.remove_conditions
    )
    if not can_climb:
        context.warn(
            "Learning never lowers the memory of jobs that lack memoryMultiplier or numberOfRetries,"
            f" such as those of {label}. Set both to let it.",
            topic="learning without a ladder",
        )
    elif may_be_removed:
        context.warn(
            "Learning never lowers the memory of jobs whose periodic_remove speaks of memory or of earlier"
            f" tries, such as those of {label}. A try with too little memory could get them removed.",
            topic="learning with periodic_remove",
        )
    return dataclasses.replace(policy, learning=Learning(limit, can_climb and not may_be_removed))


def requirements(policy: RetryPolicy, user_commands: Mapping[str, str]) -> dict[str, str]:
    """Return the user's requirements together with those of a trial, if the job can have one."""
    if not policy.has_trials:
        return {}
    return {"requirements": all_of(user_commands.get("requirements"), slot_requirement())}


@dataclasses.dataclass(frozen=True, slots=True)
class _Learner:
    """A kind of job that learns."""

    policy: RetryPolicy
    learning: Learning
    settings: LabelSettings


class Learners:
    """Collects the kinds of job that learn, and then describes their labels.

    Parameters
    ----------
    submit_directory : `str`
        Where the submit files go, relative to the run directory.
    """

    def __init__(self, submit_directory: str) -> None:
        self._submit_directory = submit_directory
        self._files: dict[str, str] = {}
        self._by_description: dict[Description, _Learner] = {}
        self.earlier_runs: dict[str, tuple[str, ...]] = {}
        """For each label that has any, the runs of ``learnMemoryFrom``."""

    def add(self, label: str, description: Description, policy: RetryPolicy, settings: LabelSettings) -> None:
        """Take note of a kind of job, and have it include its label's learned request, if it learns."""
        if policy.learning is None:
            return
        # The number keeps labels apart on a file system that does not tell upper case from lower case.
        name = f"{names.file_name(label)}.{len(self._files) + 1}.learned"
        description.optional_include = self._files.setdefault(label, f"{self._submit_directory}/{name}")
        self._by_description[description] = _Learner(policy, policy.learning, settings)
        if settings.earlier_runs:
            self.earlier_runs.setdefault(label, settings.earlier_runs)

    def labels(self, dag: HTCDag) -> dict[str, LearningLabel]:
        """Return what the learning job has to know of each label."""
        if not self._by_description:
            return {}
        jobs: dict[str, list[HTCJob]] = {}
        for job in dag.all_jobs():
            if job.description in self._by_description:
                jobs.setdefault(job.label, []).append(job)
        return {label: self._describe(label, its_jobs) for label, its_jobs in jobs.items()}

    def _request_of(self, job: HTCJob) -> int:
        written = (
            dict(job.overrides).get(MEMORY_BASE_COMMAND) or job.description.commands[MEMORY_BASE_COMMAND]
        )
        return min(int(written), self._by_description[job.description].learning.limit)

    def _describe(self, label: str, jobs: list[HTCJob]) -> LearningLabel:
        requests = {job.node: self._request_of(job) for job in jobs}
        largest = max(jobs, key=lambda job: requests[job.node])
        # Each job keeps to its own ladder and limit, whatever is learned. The largest speaks for the label.
        learner = self._by_description[largest.description]
        kinds = [self._by_description[each] for each in {job.description for job in jobs}]
        ladder = learner.policy.ladder
        return LearningLabel(
            file=self._files[label],
            is_live=any(kind.settings.learn_memory for kind in kinds),
            request=requests[largest.node],
            smaller_requests={node: size for node, size in requests.items() if size < requests[largest.node]},
            multiplier=ladder.multiplier if ladder else None,
            limit=learner.learning.limit,
            retries=max(kind.policy.retries for kind in kinds),
            may_lower=any(kind.learning.may_lower for kind in kinds),
        )


def read_interval(config: BpsConfig) -> int:
    """Return ``learnMemoryInterval``, in seconds."""
    name = "learnMemoryInterval"
    return yaml_values.integer(f"{name} (seconds)", Lookup(config).value(name), low=1) or _DEFAULT_INTERVAL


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
