"""What a job asks for: memory, disk and time, and how often it is tried."""

from __future__ import annotations

from typing import cast

from lsst.ctrl.bps import GenericWorkflowJob

from ..conventions import MEMORY_BASE
from ..errors import BadInputError
from ..memory.ladder import Ladder
from ..memory.retry_policy import RetryPolicy
from .policy_overrides import take_conditions
from .run_context import Context
from .settings import yaml_values
from .settings.label_settings import LabelSettings

MEMORY_BASE_COMMAND = f"My.{MEMORY_BASE}"
"""The submit command that holds ``requestMemory``."""

# The characters of the ways to write zero, such as "0.0", "0e0" and "0:00:00".
_CHARACTERS_OF_ZERO = "0.:+eE "


def is_no_request(size: object) -> bool:
    """Say whether a request is unset or zero. This is called for each job, so it is quick."""
    if isinstance(size, str):
        return not size.strip(_CHARACTERS_OF_ZERO) or yaml_values.is_unset(size)
    return not size


def request_commands(
    context: Context, job: GenericWorkflowJob, settings: LabelSettings, ladder: Ladder | None
) -> dict[str, str]:
    """Return the commands for the requests that may vary between the jobs of a label."""
    fill = settings.lookup.fill
    commands = {}

    memory = yaml_values.integer("requestMemory (MiB)", fill(job.request_memory, "requestMemory"))
    if memory:
        commands[MEMORY_BASE_COMMAND] = str(memory)
        if ladder is not None and memory > ladder.limit:
            context.warn(
                f"{job.label} gets only {ladder.limit} MiB, because its requestMemory is above"
                f" {ladder.limit_setting}. Raise that setting to give it more."
            )

    disk = yaml_values.integer("requestDisk (MB)", fill(job.request_disk, "requestDisk"))
    if disk:
        commands["request_disk"] = f"{disk}M"

    seconds = yaml_values.seconds("requestWalltime", fill(job.request_walltime, "requestWalltime"))
    if seconds:
        # With the name "RequestWalltime", HTCondor would look for a machine that has some.
        commands["My.bps_walltime"] = str(seconds)
        if settings.enforce_walltime:
            commands["allowed_job_duration"] = str(seconds)
    return commands


def _memory_limit(context: Context, settings: LabelSettings) -> int:
    """Return ``memoryLimit``, or else the size of the pool's largest slot."""
    if settings.memory_limit:
        return settings.memory_limit
    pattern = settings.machines_pattern
    limit = context.largest_slot(pattern)
    if not limit:
        raise BadInputError(
            f"No machine matches executeMachinesPattern {pattern!r}. Fix it, or set memoryLimit."
        )
    context.config[".bps_defined.memory_limit"] = limit
    return limit


def _ladder(context: Context, job: GenericWorkflowJob, settings: LabelSettings) -> Ladder | None:
    """Return a job's memory ladder, or `None` if its request never grows."""
    multiplier, own_limit = job.memory_multiplier, job.request_memory_max
    if multiplier is None or multiplier <= 1 or is_no_request(job.request_memory):
        return None
    limit = _memory_limit(context, settings)
    if own_limit and own_limit <= limit:
        return Ladder(multiplier, own_limit, "requestMemoryMax")
    return Ladder(multiplier, limit, "memoryLimit")


def retry_policy(
    context: Context, job: GenericWorkflowJob, settings: LabelSettings, user_commands: dict[str, str]
) -> RetryPolicy:
    """Return the policy that a job's settings ask for. It takes the conditions out of ``user_commands``."""
    # DAGMan sees an exit code only when the job leaves the queue.
    abort_codes = (job.abort_on_value,) if job.abort_on_value else ()
    return RetryPolicy(
        retries=job.number_of_retries or 0,
        final_exits=(*cast(list[int], job.retry_unless_exit), *abort_codes),
        ladder=_ladder(context, job, settings),
        release_conditions=settings.release_conditions + take_conditions("periodic_release", user_commands),
        remove_conditions=take_conditions("periodic_remove", user_commands),
    )
