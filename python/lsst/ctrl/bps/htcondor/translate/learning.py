"""``learnMemory`` and ``learnMemoryFrom``: which jobs may learn their first request, and how far."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from lsst.ctrl.bps import BpsConfig, GenericWorkflowJob

from ..dag import names
from ..dag.model import HTCJob
from ..expressions import all_of
from ..memory.learned_expressions import slot_requirement, speaks_of_earlier_tries, speaks_of_memory
from ..memory.learning_plan import LearningLabel, LearningPlan
from ..memory.retry_policy import Learning, RetryPolicy
from .policy_overrides import commands_against_policy
from .resource_requests import MEMORY_BASE_COMMAND, is_no_request
from .run_context import Context
from .settings import yaml_values
from .settings.config_lookup import Lookup
from .settings.label_settings import LabelSettings

if TYPE_CHECKING:
    from .jobs import JobKind

_DEFAULT_INTERVAL = 60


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
    if not is_asked_for or context.is_control:
        return policy

    label = job.label
    if is_no_request(job.request_memory):
        context.warn(
            f"Jobs without requestMemory, such as those of {label}, do not learn their memory.",
            topic="learning without a request",
        )
        return policy
    if against := commands_against_policy(policy, user_commands):
        command = against[0]
        context.warn(
            f"Jobs that have {command} in profile.condor or attrs, such as those of {label}, do not learn"
            " their memory. Learning is safe only with this plugin's own rules for retries.",
            topic=f"learning with {command}",
        )
        return policy

    if policy.ladder is not None:
        limit = policy.ladder.limit
    else:
        limits = filter(None, (settings.memory_limit, job.request_memory_max))
        limit = min(limits, default=yaml_values.LARGEST_INTEGER)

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
    elif settings.learn_memory and not settings.monitor_jobs:
        context.warn(
            "learnMemory can only raise the memory of jobs with monitorJobs: false, such as those of"
            f" {label}. To lower a request, it needs the peaks that the monitor measures.",
            topic="learning without the monitor",
        )
    can_have_peaks = settings.monitor_jobs or bool(settings.earlier_runs)
    may_lower = can_climb and can_have_peaks and not may_be_removed
    return dataclasses.replace(policy, learning=Learning(limit, may_lower))


def requirements(policy: RetryPolicy, user_commands: Mapping[str, str]) -> dict[str, str]:
    """Return the user's requirements together with those of a trial, if the job can have one."""
    if not policy.has_trials:
        return {}
    return {"requirements": all_of(user_commands.get("requirements"), slot_requirement())}


def _describe(jobs: list[tuple[HTCJob, JobKind, Learning]], file: str) -> LearningLabel:
    """Return what the supervisor has to know of a label."""
    requests = {}
    for job, _, learning in jobs:
        written = (
            dict(job.overrides).get(MEMORY_BASE_COMMAND) or job.description.commands[MEMORY_BASE_COMMAND]
        )
        requests[job.node] = min(int(written), learning.limit)
    # Each job keeps to its own ladder and limit, whatever is learned. The largest speaks for the label.
    largest, its_kind, its_learning = max(jobs, key=lambda each: requests[each[0].node])
    kinds = {kind for _, kind, _ in jobs}
    return LearningLabel(
        file=file,
        is_live=any(kind.settings.learn_memory for kind in kinds),
        request=requests[largest.node],
        smaller_requests={node: size for node, size in requests.items() if size < requests[largest.node]},
        multiplier=its_kind.policy.ladder.multiplier if its_kind.policy.ladder else None,
        limit=its_learning.limit,
        retries=max(kind.policy.retries for kind in kinds),
        may_lower=any(kind.policy.has_trials for kind in kinds),
    )


def plan_learning(context: Context, kinds: Iterable[JobKind]) -> LearningPlan:
    """Have each kind of job that learns include its label's learned request, and describe those labels."""
    learners = {kind.description: (kind, kind.policy.learning) for kind in kinds if kind.policy.learning}
    files: dict[str, str] = {}
    earlier_runs: dict[str, tuple[str, ...]] = {}
    for description, (kind, _) in learners.items():
        # The number keeps labels apart on a file system that does not tell upper case from lower case.
        path = f"{context.submit_directory}/{names.file_name(kind.label)}.{len(files) + 1}.learned"
        description.optional_includes += (files.setdefault(kind.label, path),)
        if kind.settings.earlier_runs:
            earlier_runs.setdefault(kind.label, kind.settings.earlier_runs)

    by_label: dict[str, list[tuple[HTCJob, JobKind, Learning]]] = {}
    for job in context.plan.dag.all_jobs() if learners else ():
        if job.description in learners:
            by_label.setdefault(job.label, []).append((job, *learners[job.description]))
    labels = {label: _describe(jobs, files[label]) for label, jobs in by_label.items()}
    return LearningPlan(read_interval(context.config), labels, earlier_runs)


def read_interval(config: BpsConfig) -> int:
    """Return ``learnMemoryInterval``, in seconds."""
    return Lookup(config).count("learnMemoryInterval", "seconds") or _DEFAULT_INTERVAL
