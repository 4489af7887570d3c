"""The memory ladder as ClassAd expressions, which the schedd evaluates.

They give the same requests as `.ladder.Ladder`. The idea is::

    request = request of the last try * multiplier ** steps

Here ``steps`` is 1 if the last try was killed for memory, and 0 if not. The
result is kept between the base and the limit. If the machine held the job for
exceeding a slot larger than its request, that slot stands in for the request.

An expression cannot store a value, so how does it know the last request? At
each start, the schedd evaluates any attribute of the form ``"$$([...])"``, and
keeps the result as text in ``MATCH_EXP_<attribute>``. We have it keep the
request, the slot's size and the count of holds, and judge only the holds that came since.

``hold_expressions.py`` explains the operators ``?:`` and ``=?=``.
"""

from __future__ import annotations

from .. import conventions
from .hold_expressions import count_of_holds, is_memory_hold
from .ladder import Ladder
from .sigterm_expressions import last_exit_is_excused, remember_at_start

# Job attributes that only these expressions use.
_HOLDS = "bps_holds"
_HOLDS_AT_START = "bps_holds_at_start"

STEPS = "bps_memory_steps"
"""The job attribute that holds `_steps`."""

OUTGROWN_SLOT = "bps_outgrown_slot"
"""The job attribute that holds `_outgrown_slot`."""

STAYS = "bps_memory_stays"
"""The job attribute that says that the last try's hold was not for memory. Only recovery sets it."""

_LAST_HOLD_CODE = "(HoldReasonCode ?: LastHoldReasonCode)"


def base() -> str:
    """Return the least that the job asks for.

    That is ``requestMemory``, unless a tune has replaced it or a restart has
    recorded a higher rung. For example, it is 512 for a job that was
    submitted with 128, and had reached 512 before the run was restarted.
    """
    configured = f"{conventions.MEMORY_TUNED} ?: {conventions.MEMORY_BASE}"
    reached = f"{conventions.MEMORY_REACHED} ?: 0"
    return f"max({{{configured}, {reached}}})"


def limit() -> str:
    """Return the most that the job asks for, as in `Ladder.tuned`.

    For example, a limit of 1000 becomes 2000 when the job is tuned to 2000.
    """
    return f"max({{{conventions.MEMORY_LIMIT}, {conventions.MEMORY_TUNED} ?: 0}})"


def _remembered(attribute: str) -> str:
    """Return the name under which `remember_at_start` keeps an attribute."""
    return f"MATCH_EXP_{attribute}"


def _holds_that_may_be_memory() -> str:
    """Return the number of holds whose code a lack of memory can have.

    The schedd counts holds by code, and not by subcode. For example, a hold
    for memory (34/102) and one for disk (34/104) together give 2.
    """
    return count_of_holds("JobOutOfResources", "StartdHeldJob", "JobPolicy")


def _holds_since_start() -> str:
    """Return how many of `_holds_that_may_be_memory` came since the last start.

    A try ends only once, but the schedd may count its hold several times. For
    example, the result is 1 if the count has gone from 2 to 5. If no start was
    recorded, all holds count.
    """
    at_start = _remembered(_HOLDS_AT_START)
    one_if_more = f"({_HOLDS} > int({at_start}) ? 1 : 0)"
    return f"({at_start} is undefined ? {_HOLDS} : {one_if_more})"


def _last_hold_only_looks_like_memory() -> str:
    """Return whether the latest hold was counted, but had another cause.

    For example, it is true after a hold for disk (34/104). A release moves
    the codes and the reason to attributes whose names begin with ``Last``.
    """
    code = _LAST_HOLD_CODE
    subcode = "(HoldReasonSubCode ?: LastHoldReasonSubCode)"
    reason = "(HoldReason ?: LastHoldReason)"
    counted_codes = sorted({memory_code for memory_code, _ in conventions.MEMORY_HOLDS})
    was_counted = f"member({code}, {{{', '.join(map(str, counted_codes))}}}) =?= true"
    return f"{was_counted} && !{is_memory_hold(code, subcode, reason)}"


def _steps() -> str:
    """Return how many rungs the job climbs from the request of its last try.

    For example, it is 1 after a kill for memory, and 0 after a hold for disk,
    an eviction or an ordinary failure.
    """
    other_holds = f"({_last_hold_only_looks_like_memory()} ? 1 : 0)"
    return f"{STAYS} =?= true ? 0 : max({{0, {_holds_since_start()} - {other_holds}}})"


def _outgrown_slot() -> str:
    """Return the size of the last try's slot, if the machine found the job too large for it, or else 0.

    For example, it is 1024 after a hold 34/102 in a slot of that size, and 0
    after a death by signal there, which is a hold 3/34.

    A person's hold replaces the code. The job then climbs from its request,
    which costs less than to send it past a slot that it may never have filled.
    """
    codes = ", ".join(map(str, sorted({code for code, _ in conventions.SLOT_HOLDS})))
    is_outgrown = f"{STEPS} > 0 && member({_LAST_HOLD_CODE}, {{{codes}}}) =?= true"
    return f"{is_outgrown} ? int({_remembered(conventions.MEMORY_SLOT_AT_START)} ?: 0) : 0"


def unless_started(of_next_try: str) -> str:
    """Return the request of the next try or, in the copies of the ad that belong to one try, of that try.

    In those copies the recorded request has become a number. Otherwise the end
    of a try would change the request before it is logged, and the log would
    show the wrong one.
    """
    of_this_try = f"int({conventions.MEMORY_AT_START})"
    return f"isInteger({of_this_try}) ? {of_this_try} : {of_next_try}"


def _rung(steps: str) -> str:
    """Return the request that lies ``steps`` rungs above that of the last try.

    For example, one step from 256 with a multiplier of 2 is 512. Before the
    first try, the base stands in for the last request.
    """
    last_request = f"int({_remembered(conventions.MEMORY_AT_START)} ?: {base()})"
    return f"max({{{last_request}, {OUTGROWN_SLOT}}}) * pow({conventions.MEMORY_MULTIPLIER}, {steps})"


def _request() -> str:
    """Return the request, as in `Ladder.first_request` and `Ladder.next_request`.

    For example, a step from 256 to 512 gives 384 if that is the limit.
    """
    at_least_base = f"max({{{base()}, {_rung(STEPS)}}})"
    return unless_started(f"int(min({{{at_least_base}, {limit()}}}))")


def was_below_limit() -> str:
    """Return whether a job that is held for memory can still be given more.

    This is the opposite of `Ladder.is_at_limit`. The hold has already added
    its step, so that step is taken off again. For example, with a limit of
    384 it is true after a kill at 256, and false after a kill at 384.
    """
    steps_before_hold = f"max({{0, {STEPS} - 1}})"
    return f"{_rung(steps_before_hold)} < {limit()}"


def _died_of_signal(is_final_exit: str) -> str:
    """Return whether a signal ended the job, which is all that the kernel's killer shows.

    A shell reports its child's signal as an exit code. For example, 137 means
    signal 9, and counts unless the user has listed it in ``retryUnlessExit``.
    """
    lowest, highest = conventions.SIGNAL_EXITS[0], conventions.SIGNAL_EXITS[-1]
    reported_by_shell = f"ExitCode >= {lowest} && ExitCode <= {highest}"
    return f"ExitBySignal =?= true || {reported_by_shell} && !({is_final_exit})"


def ending_in_words() -> str:
    """Return the start of the reason for a hold that follows an exit, such as "Job died of signal 9"."""
    by_signal = 'strcat("Job died of signal ", ExitSignal)'
    by_exit_code = 'strcat("Job ended with exit code (", ExitCode, ")")'
    return f"ExitBySignal ? {by_signal} : {by_exit_code}"


def _signal_hold_reason() -> str:
    """Return the reason that is logged when `_died_of_signal` holds a job.

    For example: "Job died of signal 9, which may mean that its 128 MiB of
    memory ran out." The log has no other record of the signal or the request,
    so ``rundir/`` takes them from this text. It is part of the run's format.
    """
    rest = '", which may mean that its ", RequestMemory, " MiB of memory ran out."'
    return f"strcat({ending_in_words()}, {rest})"


def ladder_commands(ladder: Ladder, is_final_exit: str) -> dict[str, str]:
    """Return the submit commands that make a job climb a ladder.

    Parameters
    ----------
    ladder : `Ladder`
        The ladder, which `Ladder.from_commands` can read back.
    is_final_exit : `str`
        An expression that is true of the exit codes that are never retried.

    Returns
    -------
    commands : `dict` [`str`, `str`]
        The commands. The job also needs its base, in ``bps_memory``.
    """
    _, signal_subcode = conventions.SIGNAL_HOLD
    return {
        f"My.{conventions.MEMORY_MULTIPLIER}": repr(ladder.multiplier),
        f"My.{conventions.MEMORY_LIMIT}": str(ladder.limit),
        f"My.{conventions.MEMORY_LIMIT_SETTING}": f'"{ladder.limit_setting}"',
        f"My.{_HOLDS}": _holds_that_may_be_memory(),
        f"My.{STEPS}": _steps(),
        f"My.{OUTGROWN_SLOT}": _outgrown_slot(),
        f"My.{_HOLDS_AT_START}": remember_at_start(_HOLDS),
        f"My.{conventions.MEMORY_AT_START}": remember_at_start("RequestMemory"),
        # A job in the local universe has no slot, and the schedd would hold it for an undefined value.
        f"My.{conventions.MEMORY_SLOT_AT_START}": remember_at_start("TARGET.Memory ?: 0"),
        "request_memory": _request(),
        # Only a hold moves the ladder, so a death by signal is turned into one.
        "on_exit_hold": f"({_died_of_signal(is_final_exit)}) && !{last_exit_is_excused()}",
        "on_exit_hold_subcode": str(signal_subcode),
        "on_exit_hold_reason": _signal_hold_reason(),
    }
