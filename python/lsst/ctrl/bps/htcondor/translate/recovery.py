"""``autoRecover`` and ``retryRules``: which jobs can recover, and what they and their DAGMan need for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from urllib.parse import quote

from lsst.ctrl.bps import GenericWorkflowJob

from ..conventions import SHUT_OUT_FILE
from ..dag import launch_commands
from ..dag.model import RunPlan
from ..expressions import all_of
from ..memory.recovery_expressions import machine_requirement
from ..memory.retry_policy import RetryPolicy
from ..monitor import interface as monitor
from .policy_overrides import commands_against_policy
from .run_context import Context
from .settings.label_settings import LabelSettings

# DAGMan learns of a new limit on idle jobs only when it updates its own ad, by default every 300 s.
_SECONDS_BETWEEN_UPDATES = "20"


def with_recovery(
    context: Context,
    job: GenericWorkflowJob,
    policy: RetryPolicy,
    settings: LabelSettings,
    user_commands: Mapping[str, str],
    is_monitored: bool,
) -> RetryPolicy:
    """Return a job's policy with the recovery that is asked for, and warn of what cannot work."""
    if settings.recovery is None:
        return policy
    recovering = dataclasses.replace(
        policy, recovery=dataclasses.replace(settings.recovery, abort_exit=job.abort_on_value)
    )
    against = [
        key for key in commands_against_policy(recovering, user_commands) if "memory" not in key.lower()
    ]
    if against or launch_commands.is_local(user_commands):
        which = f"have {against[0]} in profile.condor or attrs" if against else "run in the local universe"
        context.warn(
            f"autoRecover and retryRules do nothing for jobs that {which}, such as those of {job.label}.",
            topic=f"recovery of jobs that {which}",
        )
        return policy
    if not is_monitored:
        context.warn(
            f"Jobs without the monitor, such as those of {job.label}, do not wait out outages or follow"
            " retryRules, and are not stopped if they hang. Only the monitor sees why a try has ended.",
            topic="recovery without the monitor",
        )
    return recovering


def _avoids_machines(policy: RetryPolicy) -> bool:
    return policy.recovery is not None and policy.recovery.is_automatic


def requirements(policy: RetryPolicy, user_commands: Mapping[str, str]) -> dict[str, str]:
    """Return the user's requirements together with the one that keeps a job off sick machines."""
    if not _avoids_machines(policy):
        return {}
    return {"requirements": all_of(user_commands.get("requirements"), machine_requirement())}


def includes(policy: RetryPolicy) -> tuple[str, ...]:
    """Return the files from which a job takes further commands, as they are when it is submitted."""
    return (SHUT_OUT_FILE,) if _avoids_machines(policy) else ()


def monitor_commands(policy: RetryPolicy) -> dict[str, str]:
    """Return the commands that tell the monitor what to look for."""
    commands: dict[str, str] = {}
    if policy.recovery and policy.recovery.is_automatic:
        commands[f"My.{monitor.KNOWS_OUTAGES}"] = "true"
        commands[f"My.{monitor.STALL_TIMEOUT}"] = str(policy.recovery.stall_timeout)
    if policy.recovery and policy.recovery.rules:
        patterns = " ".join(quote(rule.pattern, safe="") for rule in policy.recovery.rules)
        commands[f"My.{monitor.RETRY_PATTERNS}"] = f'"{patterns}"'
    return commands


def add_to_plan(plan: RunPlan, policies: Collection[RetryPolicy]) -> None:
    """Give a run what its jobs' recovery needs."""
    if any(policy.recovery for policy in policies):
        plan.config.setdefault("DAGMAN_QUEUE_UPDATE_INTERVAL", _SECONDS_BETWEEN_UPDATES)
    if any(map(_avoids_machines, policies)):
        plan.scripts[SHUT_OUT_FILE] = ""  # The DAGMan of 23.9 submits no job whose optional file is missing.
