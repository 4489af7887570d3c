"""Waiting out passing faults, and holding failed tries for review, as expressions that the schedd applies.

A try that has ended badly is turned into a hold, whose subcode says what comes next:

- A *wait* follows an error that matches a rule. The job is released when the wait is over.
- After a *hang* or any other failure, the job waits a little for the supervisor's review. It is
  then released or removed as its retries say, unless the review gives it another try elsewhere.

The monitor sets the attributes in ``monitor/interface.py``, and the supervisor sets `REVIEW`, `EXCUSED` and
`SHUT_OUT`. Any of them may be missing, and the job then ends as it would have without recovery.
"""

from __future__ import annotations

import signal
from collections.abc import Collection, Mapping

from .. import conventions
from ..expressions import all_of, any_of, string
from ..monitor import interface as monitor
from . import hold_expressions as holds
from . import ladder_expressions
from .recovery import REVIEW_SECONDS, Recovery
from .sigterm_expressions import has_exited_since_start, last_exit_is_excused

REVIEW = "bps_review"
"""The job attribute that holds a `review`."""

EXCUSED = "bps_excused"
"""The job attribute that says how many of the job's tries have failed on machines that were shut out."""

SHUT_OUT = "bps_is_shut_out"
"""The job attribute that holds `is_shut_out`."""

IS_WAITING = "bps_is_waiting"
"""The job attribute that says whether it is too early to end the job's hold."""

SENT_ELSEWHERE = "bps_is_sent_elsewhere"
"""The job attribute that holds `_is_sent_elsewhere`."""

# Job attributes that only these expressions use.
_WAIT_SECONDS = "bps_wait_seconds"
_SUBCODE = "bps_subcode_of_exit"
_MATCHED = "bps_exit_matched_rule"

RECOVERS = f"{_MATCHED} isnt undefined"
"""The condition for the jobs that have a `Recovery`."""

IS_MARKED_AS_PAUSED = f"{conventions.PAUSED} =?= true"
"""The condition for those that ``pause`` has marked, so that their own rules do not release them."""

_WAIT, _HANG, _REVIEW = (subcode for _, subcode in conventions.RECOVERY_HOLDS)
_, _SIGNAL = conventions.SIGNAL_HOLD
_HAS_FAILED = "(ExitBySignal =?= true || ExitCode =!= 0)"
_IS_REPORTED = f"{monitor.EXIT} =?= NumJobCompletions && {_HAS_FAILED}"
_IS_REVIEWED = f"{REVIEW}.tries =?= NumShadowStarts"
_SECONDS_HELD = "time() - EnteredCurrentStatus"


def review(tries: int, avoided: Collection[str], until: int) -> str:
    """Return the supervisor's verdict on a job that the schedd has tried to start so many times.

    If it names machines, the job gets another try whatever its retries say, and avoids them until a
    time. For example, ``[tries = 1; avoid = {"node3"}; until = 1800000000]``.
    """
    machines = ", ".join(map(string, sorted(avoided)))
    return f"[tries = {tries}; avoid = {{{machines}}}; until = {until}]"


def is_shut_out(ends: Mapping[str, int]) -> str:
    """Return whether a machine is one of some that are shut out, each until a time."""
    return any_of(*(f"time() < {ends[name]} && TARGET.Machine == {string(name)}" for name in sorted(ends)))


def machine_requirement() -> str:
    """Return the requirement that keeps a job off some machines. It lapses without the supervisor."""
    is_avoided = f"time() < {REVIEW}.until && member(TARGET.Machine, {REVIEW}.avoid)"
    # Only a plain use of the name makes a first review move the job out of the other jobs' autocluster.
    return f"({REVIEW} isnt undefined && {is_avoided} || {SHUT_OUT}) =!= true"


def _is_held_as(*subcodes: int, prefix: str = "") -> str:
    """Return whether the job's own rule has held it with one of some subcodes."""
    listed = ", ".join(map(str, subcodes))
    return f"({prefix}HoldReasonCode =?= 3 && member({prefix}HoldReasonSubCode, {{{listed}}}) =?= true)"


def is_waiting_out_fault() -> str:
    """Return whether the job's hold is a wait."""
    return _is_held_as(_WAIT)


def is_held_for_recovery() -> str:
    """Return whether the job has one of the holds that it would not have without recovery."""
    return _is_held_as(_WAIT, _HANG, _REVIEW)


def was_held_for_failure() -> str:
    """Return whether the hold from which the job was released came of a hang or another failed exit."""
    return _is_held_as(_HANG, _REVIEW, _SIGNAL, prefix="Last")


def is_held_for_review() -> str:
    """Return whether the job's hold is one that the supervisor reviews. A kill for memory is not."""
    number = signal.SIGKILL.value
    was_killed = f"(ExitBySignal =?= true ? ExitSignal : ExitCode - 128) =?= {number}"
    return f"({_is_held_as(_HANG, _REVIEW)} || {_is_held_as(_SIGNAL)} && !({was_killed}))"


def _may_be_sent_elsewhere() -> str:
    """Return whether the job is held for a failure that a review may blame on the machine.

    A machine that could not start the job may be to blame too. Otherwise that hold waits for a person.
    """
    codes = ", ".join(map(str, conventions.START_HOLDS))
    return f"{is_held_for_review()} || member(HoldReasonCode, {{{codes}}}) =?= true"


def _is_sent_elsewhere() -> str:
    """Return whether the job is held for a failure that the review blames on the machine."""
    return all_of(_may_be_sent_elsewhere(), f"{_IS_REVIEWED} && size({REVIEW}.avoid) > 0")


def was_sent_elsewhere() -> str:
    """Return whether a review has blamed the machine for the try before the one that is under way or due."""
    return f"({REVIEW}.tries + 1 >= NumShadowStarts && size({REVIEW}.avoid) > 0) =?= true"


def has_failed_plainly() -> str:
    """Return whether the latest exit was a failure that only ``numberOfRetries`` and its code can retry."""
    return f"{_SUBCODE} =?= {_REVIEW}"


def has_matched_rule() -> str:
    """Return whether the latest exit came of an error that a rule knows. Without a wait, the job fails."""
    return _MATCHED


def _may_wait(recovery: Recovery) -> str:
    """Return whether an error that has matched gets another try.

    A clustered job may match several rules, and one that allows a try is enough.
    """
    allowed = [f"{monitor.COUNTS}[0] > 0"] if recovery.is_automatic else []
    for number, rule in enumerate(recovery.rules, start=1):
        count = f"{monitor.COUNTS}[{number}]"
        allowed.append(f"{count} > 0" + ("" if rule.retries is None else f" && {count} <= {rule.retries}"))
    return f"({monitor.LASTED} < {recovery.patience} && ({any_of(*allowed)})) =?= true"


def _wait_seconds(recovery: Recovery) -> str:
    """Return how long the job waits.

    The wait doubles each time, and does not reach beyond the patience. Up to half of it is
    added, by a share that differs between jobs, so that they do not all return at once.
    """
    doubled = f"{recovery.first_wait} * pow(2, min({{{monitor.IN_A_ROW} - 1, 30}}))"
    bounded = f"min({{{doubled}, {recovery.longest_wait}, {recovery.patience} - {monitor.LASTED}}})"
    return f"int({bounded} * (1 + (ClusterId * 37 + {monitor.IN_A_ROW} * 61) % 100 / 200.0))"


def _subcode(recovery: Recovery, died_of_signal: str | None, is_run_again_anyway: str | None) -> str:
    """Return the subcode of the hold that the latest exit leads to, or 0 if it leads to none."""
    cases = [(_MATCHED, f"({_may_wait(recovery)} ? {_WAIT} : 0)")]
    if recovery.is_automatic:
        cases.append((f"{_IS_REPORTED} && {monitor.HUNG} =?= true", str(_HANG)))
    if died_of_signal:
        cases.append((f"({died_of_signal}) =?= true", str(_SIGNAL)))
    if recovery.is_automatic:
        aborts = recovery.abort_exit and f"ExitBySignal =!= true && ExitCode =?= {recovery.abort_exit}"
        needs_none = any_of(last_exit_is_excused(), is_run_again_anyway, aborts or None)
        cases.append((f"{_HAS_FAILED} && !({needs_none})", str(_REVIEW)))
    return "".join(f"{condition} ? {subcode} : " for condition, subcode in cases) + "0"


def _hold_reason(recovery: Recovery) -> str:
    """Return the reason for one of these holds. ``rundir/`` reads its numbers, so it is part of the format.

    For example: "Job ended with exit code (1) within its 128 MiB, and waits 240 s to run again: OSError".
    """
    wait = f'strcat(", and waits ", {_WAIT_SECONDS}, " s to run again: ", {monitor.ERROR} ?: "")'
    hang = f'", because the monitor stopped it after {recovery.stall_timeout} s without progress."'
    rest = (
        f'{_SUBCODE} == {_WAIT} ? {wait} : {_SUBCODE} == {_HANG} ? {hang} : ", and that is being reviewed."'
    )
    return (
        f'strcat({ladder_expressions.ending_in_words()}, " within its ", RequestMemory ?: 0, " MiB", {rest})'
    )


def recovery_commands(
    recovery: Recovery, others: Mapping[str, str], is_run_again_anyway: str | None
) -> dict[str, str]:
    """Return the commands that are added to a job's others, or replace them.

    Parameters
    ----------
    recovery : `Recovery`
        What the job gets over.
    others : `~collections.abc.Mapping` [`str`, `str`]
        Its other commands. Those of a ladder hold a job that has died of a signal.
    is_run_again_anyway : `str` or `None`
        Whether a try that has failed is followed by a free one, and so needs no review.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands.
    """
    reason = _hold_reason(recovery)
    if "on_exit_hold_reason" in others:
        reason = f"{_SUBCODE} == {_SIGNAL} ? {others['on_exit_hold_reason']} : {reason}"
    awaits_review = all_of(
        _may_be_sent_elsewhere(), f"!({_IS_REVIEWED})", f"{_SECONDS_HELD} < {REVIEW_SECONDS}"
    )
    awaits_end_of_wait = f"{is_waiting_out_fault()} && {_SECONDS_HELD} < ({_WAIT_SECONDS} ?: 0)"
    return {
        f"My.{_MATCHED}": f"({_IS_REPORTED} && {monitor.IN_A_ROW} > 0) =?= true",
        f"My.{_SUBCODE}": _subcode(recovery, others.get("on_exit_hold"), is_run_again_anyway),
        f"My.{_WAIT_SECONDS}": _wait_seconds(recovery),
        f"My.{SENT_ELSEWHERE}": _is_sent_elsewhere(),
        f"My.{IS_WAITING}": any_of(awaits_end_of_wait, awaits_review if recovery.is_automatic else None),
        f"My.{holds.FREE_TRIES}": f"({monitor.TOTAL} ?: 0) + ({EXCUSED} ?: 0)",
        # A person's hold would hide which kind of hold came before it.
        f"My.{ladder_expressions.STAYS}": f"{has_exited_since_start()} && {_SUBCODE} != {_SIGNAL}",
        "on_exit_hold": f"{_SUBCODE} != 0",
        "on_exit_hold_subcode": _SUBCODE,
        "on_exit_hold_reason": reason,
    }
