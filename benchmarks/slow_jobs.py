"""Judge the rule for slow jobs on labels whose times are known.

    python slow_jobs.py [TRACE...]

A label's jobs start all at once, or a tenth at a time. It has a false alarm if
`why` would have named one of its healthy jobs at any moment. Then one more job
is added that never ends, to see when that is named. A trace is a CSV file with
the columns ``label`` and ``seconds``.
"""

from __future__ import annotations

import csv
import heapq
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lsst.ctrl.bps.htcondor.analysis.causes.live_rules import UsualTimes, slow_after

Times = NDArray[np.float64]
Draw = Callable[[np.random.Generator, int], tuple[Times, Times]]
"""Gives the seconds and the quanta of so many jobs."""

USUAL = 300.0
REPEATS = {5: 400, 10: 400, 20: 200, 100: 100, 1000: 40}
MOMENTS = 30


def _single(factors: Times) -> tuple[Times, Times]:
    return USUAL * factors, np.ones(len(factors))


def _humps(share: float, ratio: float) -> Draw:
    return lambda rng, n: _single(rng.lognormal(0, 0.2, n) * np.where(rng.random(n) < share, ratio, 1))


def _clustered(rng: np.random.Generator, count: int) -> tuple[Times, Times]:
    quanta = rng.choice([1.0, 2.0, 10.0, 189.0], count, p=[0.6, 0.2, 0.15, 0.05])
    return USUAL * quanta * rng.lognormal(0, 0.3, count), quanta


SHAPES: dict[str, Draw] = {
    "narrow (log-normal, 0.3)": lambda rng, n: _single(rng.lognormal(0, 0.3, n)),
    "uniform, from 0": lambda rng, n: _single(rng.uniform(0, 2, n)),
    "wide (log-normal, 1)": lambda rng, n: _single(rng.lognormal(0, 1, n)),
    "very wide (log-normal, 2)": lambda rng, n: _single(rng.lognormal(0, 2, n)),
    "heavy tail (Pareto, 1.5)": lambda rng, n: _single(1 + rng.pareto(1.5, n)),
    "30 % take 10 times as long": _humps(0.3, 10),
    "30 % take 50 times as long": _humps(0.3, 50),
    "10 % take 10 times as long": _humps(0.1, 10),
    "10 % take 50 times as long": _humps(0.1, 50),
    "2 % take 10 times as long": _humps(0.02, 10),
    "1 to 189 quanta": _clustered,
}


def _starts(seconds: Times, slots: int) -> Times:
    free, starts = [0.0] * slots, []
    for each in seconds.tolist():
        starts.append(heapq.heapreplace(free, free[0] + each))
    return np.array(starts)


def _names_a_job(starts: Times, seconds: Times, quanta: Times, now: float) -> bool:
    """Say whether any job is slow at a moment. The jobs are sorted by their seconds."""
    ended = starts + seconds <= now
    if not ended.any():
        return False
    usual = UsualTimes.of(seconds[ended])  # type: ignore[arg-type]
    outlasting = ~ended & (now - starts > usual.longest)
    count, sizes = int(outlasting.sum()), quanta / quanta[ended][-1]
    return any(
        now - starts[outlasting & (sizes == size)].min() > slow_after(usual, count, size)
        for size in np.unique(sizes[outlasting])
    )


def judge(seconds: Times, quanta: Times, slots: int) -> tuple[bool, float]:
    """Return whether a label has a false alarm, and when a hung job is named, over the longest time."""
    order = np.argsort(seconds)
    starts, seconds, quanta = _starts(seconds, slots)[order], seconds[order], quanta[order]
    ends = starts + seconds
    # An alarm is likeliest just before a job ends that takes longer than all that have ended so far.
    by_end = np.argsort(ends)
    longest = np.maximum.accumulate(seconds[by_end])
    steps = longest[1:] / np.maximum(longest[:-1], 1)
    moments = [*ends[by_end[1:][np.argsort(steps)[-MOMENTS:]]], *ends[-MOMENTS:]]
    is_false = any(_names_a_job(starts, seconds, quanta, now - 0.01) for now in set(moments))
    usual = UsualTimes.of(seconds.tolist())
    return is_false, slow_after(usual, 1) / max(usual.longest, 1)


def _cell(labels: list[tuple[Times, Times]]) -> str:
    results = [
        judge(seconds, quanta, slots)
        for seconds, quanta in labels
        for slots in (len(seconds), max(2, len(seconds) // 10))
    ]
    alarms, delays = zip(*results, strict=True)
    return f"{100 * np.mean(alarms):5.1f} % {np.median(delays):6.0f}x"


def main() -> None:
    """Print the share of labels with a false alarm, and the median of when a hung job is named."""
    print(f"{'Jobs':28}", *(f"{count:>15,}" for count in REPEATS))
    for name, draw in SHAPES.items():
        rng = np.random.default_rng(0)
        print(f"{name:28}", *(_cell([draw(rng, n) for _ in range(each)]) for n, each in REPEATS.items()))
    for path in map(Path, sys.argv[1:]):
        by_label: dict[str, list[float]] = {}
        for row in csv.DictReader(path.read_text().splitlines()):
            by_label.setdefault(row["label"], []).append(float(row["seconds"]))
        labels = [(np.array(each), np.ones(len(each))) for each in by_label.values() if len(each) >= 3]
        print(f"{path.name}, {len(labels)} labels: {_cell(labels)}")


if __name__ == "__main__":
    main()
