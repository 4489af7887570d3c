"""``stats``: what the jobs of each label used."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable

from ..garbage_collection import in_bulk
from ..rundir.attempts import Attempt, History
from ..rundir.run import Run


@dataclasses.dataclass(frozen=True, slots=True)
class Spread:
    """A set of measurements."""

    count: int
    median: float
    p95: float
    max: float


@dataclasses.dataclass(frozen=True, slots=True)
class Usage:
    """The figures of one label. doc/commands.rst describes the fields."""

    jobs: int
    attempts: int
    queue_seconds: Spread | None
    run_seconds: Spread | None
    cpu_efficiency: Spread | None
    peak_memory_mib: Spread | None
    request_memory_mib: Spread | None
    out_of_memory_jobs: int
    lost_core_hours: float


def _spread(values: Iterable[float]) -> Spread | None:
    if not (ordered := sorted(values)):
        return None
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return Spread(len(ordered), round(statistics.median(ordered), 3), round(p95, 3), round(ordered[-1], 3))


def seconds(attempt: Attempt) -> float:
    """Return how long an attempt ran, 0 if it has not ended."""
    return 0.0 if attempt.end is None or attempt.end < attempt.start else attempt.end - attempt.start


def peak(attempts: list[Attempt]) -> int:
    """Return the most that a job is known to have needed, 0 without data.

    A job that was killed for memory needed at least what it had. The peak of
    one that was cut short for another reason says nothing.
    """
    most = 0
    for attempt in attempts:
        if attempt.out_of_memory:
            most = max(most, attempt.peak or 0, attempt.request or 0)
        elif attempt.succeeded and attempt.peak and attempt.peak > most:
            most = attempt.peak
    return most


def by_label(run: Run, history: History) -> dict[str, list[list[Attempt]]]:
    """Return each job's attempts by label, in the order of the pipeline."""
    labels: dict[str, list[list[Attempt]]] = {}
    for job, attempts in history:
        labels.setdefault(job.node.label, []).append(attempts)
    return {label: labels[label] for label in run.in_order(labels)}


@in_bulk()
def measure(jobs: list[list[Attempt]]) -> Usage:
    """Return the figures of one label, from each job's attempts."""
    every = [attempt for attempts in jobs for attempt in attempts]
    timed = [(attempt, seconds(attempt)) for attempt in every if attempt.succeeded]
    retried = [
        attempt
        for attempts in jobs
        if len(attempts) > 1
        for attempt in attempts[:-1]
        if not attempt.succeeded
    ]
    return Usage(
        jobs=len(jobs),
        attempts=len(every),
        queue_seconds=_spread([a.start - a.queued if a.start > a.queued else 0.0 for a in every]),
        run_seconds=_spread([time for _, time in timed]),
        cpu_efficiency=_spread(
            [a.cpu_time / (time * a.cpus) for a, time in timed if time and a.cpus and a.cpu_time is not None]
        ),
        peak_memory_mib=_spread(filter(None, map(peak, jobs))),
        request_memory_mib=_spread(
            [attempts[0].request for attempts in jobs if attempts and attempts[0].request]
        ),
        out_of_memory_jobs=len({id(attempts) for attempts in jobs for a in attempts if a.out_of_memory}),
        lost_core_hours=round(sum(seconds(attempt) * attempt.cpus for attempt in retried) / 3600, 4),
    )
