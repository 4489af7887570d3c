"""The rules of ``learned_request.py`` as ClassAd expressions, which the schedd evaluates.

The supervisor only sets the attribute ``bps_memory_learned``. All that makes
this safe is here, in the job's own ad, so it holds whatever becomes of that job.

Beside the request, each start records the *rung* of the user's ladder that the
job stands on. It is 0 for a trial, which stands below the ladder.
``ladder_expressions.py`` explains how a start records a value.
"""

from __future__ import annotations

import re

from .. import conventions
from ..conventions import MEMORY_FIRST, MEMORY_LEARNED
from . import hold_expressions as holds
from . import ladder_expressions as ladder
from .sigterm_expressions import at_last_start, remember_at_start

FREE_FAILURES = "bps_free_failures"
"""The job attribute that holds `_free_failures`."""

# Job attributes that only these expressions use.
_IS_FRESH = "bps_is_fresh"
_RUNG = "bps_memory_rung"
_NEXT_RUNG = "bps_next_rung"

_LAST_REQUEST = f"int(MATCH_EXP_{conventions.MEMORY_AT_START})"
_MOST_REFUSALS = 10
_SUCCEEDED = "ExitBySignal =!= true && ExitCode =?= 0"
_ABOUT_MEMORY = re.compile(r"memory|ResidentSetSize|ImageSize", re.IGNORECASE)
_ABOUT_EARLIER_TRIES = re.compile(
    r"NumJob|NumShadow|NumHolds|NumVacates|JobRunCount|LastHold|ExitCode|ExitBySignal|ExitSignal|ExitStatus"
    r"|RemoteWallClockTime|Cumulative",
    re.IGNORECASE,
)


def speaks_of_earlier_tries(rule: str) -> bool:
    """Say whether a rule may treat a job differently after a trial, as ``NumJobStarts > 2`` does."""
    return _ABOUT_EARLIER_TRIES.search(rule) is not None


def speaks_of_memory(rule: str) -> bool:
    """Say whether a user's or a site's rule may treat a job differently when its request changes."""
    return _ABOUT_MEMORY.search(rule) is not None


def _users_request(limit: str) -> str:
    """Return ``requestMemory``, or the limit if that is lower."""
    return f"min({{{conventions.MEMORY_BASE}, {limit}}})"


def _first_request(limit: str, may_lower: bool) -> str:
    """Return `LearnedRequest.first_request`. It is undefined if nothing is learned, or after a tune.

    For example, with ``[size = 512; of = 2048]`` it is 1024 for a job that asks for 4096.
    """
    size, of = f"{MEMORY_LEARNED}.size", f"{MEMORY_LEARNED}.of"
    if not may_lower:
        size = f"({size} > {of} ? {size} : {of})"
    scaled = f"({_users_request(limit)} * {size} + {of} - 1) / {of}"
    # Only a plain use of the name makes a first learned request move the job to another autocluster.
    applies = f"{conventions.MEMORY_TUNED} is undefined && {MEMORY_LEARNED} isnt undefined"
    return f"{applies} ? {scaled} : undefined"


def _is_fresh() -> str:
    """Return whether nothing has gone wrong with the job yet, and no person has set its request.

    An eviction counts as going wrong, because some pools evict a job for its memory.
    But the schedd also logs one when a machine refuses to start the job, as it
    does if the schedd offers it a slot that fails `slot_requirement`. A few of those do not count.
    """
    was_only_refused = f"(NumJobStarts ?: 0) == 0 && (NumShadowStarts ?: 0) < {_MOST_REFUSALS}"
    conditions = [
        f"{holds.holds_by_pool()} == 0",
        f"((NumJobCompletions ?: 0) == 0 || {_SUCCEEDED})",
        f"(LastVacateTime is undefined || {was_only_refused})",
        f"{conventions.MEMORY_REACHED} is undefined",
        f"{conventions.MEMORY_TUNED} is undefined",
    ]
    return " && ".join(conditions)


def _last_rung() -> str:
    """Return the rung of the last try. Before the first try, the base stands in for it.

    A tune brings a job down by setting its last request to 0, so that bounds the rung.
    """
    return (
        f"({_LAST_REQUEST} is undefined ? {ladder.base()} : min({{{_LAST_REQUEST}, {at_last_start(_RUNG)}}}))"
    )


def _climbed(steps: str) -> str:
    """Return the request that lies ``steps`` rungs above the last try. It is 0 after a trial."""
    return f"{_last_rung()} * pow({conventions.MEMORY_MULTIPLIER}, {steps})"


def _next_rung() -> str:
    """Return the rung for the next try, as in `next_rung`. After a trial, that is at least the base."""
    on_ladder = f"int(max({{{ladder.base()}, {_climbed(ladder.STEPS)}}}))"
    from_slot = f"{ladder.OUTGROWN_SLOT} * {conventions.MEMORY_MULTIPLIER}"
    return f"{ladder.OUTGROWN_SLOT} >= {on_ladder} ? {from_slot} : {on_ladder}"


def _request() -> str:
    """Return the request."""
    when_fresh = f"{_LAST_REQUEST} ?: {MEMORY_FIRST} ?: {conventions.MEMORY_BASE}"
    otherwise = f"max({{{MEMORY_FIRST} ?: 0, {_LAST_REQUEST} ?: 0, {_NEXT_RUNG}}})"
    return ladder.unless_started(
        f"int(min({{{_IS_FRESH} ? ({when_fresh}) : {otherwise}, {ladder.limit()}}}))"
    )


def _is_trial() -> str:
    """Return whether a try that starts now is a trial.

    If ``condor_qedit`` has put a low number in the place of the request, only
    the first try counts as one. Otherwise the job would be retried for ever.
    """
    return f"{_IS_FRESH} && RequestMemory < {_users_request(conventions.MEMORY_LIMIT)}"


def _rung() -> str:
    """Return the rung on which a try that starts now stands, as in `LearnedRequest.first_rung`.

    For example, on a ladder of 1000, 2000 and 4000 it is 2000 for a learned request of 3072.
    """
    users = _users_request(conventions.MEMORY_LIMIT)
    power = f"pow({conventions.MEMORY_MULTIPLIER}, {MEMORY_LEARNED}.rungs)"
    learned = f"({MEMORY_FIRST} is undefined ? 0 : {users} * {power})"
    return f"{_is_trial()} ? 0 : int(max({{{learned}, {_NEXT_RUNG}}}))"


def was_trial() -> str:
    """Return whether the latest try asked for less than the user does."""
    return f"({at_last_start(_RUNG, before_first='-1')} =?= 0)"


def is_held_in_trial() -> str:
    """Return whether a held job was running its trial, and not waiting for the next try."""
    return f"{was_trial()} && !({holds.is_held_while_idle()})"


def trial_has_failed() -> str:
    """Return whether a job that has exited must run again, whatever its exit code.

    For example, Python exits with 1 after a MemoryError, and many users list 1 in ``retryUnlessExit``.
    """
    return f"{was_trial()} && !({_SUCCEEDED})"


def _free_failures() -> str:
    """Return how many of the bad endings that the schedd has counted are due to the trial.

    It is more than 1 if the schedd counted one hold several times. Holds that
    come while the job waits for its next try are not free, or they would never end.
    """
    counted = holds.FAILURES_COUNTED
    of_trial = f"{holds.is_held_while_idle()} ? min({{{counted}, 1}}) : {counted}"
    return f"{was_trial()} ? ({of_trial}) : {at_last_start(FREE_FAILURES)}"


def was_below_limit() -> str:
    """Return whether a job that is held for memory may have another try, as far as the limit goes.

    A job that was raised to the limit may still have the tries in which it
    would have climbed there, because one of those might have succeeded. It has
    none if it has outgrown a slot at or above the limit.
    """
    steps_before_hold = f"max({{0, {ladder.STEPS} - 1}})"
    without_learning = f"{ladder.base()} * pow({conventions.MEMORY_MULTIPLIER}, {holds.FAILURES} - 1)"
    had = f"min({{{_climbed(steps_before_hold)}, {without_learning}}})"
    return f"max({{{had}, {ladder.OUTGROWN_SLOT}}}) < {ladder.limit()}"


def slot_requirement() -> str:
    """Return the requirement that keeps a trial out of the slots that were made for larger jobs.

    The schedd hands a job's slot on to the next job that fits, for 20 minutes
    by default, and so long a lower request would free no memory. A slot that
    is newly made for the job is not judged by this, however a site rounds it up.
    """
    too_large = f"min({{2 * RequestMemory, {conventions.MEMORY_BASE}}})"
    would_waste = f"TARGET.DynamicSlot && TARGET.TotalSlotMemory >= {too_large}"
    return f"({_is_trial()} && {would_waste}) =!= true"


def learning_commands(may_lower: bool) -> dict[str, str]:
    """Return the commands that are added to those of a ladder, or replace them, for a job that learns."""
    return {
        f"My.{MEMORY_FIRST}": _first_request(conventions.MEMORY_LIMIT, may_lower),
        f"My.{_IS_FRESH}": _is_fresh(),
        f"My.{_NEXT_RUNG}": _next_rung(),
        f"My.{_RUNG}": _rung(),
        f"My.{_RUNG}_at_start": remember_at_start(_RUNG),
        f"My.{FREE_FAILURES}": _free_failures(),
        f"My.{FREE_FAILURES}_at_start": remember_at_start(FREE_FAILURES),
        f"My.{holds.FAILURES}": holds.failures(free=FREE_FAILURES),
        "request_memory": _request(),
    }


def commands_without_ladder(limit: int) -> dict[str, str]:
    """Return the commands for a job that learns and has no ladder. Its request can only be raised."""
    return {
        f"My.{MEMORY_FIRST}": _first_request(str(limit), may_lower=False),
        "request_memory": f"max({{{ladder.base()}, min({{{MEMORY_FIRST} ?: 0, {limit}}})}})",
    }
