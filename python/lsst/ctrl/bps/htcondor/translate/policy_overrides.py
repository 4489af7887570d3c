"""What happens when a user's own commands meet our retries and memory ladder.

``periodic_release`` and ``periodic_remove`` are conditions, so the user's and
ours can both apply. Any other command of the user's replaces ours, and gets a
warning that says what is lost.
"""

from __future__ import annotations

from collections.abc import Mapping

from ..conventions import MEMORY_BASE
from ..memory.retry_policy import RetryPolicy, policy_commands
from .run_context import Context
from .settings.condor_profile import CONDITIONS, usual_spelling, without_replaced

# Each of these follows words such as "The command max_retries in profile.condor".
_EFFECTS = {
    "request_memory": (
        "replaces this plugin's memory request, so requestMemory, memoryMultiplier and"
        " 'bps-htcondor tune' have no effect. Remove it, and set requestMemory instead."
    ),
    "on_exit_remove": (
        "replaces this plugin's rule for retries, so numberOfRetries and retryUnlessExit no longer"
        " decide whether a job that exits runs again. Remove it, and use those two settings instead."
    ),
    "on_exit_hold": (
        "replaces the rule that gives more memory to a job that was killed by a signal, and a job that"
        " it holds is retried only if releaseExpr says so. Remove it, and use retryUnlessExit to stop"
        " the retries after an exit code."
    ),
    "on_exit_hold_subcode": (
        "hides that a job was held after a kill by a signal, so the job is not retried with more memory."
        " Remove it, or switch the memory ladder off with 'memoryMultiplier: 1'."
    ),
    "on_exit_hold_reason": (
        "replaces the only record of the signal that killed a job and of its memory request, which"
        " reports and restarts read. Remove it, or switch the memory ladder off with 'memoryMultiplier: 1'."
    ),
    "max_retries": "replaces numberOfRetries, which then has no effect. Remove it, and set numberOfRetries.",
    "retry_until": (
        "ends a job's retries even if numberOfRetries allows more. Remove it, and list the exit codes"
        " in retryUnlessExit instead."
    ),
    "success_exit_code": (
        "ends a job's retries at that exit code, but the job still fails unless the code is 0."
        " Remove it, and list the code in retryUnlessExit instead."
    ),
    "retry_request_memory": (
        "has no effect, because HTCondor ignores it beside this plugin's memory request."
        " Remove it, and set memoryMultiplier and requestMemoryMax instead."
    ),
}
_EFFECTS["retry_request_memory_increase"] = _EFFECTS["retry_request_memory"]
_EFFECTS["retry_request_memory_max"] = _EFFECTS["retry_request_memory"]

_EFFECT_OF_HOLD_WITHOUT_LADDER = (
    "holds a job in place of a retry, and the job then runs again only if releaseExpr says so."
    " Remove it, and use retryUnlessExit to stop the retries after an exit code."
)
_EFFECT_ON_OUR_ATTRIBUTE = (
    "replaces an attribute from which this plugin works out retries and memory requests. Remove it,"
    " and use numberOfRetries, requestMemory, memoryMultiplier and requestMemoryMax instead."
)


def is_about_policy(key: str) -> bool:
    """Say whether a command or an attribute is HTCondor's own way to set a retry policy."""
    command = usual_spelling(key)
    return command in CONDITIONS or command in _EFFECTS


def commands_against_policy(policy: RetryPolicy, user_commands: Mapping[str, str]) -> list[str]:
    """Return those of the user's commands that replace a part of a policy."""
    ours = {usual_spelling(key) for key in (*policy_commands(policy, has_memory=True), f"My.{MEMORY_BASE}")}
    return [key for key in user_commands if is_about_policy(key) or usual_spelling(key) in ours]


def take_conditions(command: str, user_commands: dict[str, str]) -> tuple[str, ...]:
    """Remove a command from the user's, under all of its spellings, and return its conditions."""
    texts = [user_commands.pop(key) for key in list(user_commands) if usual_spelling(key) == command]
    return tuple(f"({text})" for text in texts if text)


def _effect(command: str, policy: RetryPolicy, ours: Mapping[str, str]) -> str | None:
    """Return what a job loses by a user's command, or `None` if it loses nothing."""
    our_commands = {usual_spelling(key) for key in ours}
    if command == "on_exit_hold" and policy.ladder is None:
        return _EFFECT_OF_HOLD_WITHOUT_LADDER if policy.retries else None
    if command in ("retry_until", "success_exit_code"):
        return _EFFECTS[command] if policy.retries else None
    if command.startswith("retry_request_memory"):
        return _EFFECTS.get(command) if "request_memory" in our_commands else None
    if command in our_commands:
        return _EFFECTS.get(command, _EFFECT_ON_OUR_ATTRIBUTE)
    return None


def remaining_policy_commands(
    context: Context, policy: RetryPolicy, has_memory: bool, user_commands: Mapping[str, str]
) -> dict[str, str]:
    """Return the commands of a policy that the user's leave in force, and warn of the rest.

    Parameters
    ----------
    context : `Context`
        The run, which gets one warning for each command.
    policy : `RetryPolicy`
        The job's policy.
    has_memory : `bool`
        Whether the job has a memory request.
    user_commands : `~collections.abc.Mapping` [`str`, `str`]
        The user's commands, after `take_conditions`.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        Our commands.
    """
    ours = policy_commands(policy, has_memory)
    for key in user_commands:
        command = usual_spelling(key)
        effect = _effect(command, policy, ours)
        if effect is None:
            continue
        if key.startswith("My."):
            what = f"The attribute {key.removeprefix('My.')} in profile.condor or attrs"
        else:
            what = f"The command {key} in profile.condor"
        context.warn(f"{what} {effect}", topic=command)

    if any(usual_spelling(key) == "on_exit_hold" for key in user_commands):
        # These would make the user's holds look like kills for memory.
        ours.pop("on_exit_hold_subcode", None)
        ours.pop("on_exit_hold_reason", None)
    return without_replaced(ours, user_commands)
