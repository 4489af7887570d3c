"""ClassAd expressions that tell holds apart and count a job's failed tries.

Two operators appear throughout. ``a ?: b`` is ``a``, or ``b`` if ``a`` is
undefined. ``a =?= b`` is like ``a == b``, but is false and not undefined when
one side is missing; ``=!=`` is its opposite.
"""

from __future__ import annotations

from .. import conventions
from .sigterm_expressions import excused_exits

FAILURES = "bps_failures"
"""The job attribute that holds `failures`."""

FAILURES_COUNTED = "bps_failures_counted"
"""The job attribute that holds `failures_counted`."""

FREE_TRIES = "bps_free_tries"
"""The job attribute that says how many tries ended badly at no cost. Only a job that recovers has it."""

_IS_HELD = "JobStatus =?= 5"
_IS_IDLE_OR_RUNNING = "(JobStatus =?= 1 || JobStatus =?= 2)"
_WAS_IDLE = "LastJobStatus =?= 1"


def count_of_holds(*reasons: str) -> str:
    """Return how often the job was held for these reasons, as the schedd names them.

    For example, ``count_of_holds("UserRequest")`` is 2 after ``condor_hold``
    has been used twice on the job.
    """
    counts = [f"(NumHoldsByReason.{reason} ?: 0)" for reason in reasons]
    return "(" + " + ".join(counts) + ")"


def is_memory_hold(code: str, subcode: str, reason: str) -> str:
    """Return whether a hold means a lack of memory, given expressions for its three parts.

    For example, it is true of 34/102 (memory) and false of 34/104 (disk).
    Before HTCondor 24.0.12 both were 34/0, and only the reason differs.
    """
    # Each job's ad carries this several times, so it is kept short.
    known = ", ".join(f'"{first}/{second}"' for first, second in conventions.MEMORY_HOLDS)
    has_known_codes = f'member(strcat({code}, "/", {subcode}), {{{known}}}) =?= true'
    is_for_disk = f'{subcode} =?= 0 && regexp("request_disk", {reason}) =?= true'
    return f"({has_known_codes} && !({is_for_disk}))"


def is_held_with_code(code: int) -> str:
    """Return whether the current hold has this code, such as 12 for lost output."""
    return f"HoldReasonCode =?= {code}"


def is_held_by_pool() -> str:
    """Return whether the job is held, and not because a person wanted it so.

    For example, it is true after a kill for memory, and false after ``condor_hold``.
    """
    not_by_person = [f"HoldReasonCode =!= {code}" for code in conventions.PERSON_HOLDS]
    return " && ".join([_IS_HELD, *not_by_person])


def has_left_machine() -> str:
    """Return whether the shadow of a held job has exited, which is when the schedd forgets its machine.

    A hold that is ended sooner may go unlogged, or be applied once more, to the next try.
    """
    return "RemoteHost is undefined || time() - EnteredCurrentStatus > 600"


def is_paused() -> str:
    """Return whether ``bps-htcondor pause`` holds the job. It is false after a plain ``condor_hold``."""
    return f'{_IS_HELD} && regexp("^{conventions.PAUSE_REASON}", HoldReason) =?= true'


def was_released_by_site() -> str:
    """Return whether the job is idle or running because a rule of the site's released it.

    For example, it is false after ``condor_release``. It is also false if our
    own ``periodic_release`` was true, because the schedd asks that one first.
    """
    return f'{_IS_IDLE_OR_RUNNING} && regexp("SYSTEM_PERIODIC_RELEASE", ReleaseReason) =?= true'


def failed_transfers_exceed(limit: str) -> str:
    """Return whether the job was evicted more than ``limit`` times for a failed transfer.

    Since HTCondor 25.8.2, a transfer plugin that fails evicts the job, where it
    used to hold it. The schedd counts a hold as an eviction too, so those are
    taken off. For example, three such evictions and one such hold count as 3.
    """
    reasons = ("TransferInputError", "TransferOutputError")
    evictions = " + ".join(f"(NumVacatesByReason.{reason} ?: 0)" for reason in reasons)
    return f"{_IS_IDLE_OR_RUNNING} && {evictions} - {count_of_holds(*reasons)} > {limit}"


def holds_by_pool() -> str:
    """Return the number of holds that no person asked for.

    For example, it is 1 after one kill for memory and one ``condor_hold``.
    """
    by_person = count_of_holds("UserRequest", "SubmittedOnHold")
    return f"((NumHolds ?: 0) - {by_person})"


def _exits_and_holds() -> str:
    """Return the number of times that the job exited or was held by the pool.

    A job that dies of a signal exits and is then held by its own policy. That
    is one ending, so holds by the job's policy are taken off. For example, it
    is 2 after an exit with code 3 and a death by signal 9. Exits that came
    with the end of a glidein are left out.

    The schedd counts no exits in the local universe. Nothing evicts a job
    there, so each of its starts is taken for an exit.
    """
    counted = f"(JobUniverse =?= {conventions.LOCAL_UNIVERSE} ? NumShadowStarts : NumJobCompletions)"
    exits = f"({counted} ?: 0) - {excused_exits()}"
    return f"{exits} + {holds_by_pool()} - {count_of_holds('JobPolicy')}"


def failures_counted() -> str:
    """Return the number of bad endings, going by the schedd's counters alone.

    An eviction is neither an exit nor a hold, so it does not count. A user's
    ``periodic_hold`` is a hold by the job's policy that no exit came before,
    which `_exits_and_holds` misses. For example, after three of those the
    result is still 3, because it is never below the number of holds.
    """
    return f"max({{{holds_by_pool()}, {_exits_and_holds()}}}) - ({FREE_TRIES} ?: 0)"


def _tries() -> str:
    """Return the number of times that the schedd tried to start the job, apart from the free tries.

    Each try has one shadow process. For example, it is 1 for a job whose
    input could not be transferred, although that job never started.
    """
    free = f"({FREE_TRIES} ?: 0)"
    return f"max({{(NumShadowStarts - {free}) ?: {FAILURES_COUNTED}, (NumJobStarts ?: 0) - {free}}})"


def is_held_while_idle() -> str:
    """Return whether the job is held, and was waiting for a machine when that happened."""
    return f"{_IS_HELD} && {_WAS_IDLE}"


def failures(free: str | None = None) -> str:
    """Return the number of tries that ended badly, which ``numberOfRetries`` bounds.

    The schedd may count one hold of a running job several times. For example,
    ``NumHolds`` can be 3 after a single try, and the result is then 1.

    A job that is held while it is idle has had no try. Its holds count in
    full, or it would be held and released for ever.

    ``free`` is the part of `failures_counted` that comes from one try which does not count.
    """
    counted, tries = FAILURES_COUNTED, _tries()
    if free:
        counted = f"{counted} - {free}"
        tries = f"{tries} - min({{{free}, 1}})"
    return f"{is_held_while_idle()} ? {counted} : min({{{counted}, {tries}}})"
