"""A label's memory request, learned from the tries that have ended.

This module remembers the jobs and decides when to think again. ``drift.py``
brings their needs up to date, and ``least_waste.py`` picks the request.
"""

from __future__ import annotations

import bisect
import dataclasses
import math
import numbers
import operator

from ..errors import BadInputError
from . import drift
from .least_waste import SHARE_RUN_BEFORE_A_KILL, least_waste_request

ENOUGH_JOBS = 4
"""With fewer jobs, the next one is too likely to be larger than all of them."""

USUAL_MULTIPLIER = 2.0

_MOST_JOBS = 1024
"""This many show a risk of one in a thousand. A smaller risk costs too little to move the request."""

# Choosing a request takes about a millisecond. So it is done again when the jobs that we remember have
# grown by a sixteenth, or all tries by a 128th if that is more, and at the latest after `_MOST_JOBS` tries.
_NEWS_IN_REMEMBERED_JOBS = 16
_NEWS_IN_ALL_TRIES = 128

# It is done at once if misses, which are tries that needed more than we ask for, come at over twice their
# usual rate, until there are five too many. The usual rate is that of the last few hundred tries.
_TOO_MANY_MISSES = 5
_TRIES_IN_USUAL_RATE = 256

_memory_of = operator.attrgetter("memory")


@dataclasses.dataclass(slots=True)
class _Job:
    """The last try that we know of a job."""

    memory: float
    seconds: float
    killed: bool
    was_tried_again: bool = False


def _check(name: str, value: object, lowest: int) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Real)
        or not lowest <= float(value) < math.inf
    ):
        raise BadInputError(f"MemoryModel: {name} must be a number of at least {lowest}, and not {value!r}.")


class MemoryModel:
    """Learns, for the jobs of one label, the first memory request that wastes least.

    Waste is memory that is reserved and not used, and the memory and the core
    of each try that is killed. The same calls of `observe` always give the
    same request. Time per call and memory are bounded.

    Parameters
    ----------
    request : `int`
        The request that the user gave, in MiB.
    multiplier : `float` or `None`
        The factor by which a kill for memory raises a job's request. With 1 or
        `None` a job cannot climb, so the model never asks for less than
        ``request``.
    limit : `int`
        The largest request, in MiB. It also caps ``request``.

    Raises
    ------
    lsst.ctrl.bps.htcondor.BadInputError
        Raised if an argument is not a finite number of at least 1.

    Examples
    --------
    >>> model = MemoryModel(request=8192, multiplier=2, limit=65536)
    >>> for peak in range(100):
    ...     model.observe(1000 + peak % 7, seconds=600, killed=False)
    >>> 1006 < model.request() < 1200
    True
    """

    def __init__(self, request: int, multiplier: float | None, limit: int) -> None:
        _check("request", request, 1)
        _check("limit", limit, 1)
        if multiplier is not None:
            _check("multiplier", multiplier, 1)
        self._limit = int(limit)
        self._given = self._request = min(math.ceil(request), self._limit)
        if multiplier is None or multiplier == 1:
            # A kill is then priced as if a person restarted the job with more memory.
            self._multiplier, self._lowest = USUAL_MULTIPLIER, self._given
        else:
            self._multiplier, self._lowest = float(multiplier), 1

        self._jobs: list[_Job] = []
        self._killed: list[_Job] = []  # Those whose next try has not ended, in the order of their memory.
        self._has_enough_data = False
        self._tries = self._next_choice = 0
        self._usual_miss_rate = self._extra_misses = 0.0

    @property
    def has_enough_data(self) -> bool:
        """Whether enough jobs were seen for `request` to rest on them (`bool`)."""
        return self._has_enough_data

    def observe(self, memory: float, seconds: float, killed: bool) -> None:
        """Take note of a try that succeeded or was killed for memory.

        Report tries in the order in which they end, retries included.

        Parameters
        ----------
        memory : `float`
            The try's measured peak in MiB or, if it was killed, the size of
            its slot. Do not give the pool's ``MemoryUsage``, which is only a
            sample. A 0 teaches nothing.
        seconds : `float`
            How long it ran. Less than a second counts as one.
        killed : `bool`
            Whether it was killed for memory, and so needed more than
            ``memory``.

        Raises
        ------
        lsst.ctrl.bps.htcondor.BadInputError
            Raised if ``memory`` or ``seconds`` is negative, or not a finite
            number. The model is then as it was.
        """
        try:
            is_in_range = 0 <= memory < math.inf and 0 <= seconds < math.inf
        except TypeError:
            is_in_range = False
        if not is_in_range:  # The full check is too slow for every call.
            _check("memory", memory, 0)
            _check("seconds", seconds, 0)
        if memory == 0:
            return

        job = _Job(max(float(memory), 1.0), max(float(seconds), 1.0), bool(killed))
        self._remember(job)
        self._count_miss(job.killed or job.memory > self._request)
        self._tries += 1
        if self._tries >= self._next_choice or self._extra_misses >= _TOO_MANY_MISSES:
            self._choose()

    def request(self) -> int:
        """Return what the next job should first ask for.

        Returns
        -------
        request : `int`
            The request in MiB, which is at most the limit. It is the user's
            own until four jobs have been seen.
        """
        return self._request

    def _remember(self, job: _Job) -> None:
        """Add a try. If it may be the retry of a killed job it takes that job's place, to count it once."""
        if self._killed:
            if job.killed:
                # The ladder rounds down to a whole MiB.
                rung_below = min((job.memory + 1) / self._multiplier, job.memory)
                candidates = bisect.bisect_left(self._killed, rung_below, key=_memory_of)
            else:
                candidates = bisect.bisect_left(self._killed, job.memory, key=_memory_of)
            if candidates:
                self._killed.pop(candidates - 1).was_tried_again = True
        self._jobs.append(job)
        if job.killed:
            bisect.insort(self._killed, job, key=_memory_of)

    def _count_miss(self, is_miss: bool) -> None:
        self._extra_misses = max(0.0, self._extra_misses + is_miss - 2 * self._usual_miss_rate)
        self._usual_miss_rate += (is_miss - self._usual_miss_rate) / _TRIES_IN_USUAL_RATE

    def _needs(self, jobs: list[_Job]) -> list[float]:
        """Return what each job needs. A killed one is put half way to its next rung, until we know better."""
        half_a_rung = math.sqrt(min(self._multiplier, self._limit))
        return [min(job.memory * half_a_rung if job.killed else job.memory, self._limit) for job in jobs]

    def _choose(self) -> None:
        """Forget the jobs that no longer count, and choose the request from the others."""
        jobs = [job for job in self._jobs if not job.was_tried_again][-_MOST_JOBS:]
        del jobs[: drift.jobs_before_a_jump(self._needs(jobs))]
        self._jobs = jobs
        self._killed = sorted((job for job in jobs if job.killed), key=_memory_of)

        pause = max(len(jobs) // _NEWS_IN_REMEMBERED_JOBS, self._tries // _NEWS_IN_ALL_TRIES)
        self._next_choice = self._tries + min(pause, _MOST_JOBS)
        self._extra_misses = 0.0
        if len(jobs) < ENOUGH_JOBS:
            return

        best = least_waste_request(
            drift.as_of_next_job(self._needs(jobs)),
            _run_times(jobs),
            given=self._given,
            multiplier=self._multiplier,
            limit=self._limit,
        )
        self._request = max(best, self._lowest)
        self._has_enough_data = True


def _run_times(jobs: list[_Job]) -> list[float]:
    """Return how long each job takes. One that was killed at once would still take as long as the others."""
    usual = sum(job.seconds for job in jobs) / len(jobs)
    return [max(job.seconds / SHARE_RUN_BEFORE_A_KILL, usual) if job.killed else job.seconds for job in jobs]
