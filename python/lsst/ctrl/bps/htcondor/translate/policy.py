"""Retries and the memory ladder, as expressions that the schedd applies.

Nothing of ours runs beside the jobs, so the rules hold whatever happens to
the machine that submitted them. doc/memory.rst states them in words.
"""

from __future__ import annotations

import dataclasses

from .. import conventions as names
from ..expressions import all_of, any_of


@dataclasses.dataclass(frozen=True, slots=True)
class Policy:
    """When a job runs again, and with how much memory."""

    retries: int = 0
    final_exits: tuple[int, ...] = ()
    """Exit codes after which there is no retry."""

    multiplier: float | None = None
    limit: int | None = None
    """The top of the ladder, given if there is a multiplier."""

    limit_setting: str = "memoryLimit"
    """The setting that `limit` comes from, to tell users which to raise."""

    release: str | None = None
    """The user's own condition for a release."""


def _holds(*reasons: str) -> str:
    return "(" + " + ".join(f"(NumHoldsByReason.{reason} ?: 0)" for reason in reasons) + ")"


def _is_memory(code: str, subcode: str) -> str:
    return "(" + " || ".join(f"{code} =?= {c} && {subcode} =?= {s}" for c, s in names.MEMORY_HOLDS) + ")"


_OUT_OF_TIME = f"HoldReasonCode =?= {names.WALLTIME_HOLD}"
_HELD_BY_POOL = "JobStatus =?= 5" + "".join(f" && HoldReasonCode =!= {code}" for code in names.PERSON_HOLDS)

# Tries that ended badly: exits, and holds that no exit caused. An eviction is
# neither. Holds count even without a start, or such a job would loop for ever.
_POOL_HOLDS = f"((NumHolds ?: 0) - {_holds('UserRequest', 'SubmittedOnHold')})"
_ENDINGS = f"(NumJobCompletions ?: 0) + {_POOL_HOLDS} - {_holds('JobPolicy')}"
_COUNTED = f"max({{{_POOL_HOLDS}, {_ENDINGS}}})"
# The schedd may count one hold of a running job several times, but each try has one shadow.
_TRIES = "max({NumShadowStarts ?: bps_failures_counted, NumJobStarts ?: 0})"
_HELD_IDLE = "JobStatus =?= 5 && LastJobStatus =?= 1"
_FAILURES = f"{_HELD_IDLE} ? bps_failures_counted : min({{bps_failures_counted, {_TRIES}}})"

# The schedd counts holds by code alone, so a disk hold looks like a memory
# hold a start later. But at each start it evaluates "$$([...])" and keeps the
# result as MATCH_EXP_<name>, which gives the ladder a memory: the request and
# the count at the last start. Only holds since then are judged.
_COUNT = _holds("JobOutOfResources", "StartdHeldJob", "JobPolicy")
_CODE, _SUBCODE = "(HoldReasonCode ?: LastHoldReasonCode)", "(HoldReasonSubCode ?: LastHoldReasonSubCode)"
_LOOKALIKE = f"({_CODE} =?= 3 || {_CODE} =?= 21 || {_CODE} =?= 34) && !{_is_memory(_CODE, _SUBCODE)}"
_BEFORE = "MATCH_EXP_bps_holds_at_start"
_NEW = f"({_BEFORE} is undefined ? bps_holds : (bps_holds > int({_BEFORE}) ? 1 : 0))"
_STEPS = f"max({{0, {_NEW} - ({_LOOKALIKE} ? 1 : 0)}})"

_BASE = f"max({{{names.MEMORY_TUNED} ?: {names.MEMORY_BASE}, {names.MEMORY_REACHED} ?: 0}})"
_TOP = f"max({{{names.MEMORY_LIMIT}, {names.MEMORY_TUNED} ?: 0}})"
_STARTED_WITH = f"int(MATCH_EXP_{names.MEMORY_AT_START} ?: {_BASE})"


def _rung(steps: str) -> str:
    return f"{_STARTED_WITH} * pow({names.MEMORY_MULTIPLIER}, {steps})"


def _ladder(policy: Policy, final_exit: str) -> dict[str, str]:
    by_shell = f"ExitCode >= {names.SIGNAL_EXITS[0]} && ExitCode <= {names.SIGNAL_EXITS[-1]}"
    return {
        f"My.{names.MEMORY_MULTIPLIER}": repr(policy.multiplier),
        f"My.{names.MEMORY_LIMIT}": str(policy.limit),
        f"My.{names.MEMORY_LIMIT_SETTING}": f'"{policy.limit_setting}"',
        "My.bps_holds": _COUNT,
        "My.bps_memory_steps": _STEPS,
        "My.bps_holds_at_start": '"$$([bps_holds])"',
        f"My.{names.MEMORY_AT_START}": '"$$([RequestMemory])"',
        "request_memory": f"int(min({{max({{{_BASE}, {_rung('bps_memory_steps')}}}), {_TOP}}}))",
        "on_exit_hold": f"ExitBySignal =?= true || {by_shell} && !({final_exit})",
        "on_exit_hold_subcode": str(names.SIGNAL_HOLD[1]),
        # The readers in rundir/ take the numbers back out of this text.
        "on_exit_hold_reason": (
            'strcat(ExitBySignal ? strcat("Job died of signal ", ExitSignal)'
            ' : strcat("Job ended with exit code (", ExitCode, ")"),'
            ' ", which may mean that its ", RequestMemory, " MiB of memory ran out.")'
        ),
    }


def commands(policy: Policy, has_memory: bool) -> dict[str, str]:
    """Return the submit commands that carry out a policy.

    The job must also have the attribute ``bps_memory`` if ``has_memory``.
    """
    final_exit = " || ".join(f"ExitCode =?= {code}" for code in (0, *policy.final_exits))
    wanted = f"{policy.release} =?= true" if policy.release else None
    result = {"request_memory": _BASE} if has_memory else {}
    room = None
    if has_memory and policy.multiplier:
        result = _ladder(policy, final_exit)
        room = f"!{names.HELD_FOR_MEMORY} || {_rung('max({0, bps_memory_steps - 1})')} < {_TOP}"
    release = f"{names.RETRYABLE} && bps_may_retry"
    hopeless = f"{names.RETRYABLE} && !bps_may_retry || !{names.RETRYABLE} && {_OUT_OF_TIME}"
    return result | {
        "My.JobMaxRetries": str(policy.retries),
        "My.bps_failures_counted": _COUNTED,
        "My.bps_failures": _FAILURES,
        f"My.{names.HELD_FOR_MEMORY}": _is_memory("HoldReasonCode", "HoldReasonSubCode"),
        f"My.{names.RETRYABLE}": any_of(
            names.HELD_FOR_MEMORY, f"HoldReasonCode =?= {names.OUTPUT_HOLD}", wanted
        ),
        "My.bps_may_retry": all_of("bps_failures <= JobMaxRetries", room),
        "on_exit_remove": f"ExitBySignal =!= true && ({final_exit}) || bps_failures > JobMaxRetries",
        "periodic_release": all_of(_HELD_BY_POOL, release),
        "periodic_remove": all_of(_HELD_BY_POOL, hopeless),
    }
