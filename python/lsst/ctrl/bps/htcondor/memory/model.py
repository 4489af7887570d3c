"""A label's memory request, learned from the tries that have ended."""

from __future__ import annotations

import bisect
import itertools
import math
from collections import deque

ENOUGH_TRIES = 5
WINDOW = 1024
CORE = 8192
PRIOR_SCALE = 0.25
PRIOR_N = 2
TOP = 8
MARGIN = 1.02
Z = 2.0
KILLAT = 1.0
SHRINK = 0.0
TAILMASS = 1.0
MINSEG = 4
KEEP = 0


class MemoryModel:
    """Learns the first request that wastes least on the memory ladder."""

    def __init__(self, request: int, multiplier: float | None, limit: int) -> None:
        self._given = self._request = min(request, limit)
        self._has_ladder = multiplier is not None and multiplier > 1
        self._multiplier = multiplier if multiplier and multiplier > 1 else 2.0
        self._limit = limit
        self._jobs: deque[list[float]] = deque(maxlen=WINDOW)
        self._open: list[list[float]] = []
        self._count = 0
        self._news = 0

    def observe(self, memory: float, seconds: float, killed: bool) -> None:
        """Take note of a try that has ended."""
        self._count += 1
        if self._open:
            index = bisect.bisect_left(self._open, [memory / (self._multiplier if killed else 1) + killed])
            if index:
                self._open.pop(index - 1)[1][1] = 0  # type: ignore[index]
        job = [memory, max(seconds, 1), killed]
        self._jobs.append(job)
        if killed:
            bisect.insort(self._open, [memory, job])  # type: ignore[misc]
            del self._open[WINDOW:]
        self._news += 16 if killed else 1
        if self._count >= ENOUGH_TRIES and self._news >= len(self._jobs) // 8:
            self._news = 0
            self._refit()

    def request(self) -> int:
        """Return what the next job should first ask for."""
        return self._request

    def _refit(self) -> None:
        jobs = [job for job in self._jobs if job[1]]
        step = self._multiplier**KILLAT
        needs = [job[0] * step if job[2] else job[0] for job in jobs]
        cut = _change(needs)
        self._jobs = deque(jobs[cut:], maxlen=WINDOW)
        jobs, needs = jobs[cut:], needs[cut:]
        n = len(jobs)
        mean = sum(job[1] for job in jobs) / n
        times = [max(2 * job[1], mean) if job[2] else job[1] + SHRINK * mean for job in jobs]
        pairs = sorted(zip(needs, times, strict=True), reverse=True)
        sizes = [pair[0] * MARGIN for pair in reversed(pairs)]
        k = min(TOP, n - 1)
        excess = sum(math.log(pairs[i][0] / pairs[k][0]) for i in range(k))
        shape, scale = PRIOR_N + k, PRIOR_SCALE * PRIOR_N + excess
        unseen = TAILMASS * sum(pair[1] for pair in pairs[: k + 1]) / (k + 1)
        above = list(itertools.accumulate((pair[1] for pair in pairs), initial=unseen))[::-1]

        def risk(size: float) -> float:
            if size >= sizes[-1]:
                return float(unseen / above[0] * (1 + math.log(size / sizes[-1]) / scale) ** -shape)
            return above[bisect.bisect_right(sizes, size)] / above[0]

        def cost(size: float) -> float:
            total = size
            for _ in range(8):
                chance = risk(size)
                if size >= self._limit or chance < 1e-4:
                    break
                higher = min(size * self._multiplier, self._limit)
                total += chance * (higher - size / 2 + CORE / 2)
                size = higher
            return total

        ranks = sorted({int(1.3**i) for i in range(30)})
        candidates = [sizes[-rank] for rank in ranks if rank <= n]
        candidates += [sizes[-1] * math.exp(0.01 * 1.3**i) for i in range(21)]
        best = math.ceil(min((min(size, self._limit) for size in candidates), key=cost))
        self._request = best if self._has_ladder else max(best, self._given)


def _change(needs: list[float]) -> int:
    n = len(needs)
    ordered = sorted(needs)
    total, best, cut = 0, Z * Z * 4, 0
    for k in range(1, n - MINSEG + 1):
        need = needs[-k]
        total += bisect.bisect_left(ordered, need / MARGIN) + bisect.bisect_right(ordered, need * MARGIN) - n
        score = 3 * total * total / (k * (n - k) * (n + 1))
        if k >= MINSEG and score > best:
            best, cut = score, n - k
    return max(0, cut - KEEP)
