"""When a job that is still in the queue is slow, keeps failing, or keeps being evicted.

These are pure functions. doc/developers/analysis_rules.rst gives the reason for each threshold.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Container, Sequence

from ...rundir.events.job_records import Outcome, Try

LEAST_SLOW_SECONDS = 120
"""No try is slow before it has run for so long."""

FEWEST_BAD_TRIES = 3
"""The fewest failures or evictions that are trouble."""

_FEWEST_SUCCESSES = 2
_SECONDS_TO_START = 10
_MOST_SECONDS_OF_A_SLOWER_KIND = 12 * 3600
_LARGEST_FACTOR_FOR_A_LONE_JOB = 20
_MOST_EVICTIONS = 10
_CHANCE_OF_FALSE_ALARM = 0.01


def _ratio(longer: float, shorter: float) -> float:
    """Return the ratio of two times, in which the few seconds that a start takes make little difference."""
    return (longer + _SECONDS_TO_START) / (shorter + _SECONDS_TO_START)


@dataclasses.dataclass(frozen=True, slots=True)
class UsualTimes:
    """How long those jobs of a label took that have succeeded, in seconds."""

    count: int
    median: float
    longest: float
    spread: float
    """How widely the times vary, as a ratio. It is 1 if they are all alike."""

    @classmethod
    def of(cls, seconds: Sequence[float]) -> UsualTimes:
        """Return the summary of some times, which are sorted. There must be at least one."""
        count = len(seconds)
        median, longest = seconds[(count - 1) // 2], seconds[-1]
        # Two kinds of job make the first ratio large, and one outlier the second. Only a wide tail does both.
        of_all = _ratio(seconds[count * 9 // 10], median)
        of_longest = _ratio(longest, seconds[max(0, count - 1 - math.isqrt(count))])
        return cls(count, median, longest, min(of_all, of_longest))


def slow_after(usual: UsualTimes, outlasting: int, size: float = 1.0) -> float:
    """Return the seconds after which a try is slow.

    Parameters
    ----------
    usual : `UsualTimes`
        What the jobs of its label took.
    outlasting : `int`
        How many running tries of the label, itself included, have run for
        longer than the longest of those. If there are many, they are more
        likely a slower kind of job, of which none has ended yet.
    size : `float`, optional
        Its quanta, divided by those of the job that took longest.

    Returns
    -------
    seconds : `float`
        The limit, which is infinite if too few jobs have succeeded.
    """
    if usual.count < _FEWEST_SUCCESSES:
        return math.inf
    size = max(1.0, size)
    same_kind = max(usual.longest, _SECONDS_TO_START) * size * usual.spread * (4 + 30 / usual.count)
    # Quick jobs end first. So the fewer have ended, and the more run on, the likelier is a slower kind.
    factor = 170 / math.sqrt(usual.count)
    if outlasting == 1:
        factor = min(factor, _LARGEST_FACTOR_FOR_A_LONE_JOB)
    slower_kind = max(same_kind, usual.median * size * factor)
    slower_kind *= 1 + 10 * (outlasting - 1) ** 2 / usual.count
    return max(LEAST_SLOW_SECONDS, same_kind, min(slower_kind, _MOST_SECONDS_OF_A_SLOWER_KIND))


def repeated_failures(tries: Sequence[Try]) -> list[int]:
    """Return the indices of the failures among the tries of one HTCondor job, if they are too many.

    Kills for memory are counted apart from other failures, because a few are the ladder at work.
    """
    kills = [index for index, each in enumerate(tries) if each.outcome is Outcome.OUT_OF_MEMORY]
    others = [index for index, each in enumerate(tries) if each.outcome in (Outcome.FAILED, Outcome.HUNG)]
    too_many = [indices for indices in (kills, others) if len(indices) >= FEWEST_BAD_TRIES]
    return max(too_many, key=max, default=[])  # The kind that happened last.


def evictions(tries: Sequence[Try], stopped: Container[tuple[str, int]]) -> list[int]:
    """Return the indices of the tries of one HTCondor job that lost their machine.

    ``stopped`` has the job's id and the index of each try that ``retry --running`` has stopped.
    """
    return [
        index
        for index, each in enumerate(tries)
        if each.outcome is Outcome.INTERRUPTED and each.hold is None and (each.job_id, index) not in stopped
    ]


def too_many_evictions(successes: int, their_evictions: int, queued: int) -> int:
    """Return the fewest evictions of one job that bad luck does not explain.

    Parameters
    ----------
    successes : `int`
        How many jobs of its label have succeeded.
    their_evictions : `int`
        How often those were evicted, in all.
    queued : `int`
        How many jobs of the label are in the queue and have started.

    Returns
    -------
    count : `int`
        The number of evictions.
    """
    # One eviction says little about how common they are.
    chance = max(0, their_evictions - 1) / max(1, successes + their_evictions)
    counts = range(FEWEST_BAD_TRIES, _MOST_EVICTIONS)
    return next((each for each in counts if queued * chance**each < _CHANCE_OF_FALSE_ALARM), _MOST_EVICTIONS)
