"""Reading the output of many failed jobs: all of them in parallel or, past a limit, a random sample."""

from __future__ import annotations

import dataclasses
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from lsst.ctrl.bps import WmsStates

from ..rundir.run import Job
from .findings import EndedBadly, FailedQuantum
from .output_tail import read_output_tail

MOST_OUTPUTS = 50_000

# The time goes in waiting for a shared file system, so there are more threads than cores.
_THREADS = 16
_JOBS_PER_TASK = 32


@dataclasses.dataclass(slots=True)
class Share:
    """The jobs that were seen to have a finding, and how many that stands for."""

    jobs: list[Job] = dataclasses.field(default_factory=list)
    count: int = 0
    is_estimate: bool = False


@dataclasses.dataclass(frozen=True, slots=True)
class JobErrors:
    """What the output of one job says went wrong."""

    error: str = ""
    """The exception of its first failed quantum, as ``Name: message``, or the line that names an error."""

    quanta: tuple[FailedQuantum, ...] = ()
    """All of its quanta that failed, for whatever cause."""


def _sample_sizes(sizes: list[int], limit: int) -> list[int]:
    """Share a limit out evenly. A small group is read whole, and leaves the rest to the larger ones."""
    result = list(sizes)
    left = limit
    smallest_first = sorted(range(len(sizes)), key=sizes.__getitem__)
    for done, index in enumerate(smallest_first):
        result[index] = min(sizes[index], max(1, left // (len(sizes) - done)))
        left -= result[index]
    return result


def _scaled(counts: list[int], total: int) -> list[int]:
    """Scale the counts in a sample to whole numbers that add up to ``total``."""
    sample_size = sum(counts)
    result = [count * total // sample_size for count in counts]
    by_remainder = sorted(range(len(counts)), key=lambda index: -(counts[index] * total % sample_size))
    for index in by_remainder[: total - sum(result)]:
        result[index] += 1
    return result


def _read_errors(jobs: Sequence[Job]) -> list[tuple[str, str]]:
    tails = (read_output_tail(job.output_file()) for job in jobs)
    return [(tail.signature, tail.error) for tail in tails]


def _read_in_parallel(jobs: list[Job]) -> list[tuple[str, str]]:
    batches = [jobs[start : start + _JOBS_PER_TASK] for start in range(0, len(jobs), _JOBS_PER_TASK)]
    threads = ThreadPoolExecutor(_THREADS)
    try:
        return [error for errors in threads.map(_read_errors, batches) for error in errors]
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest.


def read_job_errors(jobs: Sequence[Job]) -> list[JobErrors]:
    """Return what the output of each job says, without a diagnosis of the run.

    Only the outputs of jobs that failed or are held are read.
    """
    troubled = [job for job in jobs if job.state in (WmsStates.FAILED, WmsStates.HELD)]
    errors = dict(zip(map(id, troubled), _read_in_parallel(troubled), strict=True))
    return [JobErrors(errors[id(job)][1]) if id(job) in errors else JobErrors() for job in jobs]


def split_by_error(
    groups: Sequence[tuple[EndedBadly, list[Job]]], limit: int
) -> list[tuple[EndedBadly, Share]]:
    """Split groups of jobs that ended alike by the errors in their output.

    Parameters
    ----------
    groups : `~collections.abc.Sequence` [`tuple`]
        Findings that have no message yet, each with jobs of one label.
    limit : `int`
        The most outputs to read, though at least one of each group is read.

    Returns
    -------
    shares : `list` [`tuple`]
        Findings with their messages, and their shares of one group each.
    """
    rng = random.Random(0)  # The same run gives the same answer.
    sizes = _sample_sizes([len(jobs) for _, jobs in groups], limit)
    samples = []
    for (_, jobs), size in zip(groups, sizes, strict=True):
        samples.append([jobs[index] for index in sorted(rng.sample(range(len(jobs)), size))])
    errors = iter(_read_in_parallel([job for sample in samples for job in sample]))

    result: list[tuple[EndedBadly, Share]] = []
    for (finding, jobs), sample in zip(groups, samples, strict=True):
        shares: dict[str, tuple[EndedBadly, Share]] = {}
        for job in sample:
            signature, message = next(errors)
            if signature not in shares:
                shares[signature] = (
                    dataclasses.replace(finding, signature=signature, message=message),
                    Share(),
                )
            shares[signature][1].jobs.append(job)
        counts = _scaled([len(share.jobs) for _, share in shares.values()], len(jobs))
        for (_, share), count in zip(shares.values(), counts, strict=True):
            share.count = count
            share.is_estimate = len(sample) < len(jobs)
        result += shares.values()
    return result
