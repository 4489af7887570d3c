"""What a job asks for: memory, disk and time, and how often it is tried."""

from __future__ import annotations

import re

from lsst.ctrl.bps import GenericWorkflowJob

from ..conventions import MEMORY_BASE
from ..errors import BadInputError
from ..memory.ladder import Ladder
from ..memory.retry_policy import RetryPolicy
from .run_context import Context
from .settings import yaml_values
from .settings.label_settings import LabelSettings

MEMORY_BASE_COMMAND = f"My.{MEMORY_BASE}"
"""The submit command that holds ``requestMemory``."""

_CLOCK_TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d))?")
# The characters of the ways to write zero, such as "0.0", "0e0" and "0:00:00".
_CHARACTERS_OF_ZERO = "0.:+eE "


def is_no_request(size: object) -> bool:
    """Say whether a request is unset or zero. This is called for each job, so it is quick."""
    if isinstance(size, str):
        return not size.strip(_CHARACTERS_OF_ZERO) or yaml_values.is_unset(size)
    return not size


def walltime_seconds(name: str, value: object) -> int | None:
    """Return a wall time that is given in seconds, as minutes:seconds or as hours:minutes:seconds."""
    clock = _CLOCK_TIME.fullmatch(value) if isinstance(value, str) else None
    if clock is None:
        return yaml_values.integer(f"{name} (seconds)", value)
    hours, minutes, seconds = map(int, clock.groups() if clock[3] else ("0", clock[1], clock[2]))
    return hours * 3600 + minutes * 60 + seconds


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

    seconds = walltime_seconds("requestWalltime", fill(job.request_walltime, "requestWalltime"))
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
    multiplier = yaml_values.number("memoryMultiplier", job.memory_multiplier)
    own_limit = yaml_values.integer("requestMemoryMax (MiB)", job.request_memory_max)
    if multiplier is None or multiplier <= 1 or is_no_request(job.request_memory):
        return None
    limit = _memory_limit(context, settings)
    if own_limit and own_limit <= limit:
        return Ladder(multiplier, own_limit, "requestMemoryMax")
    return Ladder(multiplier, limit, "memoryLimit")


def retry_policy(context: Context, job: GenericWorkflowJob, settings: LabelSettings) -> RetryPolicy:
    """Return the policy that a job's settings ask for."""
    final_exits = yaml_values.exit_codes("retryUnlessExit", job.retry_unless_exit)
    abort_code = yaml_values.exit_code("abortOnValue", job.abort_on_value)
    if abort_code:
        # DAGMan sees an exit code only when the job leaves the queue.
        final_exits += (abort_code,)
    return RetryPolicy(
        retries=yaml_values.integer("numberOfRetries", job.number_of_retries) or 0,
        final_exits=final_exits,
        ladder=_ladder(context, job, settings),
        release_conditions=(settings.release_condition,) if settings.release_condition else (),
    )
