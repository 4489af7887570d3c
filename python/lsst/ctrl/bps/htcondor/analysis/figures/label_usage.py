"""The time, CPU and memory that the jobs of each label used."""

from __future__ import annotations

import dataclasses
import itertools
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

from frozendict import frozendict

from lsst.ctrl.bps import WmsStates

from ...garbage_collection import in_bulk
from ...learning.earlier_runs import jobs_by_label_and_run
from ...rundir.events.job_records import Outcome, Try
from ...rundir.run import Job, Run

_SUCCEEDED, _OUT_OF_MEMORY = Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY  # Looking them up each time is slow.


@dataclasses.dataclass(frozen=True, slots=True)
class Spread:
    """A set of measurements.

    Attributes
    ----------
    count : `int`
        The number of measurements.
    median : `float`
        Their median.
    p95 : `float`
        The smallest of them that at least 95 % do not exceed.
    max : `float`
        The largest.
    """

    count: int
    median: float
    p95: float
    max: float


@dataclasses.dataclass(frozen=True, slots=True)
class LabelUsage:
    """What the jobs of one label used, over all attempts of the run.

    A spread is `None` if nothing was measured.

    Attributes
    ----------
    jobs : `int`
        The number of jobs, whether they have run or not.
    tries : `int`
        How often they were started.
    jobs_without_log : `int`
        The jobs that ran, or may have run, but whose events are lost or cannot
        be read. The other figures leave them out.
    queue_seconds : `Spread` or `None`
        The wait before each try.
    run_seconds : `Spread` or `None`
        The run time of the tries that succeeded.
    cpu_efficiency : `Spread` or `None`
        For the same tries, CPU time divided by run time and by CPUs.
    peak_memory_mib : `Spread` or `None`
        The peak of each job that succeeded, if the monitor measured it.
    request_memory_mib : `Spread` or `None`
        The first request of each job.
    out_of_memory_jobs : `int`
        The jobs that were killed for memory at least once. A crash, such as a
        segmentation fault, does not count.
    lost_core_hours : `float`
        Reserved by the tries that ended without success, a job's last included.
    sampled_memory_mib : `Spread` or `None`
        For each job with no such peak, the most that the pool saw of its
        unmeasured tries. That is a lower bound, and may be far below the peak.
    unmeasured_tries : `int`
        The tries that ended by themselves with no report from the monitor.
    """

    jobs: int
    tries: int
    jobs_without_log: int
    queue_seconds: Spread | None
    run_seconds: Spread | None
    cpu_efficiency: Spread | None
    peak_memory_mib: Spread | None
    request_memory_mib: Spread | None
    out_of_memory_jobs: int
    lost_core_hours: float
    sampled_memory_mib: Spread | None
    unmeasured_tries: int


def _spread(values: Iterable[float]) -> Spread | None:
    ordered = sorted(values)
    if not ordered:
        return None
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    return Spread(len(ordered), round(statistics.median(ordered), 3), round(p95, 3), round(ordered[-1], 3))


def measured_peak(tries: Sequence[Try]) -> int:
    """Return the peak with which a job succeeded, or else 0. Any other try may have ended before its peak."""
    most = 0
    for each in tries:
        if each.peak and each.outcome is _SUCCEEDED:
            most = max(most, each.peak)
    return most


def _sample(tries: Sequence[Try]) -> int:
    return max((each.sampled_memory or 0 for each in tries if each.peak is None), default=0)


def count_unmeasured(tries: Iterable[Try]) -> int:
    """Return how many tries ended by themselves with no report from the monitor."""
    return sum(each.peak is None and each.exit is not None for each in tries)


def lacks_log(job: Job) -> bool:
    """Say whether a job has no tries, though its state says that it had, or may have had."""
    if job.tries:
        return False
    if job.state is WmsStates.FAILED:  # It may also have failed without ever starting.
        return job.exit is not None
    return job.state in (WmsStates.SUCCEEDED, WmsStates.UNKNOWN)


def _cpu_efficiencies(tries: list[Try]) -> Iterable[float]:
    for each in tries:
        core_seconds = each.seconds * each.cpus
        if core_seconds and each.cpu_seconds is not None:
            yield each.cpu_seconds / core_seconds


def _measure(jobs: list[Job]) -> LabelUsage:
    started = [job.tries for job in jobs if job.tries]
    every_try = [each for tries in started for each in tries]
    successes = [each for each in every_try if each.outcome is _SUCCEEDED]
    with_trouble = [tries for tries in started if len(tries) > 1 or tries[0].outcome is not _SUCCEEDED]
    wasted = [each for tries in with_trouble for each in tries if each.outcome is not _SUCCEEDED]
    peaks = list(map(measured_peak, started))
    without_peak = [tries for tries, peak in zip(started, peaks, strict=True) if not peak]
    return LabelUsage(
        jobs=len(jobs),
        tries=len(every_try),
        jobs_without_log=sum(map(lacks_log, jobs)),
        queue_seconds=_spread([max(0.0, each.start - each.queued) for each in every_try]),
        run_seconds=_spread([each.seconds for each in successes]),
        cpu_efficiency=_spread(_cpu_efficiencies(successes)),
        peak_memory_mib=_spread(filter(None, peaks)),
        request_memory_mib=_spread(filter(None, [tries[0].memory for tries in started])),
        out_of_memory_jobs=sum(
            any(each.outcome is _OUT_OF_MEMORY for each in tries) for tries in with_trouble
        ),
        lost_core_hours=round(
            sum(each.seconds * (each.reserved_cpus or each.cpus) for each in wasted) / 3600, 4
        ),
        sampled_memory_mib=_spread(filter(None, map(_sample, without_peak))),
        unmeasured_tries=count_unmeasured(every_try),
    )


def usage(run: Run) -> Mapping[str, LabelUsage]:
    """Return the time, CPU and memory that the jobs of each label used.

    Parameters
    ----------
    run : `Run`
        A run from `open_run`.

    Returns
    -------
    usage : `~collections.abc.Mapping` [`str`, `LabelUsage`]
        The figures by label, in the order of the pipeline. If a log is lost,
        ``jobs_without_log`` counts the jobs that the figures lack, and the
        run's ``warnings`` name the file.
    """
    return merged_usage([run])


@in_bulk()
def merged_usage(runs: Sequence[Run]) -> Mapping[str, LabelUsage]:
    """Return the figures of `usage` for several runs together, worked out from all of their tries."""
    by_label = jobs_by_label_and_run(runs)
    return frozendict({label: _measure(list(itertools.chain(*jobs))) for label, jobs in by_label.items()})
