"""Whether a job is tried again, as expressions that the schedd applies.

A try that fails ends in one of two ways. If the job exits, ``on_exit_remove``
decides whether it leaves the queue or runs again. If it is held,
``periodic_release`` runs it again, and ``periodic_remove`` makes it fail. A
hold that neither of them takes up waits for a person.

doc/memory.rst states the rules in words.
"""

from __future__ import annotations

import dataclasses

from .. import conventions
from ..expressions import all_of, any_of
from . import hold_expressions as holds
from . import ladder_expressions
from .ladder import Ladder

_MAY_RETRY = "bps_may_retry"


@dataclasses.dataclass(frozen=True, slots=True)
class RetryPolicy:
    """When a job runs again, and with how much memory."""

    retries: int = 0
    """How many tries may follow the first."""

    final_exits: tuple[int, ...] = ()
    """Exit codes after which there is no retry."""

    ladder: Ladder | None = None
    """The memory ladder. Without one, every try makes the same request."""

    release: str | None = None
    """The user's own condition for a release, in parentheses."""


def _is_final_exit(policy: RetryPolicy) -> str:
    """Return whether the exit code rules out a retry.

    For example, with ``retryUnlessExit: 2`` it is true of 0 and of 2.
    """
    return " || ".join(f"ExitCode =?= {code}" for code in (0, *policy.final_exits))


def _leaves_queue_on_exit(policy: RetryPolicy) -> str:
    """Return whether a job that has exited is finished, for better or worse.

    For example, with two retries it is true after the third exit with code 1.
    """
    ended_for_good = f"ExitBySignal =!= true && ({_is_final_exit(policy)})"
    return f"{ended_for_good} || {holds.FAILURES} > JobMaxRetries"


def _hold_is_retryable(policy: RetryPolicy) -> str:
    """Return whether the current hold is of a kind that a retry may cure.

    For example, it is true of a hold for memory, and false of one for a
    missing input file, unless the user's own condition says otherwise.
    """
    output_was_lost = holds.is_held_with_code(conventions.OUTPUT_HOLD)
    user_wants_release = f"{policy.release} =?= true" if policy.release else None
    return any_of(conventions.HELD_FOR_MEMORY, output_was_lost, user_wants_release)


def _may_retry(policy: RetryPolicy) -> str:
    """Return whether a held job has a retry left that is worth making.

    For example, it is false after a kill for memory at the top of the ladder,
    however many retries are left.
    """
    has_retries_left = f"{holds.FAILURES} <= JobMaxRetries"
    if policy.ladder is None:
        return all_of(has_retries_left)
    can_get_enough_memory = f"!{conventions.HELD_FOR_MEMORY} || {ladder_expressions.was_below_limit()}"
    return all_of(has_retries_left, can_get_enough_memory)


def _should_release() -> str:
    """Return whether a held job runs again, as after its first kill for memory."""
    return all_of(holds.is_held_by_pool(), f"{conventions.RETRYABLE} && {_MAY_RETRY}")


def _should_remove() -> str:
    """Return whether a held job fails, so that DAGMan does not wait for it.

    For example, it is true after a kill for memory with no retry left.
    """
    out_of_retries = f"{conventions.RETRYABLE} && !{_MAY_RETRY}"
    out_of_time = f"!{conventions.RETRYABLE} && {holds.is_held_with_code(conventions.WALLTIME_HOLD)}"
    return all_of(holds.is_held_by_pool(), f"{out_of_retries} || {out_of_time}")


def policy_commands(policy: RetryPolicy, has_memory: bool) -> dict[str, str]:
    """Return the submit commands that carry out a policy.

    Parameters
    ----------
    policy : `RetryPolicy`
        The policy.
    has_memory : `bool`
        Whether the job has a memory request, in the attribute ``bps_memory``.
        A job with a ladder always has one.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands.
    """
    commands = {}
    if policy.ladder is not None:
        commands = ladder_expressions.ladder_commands(policy.ladder, _is_final_exit(policy))
    elif has_memory:
        commands = {"request_memory": ladder_expressions.base()}
    return commands | {
        "My.JobMaxRetries": str(policy.retries),
        f"My.{holds.FAILURES_COUNTED}": holds.failures_counted(),
        f"My.{holds.FAILURES}": holds.failures(),
        f"My.{conventions.HELD_FOR_MEMORY}": holds.is_memory_hold("HoldReasonCode", "HoldReasonSubCode"),
        f"My.{conventions.RETRYABLE}": _hold_is_retryable(policy),
        f"My.{_MAY_RETRY}": _may_retry(policy),
        "on_exit_remove": _leaves_queue_on_exit(policy),
        "periodic_release": _should_release(),
        "periodic_remove": _should_remove(),
    }
