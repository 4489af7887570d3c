"""The first request that wastes least on the ladder, given what some jobs needed. Sizes are in MiB."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Sequence

_CORE_MIB = 15 * 1024
"""What a killed try is charged for its core, as memory.

A Rubin job on one core asks for about 5 GiB. The lost time is charged three
times: for the core, for the new wait in the queue, and for the jobs that wait.
"""

SHARE_RUN_BEFORE_A_KILL = 0.5
"""A job may reach its peak at any moment, so on average it is killed half way."""

_NOISE = 1.005
"""Even the same job does not reach exactly the same peak twice."""

# How far a job may go beyond the largest need is judged from the gaps between the largest few needs.
# A few gaps may be small by chance, so two more are made up, of the 20 % that operators add by hand.
_LARGEST_FEW = 8
_MADE_UP_GAPS = 2
_MADE_UP_GAP = math.log(1.2)

_MOST_RUNGS = 10
"""With a multiplier near 1 the ladder is endless. By this rung, a request has shown itself to be bad."""

# The requests that are compared lie closest together near the largest need, where the best one mostly is.
_RANKS_TO_TRY = sorted({int(1.3**step) for step in range(28)})
_MARGINS_TO_TRY = [math.exp(0.01 * 1.3**step) for step in range(21)]


class _Risk:
    """The chance that the next job needs more than some size, with each job weighted by its run time."""

    def __init__(self, needs: Sequence[float], seconds: Sequence[float]) -> None:
        largest_first = sorted(zip(needs, seconds, strict=True), reverse=True)
        self.sizes = [need * _NOISE for need, _ in reversed(largest_first)]

        # The next job is as likely to be the largest as any that we have seen. So one more job is counted,
        # which lies beyond them all, and runs as long as the largest few did.
        few = largest_first[: _LARGEST_FEW + 1]
        unseen_seconds = sum(time for _, time in few) / len(few)
        from_the_top = itertools.accumulate((time for _, time in largest_first), initial=unseen_seconds)
        self._seconds_above = list(from_the_top)[::-1]

        smallest_of_few = few[-1][0]
        self._gaps = _MADE_UP_GAPS + len(few) - 1
        self._sum_of_gaps = _MADE_UP_GAPS * _MADE_UP_GAP
        self._sum_of_gaps += sum(math.log(need / smallest_of_few) for need, _ in few)

    def above(self, size: float) -> float:
        """Return the chance of a need above a size."""
        chance = self._seconds_above[bisect.bisect_right(self.sizes, size)] / self._seconds_above[0]
        if size > self.sizes[-1]:
            # This is a Pareto tail, averaged over all the slopes that the gaps leave possible.
            distance = math.log(size / self.sizes[-1])
            chance *= (1 + distance / self._sum_of_gaps) ** -self._gaps
        return chance

    def above_all_seen(self, size: float) -> float:
        """Return the chance of a need above both a size and every need seen."""
        return self.above(max(size, self.sizes[-1]))


def _cost_on_ladder(first: float, risk: _Risk, multiplier: float, limit: int) -> float:
    """Return the MiB that a job is expected to cost for each second of its useful work."""
    cost = rung = first
    for _ in range(_MOST_RUNGS):
        if rung >= limit:
            break
        next_rung = min(rung * multiplier, limit)
        lost_try = SHARE_RUN_BEFORE_A_KILL * (rung + _CORE_MIB)
        cost += risk.above(rung) * (lost_try + next_rung - rung)
        rung = next_rung
    return cost


def least_waste_request(
    needs: Sequence[float], seconds: Sequence[float], *, given: int, multiplier: float, limit: int
) -> int:
    """Return the first request with the lowest expected cost.

    Parameters
    ----------
    needs : `~collections.abc.Sequence` [`float`]
        What each of at least one job needed.
    seconds : `~collections.abc.Sequence` [`float`]
        How long each ran, which must be more than 0.
    given : `int`
        The request that the user gave.
    multiplier : `float`
        The ladder's multiplier.
    limit : `int`
        The ladder's limit.

    Returns
    -------
    request : `int`
        The request, which is at most the limit.
    """
    risk = _Risk(needs, seconds)

    def cost(first: float) -> float:
        # A job that is unlike all that we have seen may be the one that the user's request was meant for.
        # Charging that request for it keeps us careful at first, and counts for less with every job seen.
        return _cost_on_ladder(first, risk, multiplier, limit) + risk.above_all_seen(first) * given

    candidates = [risk.sizes[-rank] for rank in _RANKS_TO_TRY if rank <= len(needs)]
    candidates += [risk.sizes[-1] * margin for margin in _MARGINS_TO_TRY]
    # A fear of jobs that nobody has seen is no reason to ask for more than the user did.
    highest = given if max(needs) <= given else limit
    return math.ceil(min((min(size, highest) for size in candidates), key=cost))
