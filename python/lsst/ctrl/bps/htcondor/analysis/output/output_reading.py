"""Reading the output of many failed jobs: all of them in parallel or, past a limit, a random sample."""

from __future__ import annotations

import dataclasses
import random
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lsst.ctrl.bps import WmsStates

from ...rundir.dagman.dagfile import NodeKey
from ...rundir.run import Job
from ..causes.findings import EndedBadly, Finding
from ..causes.output_findings import Evidence, JobErrors, Reading, read_errors, read_output

MOST_OUTPUTS = 50_000

# The time goes in waiting for a shared file system, so there are more threads than cores.
_THREADS = 16
_JOBS_PER_TASK = 32

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclasses.dataclass(slots=True)
class Share:
    """The jobs of one label that were seen to have a finding, and how many that stands for."""

    jobs: list[Job] = dataclasses.field(default_factory=list)
    count: int = 0
    is_estimate: bool = False
    evidence: dict[NodeKey, Evidence] = dataclasses.field(default_factory=dict)
    """By the key of each job whose output was read, what that has on the finding."""

    overlap: int = 0
    """How many of `count` have another finding as well."""


@dataclasses.dataclass(slots=True)
class Outputs:
    """What came of reading the outputs of a run."""

    shares: list[tuple[Finding, Share]] = dataclasses.field(default_factory=list)
    unread: int = 0
    """The number of jobs that were left out of the sample."""

    too_large: list[Job] = dataclasses.field(default_factory=list)
    """The jobs of whose output only the end was searched."""

    unreadable: list[tuple[Job, str]] = dataclasses.field(default_factory=list)
    """The jobs whose output exists and could not be read, each with the reason."""

    with_several: int = 0
    """The number of jobs that have more than one finding."""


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


def _in_parallel(read: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    def read_batch(start: int) -> list[_Result]:
        return [read(item) for item in items[start : start + _JOBS_PER_TASK]]

    threads = ThreadPoolExecutor(_THREADS)
    try:
        batches = threads.map(read_batch, range(0, len(items), _JOBS_PER_TASK))
        return [result for batch in batches for result in batch]
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest.


def _errors_of(job: Job) -> JobErrors:
    was_killed = job.hold is not None and job.hold.moves_ladder
    return read_errors(job.output_file(), has_ended=job.state is WmsStates.FAILED or was_killed)


def read_job_errors(jobs: Sequence[Job]) -> list[JobErrors]:
    """Return what the output of each job says, without a diagnosis of the run.

    Only the outputs of jobs that failed or are held are read.
    """
    troubled = [job for job in jobs if job.state in (WmsStates.FAILED, WmsStates.HELD)]
    errors = dict(zip((job.node.key for job in troubled), _in_parallel(_errors_of, troubled), strict=True))
    nothing = JobErrors()
    return [errors.get(job.node.key, nothing) for job in jobs]


def warnings_about_unreadable(unreadable: Sequence[tuple[Job, str]]) -> list[str]:
    """Return a warning if there are jobs whose output could not be read. Each comes with the reason."""
    if not unreadable:
        return []
    job, reason = unreadable[0]
    return [
        f"The output could not be read for {len(unreadable):,} of the jobs, such as {job.node.name}:"
        f" {reason}. So their errors and quanta are missing, and they may belong to another cause."
    ]


def _read(item: tuple[Finding, Job]) -> Reading:
    ending, job = item
    return read_output(job.output_file(), ending)


def _add_group(outputs: Outputs, ending: Finding, jobs: list[Job], read: list[tuple[Job, Reading]]) -> None:
    """Add the findings of some jobs that ended alike, from those of them that were read."""
    shares: dict[Finding, Share] = {}
    combinations: Counter[tuple[Finding, ...]] = Counter()
    for job, reading in read:
        combinations[tuple(reading.evidence)] += 1
        if reading.is_partial:
            outputs.too_large.append(job)
        if reading.read_error:
            outputs.unreadable.append((job, reading.read_error))
        for finding, evidence in reading.evidence.items():
            share = shares.get(finding) or shares.setdefault(
                finding, Share(is_estimate=len(read) < len(jobs))
            )
            share.jobs.append(job)
            share.evidence[job.node.key] = evidence

    # A job has just one combination of findings, so these are what adds up to the number of jobs.
    counts = _scaled(list(combinations.values()), len(jobs))
    for combination, count in zip(combinations, counts, strict=True):
        overlap = count if len(combination) > 1 else 0
        outputs.with_several += overlap
        for finding in combination:
            shares[finding].count += count
            shares[finding].overlap += overlap

    if not isinstance(ending, EndedBadly):  # The event log has told this of every job, read or not.
        shares[ending].jobs, shares[ending].is_estimate = jobs, False
    outputs.shares += shares.items()
    outputs.unread += len(jobs) - len(read)


def read_outputs(groups: Sequence[tuple[Finding, list[Job]]], limit: int) -> Outputs:
    """Find out from their output what went wrong inside jobs.

    Parameters
    ----------
    groups : `~collections.abc.Sequence` [`tuple`]
        What the event log says of the end of some jobs, with those jobs, which
        have one label.
    limit : `int`
        The most outputs to read, though at least one of each group is read.

    Returns
    -------
    outputs : `Outputs`
        The findings, each with its share of one group.
    """
    rng = random.Random(0)  # The same run gives the same answer.
    sizes = _sample_sizes([len(jobs) for _, jobs in groups], limit)
    samples = []
    for (ending, jobs), size in zip(groups, sizes, strict=True):
        samples.append([(ending, jobs[index]) for index in sorted(rng.sample(range(len(jobs)), size))])
    readings = iter(_in_parallel(_read, [item for sample in samples for item in sample]))

    outputs = Outputs()
    for (ending, jobs), sample in zip(groups, samples, strict=True):
        _add_group(outputs, ending, jobs, [(job, next(readings)) for _, job in sample])
    return outputs
