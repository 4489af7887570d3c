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
from . import ladder_expressions, learned_expressions
from . import recovery_expressions as recovery
from .ladder import Ladder
from .recovery import Recovery
from .sigterm_expressions import has_exited_since_start, sigterm_commands

_MAY_RETRY = "bps_may_retry"

# A failed transfer may be the machine's fault, so even a job without retries gets this many.
_LEAST_TRANSFER_RETRIES = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Learning:
    """How far a job follows what is learned about its label's memory."""

    limit: int
    """The largest learned request, in MiB. With a ladder, this is the ladder's limit."""

    may_lower: bool
    """Whether it may get less than the user asks for. That takes a ladder."""


@dataclasses.dataclass(frozen=True, slots=True)
class RetryPolicy:
    """When a job runs again, and with how much memory."""

    retries: int = 0
    """How many tries may follow the first."""

    final_exits: tuple[int, ...] = ()
    """Exit codes after which there is no retry."""

    ladder: Ladder | None = None
    """The memory ladder. Without one, every try makes the same request."""

    release_conditions: tuple[str, ...] = ()
    """The user's own conditions for releasing a held job, each in parentheses."""

    remove_conditions: tuple[str, ...] = ()
    """The user's own conditions for removing a job, each in parentheses."""

    learning: Learning | None = None
    """`None` if the job's first request is always the user's."""

    recovery: Recovery | None = None
    """`None` if only `retries` and `final_exits` decide whether a job that exits runs again."""

    @property
    def has_trials(self) -> bool:
        """Whether the job's first try may ask for less than the user does, and is then free."""
        return self.learning is not None and self.learning.may_lower


def _is_true(condition: str) -> str:
    """Return whether a user's condition holds, in a form that is always true or false.

    For example, a misspelt attribute makes a condition undefined, and comparing
    text with a number makes it an error. Neither may spread to our own rules.
    """
    return f"ifThenElse({condition}, true, false) =?= true"


def _is_final_exit(policy: RetryPolicy) -> str:
    """Return whether the exit code rules out a retry.

    For example, with ``retryUnlessExit: 2`` it is true of 0 and of 2.
    """
    return " || ".join(f"ExitCode =?= {code}" for code in (0, *policy.final_exits))


def _has_final_exit(policy: RetryPolicy) -> str:
    """Return whether the job has exited, and with a code that rules out a retry."""
    return f"ExitBySignal =!= true && ({_is_final_exit(policy)})"


def _leaves_queue_on_exit(policy: RetryPolicy) -> str:
    """Return whether a job that has exited is finished, for better or worse.

    For example, with two retries it is true after the third exit with code 1.
    """
    is_finished = f"{_has_final_exit(policy)} || {holds.FAILURES} > JobMaxRetries"
    if policy.recovery:
        is_finished += f" || {recovery.has_matched_rule()}"
    if policy.has_trials:
        return all_of(is_finished, f"!({learned_expressions.trial_has_failed()})")
    return is_finished


def _hold_is_retryable(policy: RetryPolicy) -> str:
    """Return whether the current hold is of a kind that a retry may cure.

    For example, it is true of a hold for memory, and false of one for a
    missing input file, unless the user's own condition says otherwise.

    Any hold of a trial is retried, because a site's own rule for memory can have any code.
    """
    output_was_lost = holds.is_held_with_code(conventions.OUTPUT_HOLD)
    user_wants_release = [_is_true(condition) for condition in policy.release_conditions]
    ended_trial = learned_expressions.is_held_in_trial() if policy.has_trials else None
    recovers = any_of(recovery.is_held_for_recovery(), recovery.SENT_ELSEWHERE) if policy.recovery else None
    return any_of(conventions.HELD_FOR_MEMORY, output_was_lost, ended_trial, recovers, *user_wants_release)


def _may_retry(policy: RetryPolicy) -> str:
    """Return whether a held job has a retry left that is worth making.

    For example, it is false after a kill for memory at the top of the ladder,
    however many retries are left.
    """
    conditions = [f"{holds.FAILURES} <= JobMaxRetries"]
    if policy.ladder is not None:
        rules = learned_expressions if policy.learning else ladder_expressions
        conditions.append(f"!{conventions.HELD_FOR_MEMORY} || {rules.was_below_limit()}")
    if policy.recovery is None:
        return all_of(*conditions)
    conditions.append(f"!({recovery.is_held_for_review()} && {_has_failed_for_good(policy)})")
    return any_of(recovery.is_waiting_out_fault(), recovery.SENT_ELSEWHERE, all_of(*conditions))


def _has_failed_for_good(policy: RetryPolicy) -> str:
    """Return whether the job would have left the queue for its exit code, had it not been held for review."""
    return f"{recovery.has_failed_plainly()} && {_has_final_exit(policy)}"


def _is_due(policy: RetryPolicy) -> str:
    """Return whether it is time to end a job's hold."""
    return all_of(holds.has_left_machine(), f"!{recovery.IS_WAITING}" if policy.recovery else None)


def _should_release(policy: RetryPolicy) -> str:
    """Return whether a held job runs again, as after its first kill for memory."""
    is_not_paused = f"{conventions.PAUSED} =!= true" if policy.recovery else None
    may_run = f"{conventions.RETRYABLE} && {_MAY_RETRY}"
    return all_of(holds.is_held_by_pool(), may_run, _is_due(policy), is_not_paused)


def _is_held_without_hope(policy: RetryPolicy) -> str:
    """Return whether a held job fails, so that DAGMan does not wait for it.

    For example, it is true after a kill for memory with no retry left.
    """
    out_of_retries = f"{conventions.RETRYABLE} && !{_MAY_RETRY}"
    out_of_time = f"!{conventions.RETRYABLE} && {holds.is_held_with_code(conventions.WALLTIME_HOLD)}"
    is_hopeless = f"{out_of_retries} || {out_of_time}"
    return all_of(holds.is_held_by_pool(), is_hopeless, _is_due(policy))


def _was_released_without_hope(policy: RetryPolicy) -> str:
    """Return whether the site has released a job that `_is_held_without_hope`.

    The schedd applies SYSTEM_PERIODIC_RELEASE before a job's own
    ``periodic_remove``. For example, a site that releases every memory hold
    would otherwise run a job that never has enough for ever. Holds of the kinds
    below are always released or removed by us, so if it fell to the site to
    release one, then we were about to remove the job. But one
    that waited for a review may have been about to run again.
    """
    was_for_memory = holds.is_memory_hold("LastHoldReasonCode", "LastHoldReasonSubCode", "LastHoldReason")
    other_codes = (conventions.OUTPUT_HOLD, conventions.WALLTIME_HOLD)
    was_ours_to_judge = any_of(was_for_memory, *(f"LastHoldReasonCode =?= {code}" for code in other_codes))
    if policy.recovery and policy.recovery.is_automatic:
        is_hopeless = f"{holds.FAILURES} > JobMaxRetries || {_has_failed_for_good(policy)}"
        # The shadow also asks when the next try ends, and that exit is not the one that was held.
        is_same_exit = f"JobStatus =?= 1 || !({has_exited_since_start()})"
        is_hopeless = all_of(is_hopeless, is_same_exit, f"!({recovery.was_sent_elsewhere()})")
        was_ours_to_judge = f"{recovery.was_held_for_failure()} ? ({is_hopeless}) : ({was_ours_to_judge})"
    return all_of(holds.was_released_by_site(), was_ours_to_judge)


def _transfers_keep_failing() -> str:
    """Return whether a job is evicted again and again, because a file cannot be transferred.

    For example, with 5 retries it is true after the sixth such eviction.
    """
    return holds.failed_transfers_exceed(f"max({{JobMaxRetries, {_LEAST_TRANSFER_RETRIES}}})")


def _should_remove(policy: RetryPolicy) -> str:
    """Return whether the job is taken out of the queue, for our reasons or the user's."""
    # Many users remove every held job. A pause and recovery hold jobs too, and must lose none.
    is_spared = holds.is_paused()
    if policy.recovery:
        is_spared += f" || {recovery.is_held_for_recovery()}"
    user_wants_removal = [
        f"{_is_true(condition)} && !({is_spared})" for condition in policy.remove_conditions
    ]
    without_hope = (_is_held_without_hope(policy), _was_released_without_hope(policy))
    return any_of(*without_hope, _transfers_keep_failing(), *user_wants_removal)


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
    elif policy.learning is not None:
        commands = learned_expressions.commands_without_ladder(policy.learning.limit)
    elif has_memory:
        commands = {"request_memory": ladder_expressions.base()}
    commands |= sigterm_commands()
    commands |= {
        "My.JobMaxRetries": str(policy.retries),
        f"My.{holds.FAILURES_COUNTED}": holds.failures_counted(),
        f"My.{holds.FAILURES}": holds.failures(),
        f"My.{conventions.HELD_FOR_MEMORY}": holds.is_memory_hold(
            "HoldReasonCode", "HoldReasonSubCode", "HoldReason"
        ),
        f"My.{conventions.RETRYABLE}": _hold_is_retryable(policy),
        f"My.{_MAY_RETRY}": _may_retry(policy),
        "on_exit_remove": _leaves_queue_on_exit(policy),
        "periodic_release": _should_release(policy),
        "periodic_remove": _should_remove(policy),
    }
    if policy.ladder is not None and policy.learning is not None:
        commands |= learned_expressions.learning_commands(policy.learning.may_lower)
    if policy.recovery:
        is_trial = learned_expressions.was_trial() if policy.has_trials else None
        commands |= recovery.recovery_commands(policy.recovery, commands, is_run_again_anyway=is_trial)
    return commands
