"""Following a label whose needs change as the run goes on.

Both functions take the needs of jobs in the order in which the jobs ended.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence

# How many standard errors make a change real. Forgetting jobs needs more proof than allowing for growth,
# because every place in the list is tested, and because what is forgotten does not come back.
_PROOF_OF_A_JUMP = 4.0
_PROOF_OF_GROWTH = 2.5

_SAME_NEED = 1.02
"""Needs within this factor count as equal. So small a change is no reason to forget anything."""

_FEWEST_JOBS_FOR_A_SLOPE = 5

# The next job starts after all those that are running now, and nobody tells us how many they are.
# So we look ahead by a quarter of the jobs that showed the growth, but never beyond a doubling.
_LOOK_AHEAD = 0.25
_MOST_GROWTH_AHEAD = math.log(2)


def _growth_per_job(needs: Sequence[float]) -> float:
    """Return the slope of the logarithm of the needs, or 0 unless they clearly grow."""
    count = len(needs)
    if count < _FEWEST_JOBS_FOR_A_SLOPE:
        return 0.0
    logs = [math.log(need / needs[0]) for need in needs]
    middle = (count - 1) / 2
    spread_of_places = count * (count**2 - 1) / 12
    slope = sum((place - middle) * log for place, log in enumerate(logs)) / spread_of_places
    if slope <= 0:
        return 0.0
    scatter = sum(log * log for log in logs) - sum(logs) ** 2 / count - slope**2 * spread_of_places
    variance_of_slope = max(scatter, 0.0) / (count - 2) / spread_of_places
    # The slope shrinks to 0 as its proof does, so that the request does not leap when growth is first seen.
    return max(0.0, slope - _PROOF_OF_GROWTH**2 * variance_of_slope / slope)


def as_of_next_job(needs: Sequence[float]) -> Sequence[float]:
    """Return what each job would need if it started now, given any steady growth.

    A steady fall is not carried forward. To be late in following it costs a
    little memory, while to be wrong about it kills jobs.
    """
    growth = _growth_per_job(needs)
    if not growth:
        return needs
    ahead = min(growth * _LOOK_AHEAD * len(needs), _MOST_GROWTH_AHEAD)
    return [need * math.exp(growth * (len(needs) - place) + ahead) for place, need in enumerate(needs)]


def jobs_before_a_jump(needs: Sequence[float]) -> int:
    """Return how many of the oldest jobs are clearly unlike the later ones, even allowing for growth.

    For each place in the list, this makes a rank-sum test of the jobs after it
    against those before it. Ranks assume nothing about the distribution, and
    one outlier cannot move them far.
    """
    needs = as_of_next_job(needs)
    count, ordered = len(needs), sorted(needs)
    strongest, jump = _PROOF_OF_A_JUMP**2, 0
    rank_sum = 0
    for place in range(count - 1, 0, -1):
        smaller = bisect.bisect_left(ordered, needs[place] / _SAME_NEED)
        larger = count - bisect.bisect_right(ordered, needs[place] * _SAME_NEED)
        rank_sum += smaller - larger
        squared_errors = 3 * rank_sum * rank_sum / (place * (count - place) * (count + 1))
        if squared_errors > strongest:
            strongest, jump = squared_errors, place
    return jump
