"""Finding machines on which jobs fail that would succeed elsewhere."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from ...rundir.events.job_records import Outcome, Try
from ...rundir.run import Run

_FEWEST_FAILURES = 3
_TIMES_WORSE = 2.0
"""How many times the expected share of a machine's jobs must fail, so that the difference matters."""

_FALSE_ALARMS = 0.01
"""The share of runs in which a machine may be named, though all machines are alike."""


@dataclasses.dataclass(frozen=True, slots=True)
class BadMachine:
    """A machine on which far more jobs failed than chance explains.

    A job counts once on each machine that it ran on, by its first try there.
    It counts also if a retry succeeded elsewhere. A failure is an error, a
    death by signal, or a try that the machine could not start or lost. A try
    that was evicted, or that the pool stopped for exceeding its memory request,
    does not count.

    Attributes
    ----------
    name : `str`
        The machine.
    jobs : `int`
        The jobs that ran on it.
    failures : `int`
        How many of those failed there.
    jobs_elsewhere : `int`
        The jobs of the same labels that ran on other machines.
    failures_elsewhere : `int`
        How many of those failed there.
    """

    name: str
    jobs: int
    failures: int
    jobs_elsewhere: int
    failures_elsewhere: int


@dataclasses.dataclass(slots=True)
class _Tally:
    """Jobs, and those that failed, by label."""

    jobs: Counter[str] = dataclasses.field(default_factory=Counter)
    failures: Counter[str] = dataclasses.field(default_factory=Counter)


def may_be_machines_fault(each: Try) -> bool:
    """Say whether a try ended in a way that may be the machine's fault."""
    if each.outcome is Outcome.OUT_OF_MEMORY:
        return each.exit is not None  # A machine that is short of memory kills jobs that are within bounds.
    return each.outcome in (Outcome.FAILED, Outcome.HUNG) or each.met_fault


def _visits(
    jobs: Iterable[tuple[str, Iterable[Try]]], has_failed: Callable[[Try], bool]
) -> Iterator[tuple[str, str, bool]]:
    """Yield the machine, the label and whether it failed, for each job's first try on each machine."""
    succeeded = Outcome.SUCCEEDED
    for label, tries in jobs:
        # A job that always fails is often retried on one machine. That is one piece of evidence, not six.
        seen = {""}
        for each in tries:
            if (each.outcome is succeeded or has_failed(each)) and each.machine not in seen:
                seen.add(each.machine)
                yield each.machine, label, each.outcome is not succeeded


def _log_chance(failures: int, jobs: int, rate: float) -> float:
    """Bound the logarithm of the chance of this many failures or more, as Chernoff does."""
    share = failures / jobs
    result = failures * math.log(rate / share)
    if failures < jobs:
        result += (jobs - failures) * math.log((1 - rate) / (1 - share))
    return result


def _judge(name: str, here: _Tally, is_global: _Tally, machines: int) -> BadMachine | None:
    """Compare a machine with the others label by label, because some labels fail anywhere."""
    labels = [label for label in here.jobs if is_global.jobs[label] > here.jobs[label]]
    jobs = sum(here.jobs[label] for label in labels)
    failures = sum(here.failures[label] for label in labels)
    if failures < _FEWEST_FAILURES:
        return None

    expected, jobs_elsewhere, failures_elsewhere = 0.0, 0, 0
    for label in labels:
        other_jobs = is_global.jobs[label] - here.jobs[label]
        other_failures = is_global.failures[label] - here.failures[label]
        # One made-up failure and one success keep a handful of jobs from giving a rate of 0 or 1.
        expected += here.jobs[label] * (other_failures + 1) / (other_jobs + 2)
        jobs_elsewhere += other_jobs
        failures_elsewhere += other_failures

    if failures < _TIMES_WORSE * expected:
        return None
    if _log_chance(failures, jobs, expected / jobs) > math.log(_FALSE_ALARMS / machines):
        return None
    return BadMachine(name, jobs, failures, jobs_elsewhere, failures_elsewhere)


def bad_machines(run: Run) -> tuple[BadMachine, ...]:
    """Return the machines on which a run's failures cluster, the worst first."""
    return clustered_failures(((job.node.label, job.tries) for job in run.jobs), may_be_machines_fault)


def clustered_failures(
    jobs: Iterable[tuple[str, Iterable[Try]]], is_failure: Callable[[Try], bool]
) -> tuple[BadMachine, ...]:
    """Do as `bad_machines` does, given the label and the tries of each job, and which tries have failed."""
    tallies: dict[str, _Tally] = defaultdict(_Tally)
    is_global = _Tally()
    for (machine, label, has_failed), count in Counter(_visits(jobs, is_failure)).items():
        for tally in (tallies[machine], is_global):
            tally.jobs[label] += count
            tally.failures[label] += count if has_failed else 0
    judged = (_judge(name, tally, is_global, len(tallies)) for name, tally in tallies.items())
    return tuple(sorted(filter(None, judged), key=lambda machine: (-machine.failures, machine.name)))
