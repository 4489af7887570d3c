"""Which tries say something that can be trusted about the memory that jobs need.

A success that the monitor has measured says how much a job needs. A kill for
memory, and the pool's sample of a success that was not measured, say only that
it needs at least so much. So they can raise a request, and never lower one.
A try that crashed, failed, was evicted or was held for another reason may have
ended long before its peak, and says nothing.
"""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..garbage_collection import in_bulk
from ..memory.learning_plan import LearningLabel
from ..rundir.events.job_records import Outcome, Try
from ..rundir.run import Job

_SUCCEEDED, _OUT_OF_MEMORY = Outcome.SUCCEEDED, Outcome.OUT_OF_MEMORY  # Looking them up each time is slow.

MONITOR_MIB = 15
"""What a request must have beyond a peak. The monitor is not part of the peak, but the pool counts it."""

_UNMEASURED_SHARE_TO_IGNORE = 0.01
"""In a large run a few reports are lost by chance. That must not rule out all advice for less memory."""

_SHARE_THAT_MATTERS = 0.1
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Observation(NamedTuple):
    """A try that has ended, as `MemoryModel.observe` takes it."""

    memory: int
    """Its peak in MiB or, if it was killed for memory, what it had."""

    seconds: float
    killed: bool


@dataclasses.dataclass(frozen=True, slots=True)
class MemoryEvidence:
    """What the tries of one label's jobs say about its memory."""

    observations: tuple[Observation, ...] = ()
    """The tries that can be trusted, in the order in which a model should be told of them."""

    unmeasured: int = 0
    """The jobs that succeeded, but that the monitor did not measure. Tell the user of them."""

    is_complete: bool = False
    """Whether the observations are of as many jobs as the label has in one run."""

    sampled_need: int = 0
    """What the pool's samples of unmeasured jobs show that a tenth of the label's jobs need, in MiB."""

    @property
    def peaks(self) -> int:
        """How many of the observations are measured peaks."""
        return sum(not each.killed for each in self.observations)


class TrustedJob(NamedTuple):
    """A job of which something is known. Its last observation is the one that says most."""

    job: Job
    observations: list[Observation]
    end_times: list[float]


def speak_for_all(measured: int, unmeasured: int) -> bool:
    """Say whether the jobs that were measured are so nearly all that the next run may ask for less."""
    return unmeasured <= _UNMEASURED_SHARE_TO_IGNORE * (measured + unmeasured)


def memory_it_had(one_try: Try) -> int:
    """Return the MiB that a try could use. The pool judges it by its slot, which may exceed its request."""
    return max(one_try.request or 0, one_try.slot_memory or 0)


def is_unmeasured(job: Job) -> bool:
    """Say whether a job has succeeded without a report from the monitor."""
    return bool(job.tries) and job.tries[-1].outcome is _SUCCEEDED and job.tries[-1].peak is None


def _observation_of(one_try: Try) -> Observation | None:
    """Return what a try says by itself, or `None` if it says nothing.

    `evidence_of` is stricter, because it also sees the job's other tries.
    """
    if one_try.outcome is _SUCCEEDED and one_try.peak:
        return Observation(one_try.peak, one_try.seconds, False)
    if one_try.outcome is _OUT_OF_MEMORY and one_try.memory:
        return Observation(memory_it_had(one_try), one_try.seconds, True)
    return None


def _in_proportion(job: Job, factor: float) -> Job:
    """Return a job as if its tries had asked for and used ``factor`` times as much memory."""
    if factor == 1:
        return job

    def scale(size: int | None) -> int | None:
        return size and round(size * factor)

    tries = tuple(
        dataclasses.replace(
            each,
            request=scale(each.memory),
            slot_memory=scale(each.slot_memory),
            peak=scale(each.peak),
            sampled_memory=scale(each.sampled_memory),
        )
        for each in job.tries
    )
    return dataclasses.replace(job, tries=tries)


def as_if_largest(jobs: Sequence[Job], plan: LearningLabel | None) -> list[Job]:
    """Return a label's jobs in one run, with their sizes in proportion to its largest request.

    For example, a job that asks for half of that and uses 300 MiB counts as using 600.
    """
    if plan is not None:  # The label learned, so its first tries do not show what the user asked for.
        return [_in_proportion(job, plan.request / plan.request_of(job.node.node)) for job in jobs]
    largest = max((job.tries[0].request or 0 for job in jobs if job.tries), default=0)
    scaled = []
    for job in jobs:
        asked = job.tries[0].memory if job.tries else None
        scaled.append(_in_proportion(job, largest / asked) if asked and asked < largest else job)
    return scaled


def _trusted_part(job: Job) -> TrustedJob:
    trusted = TrustedJob(job, [], [])
    killed_at = 0
    for each in job.tries:
        observation = _observation_of(each)
        # A kill outranks a lower peak, because a pool may count more against a job than the monitor does.
        if observation is None or observation.memory <= killed_at:
            continue
        if observation.killed:
            killed_at = observation.memory
        trusted.observations.append(observation)
        trusted.end_times.append(each.end or 0.0)
    return trusted


def _are_common(killed: list[TrustedJob], started: list[Job]) -> bool:
    """Say whether so many jobs were killed for memory that their label asks for too little."""
    # A job that began with more, because the request had been raised, does not show that kills are rare.
    usual_request = statistics.median_high(each.job.tries[0].memory or 0 for each in killed)
    at_risk = sum((job.tries[0].memory or 0) <= usual_request for job in started)
    return len(killed) >= _SHARE_THAT_MATTERS * at_risk


def trusted_jobs(jobs: Iterable[Job]) -> list[TrustedJob]:
    """Return the jobs of one label from which its request may be worked out."""
    started = [job for job in jobs if job.tries]
    parts = [part for part in map(_trusted_part, started) if part.observations]
    with_peak = [part for part in parts if not part.observations[-1].killed]
    killed = [part for part in parts if part.observations[-1].killed]
    # Without the peaks of the others to weigh them against, a few kills would raise the label for nothing.
    if not killed or len(with_peak) > sum(map(is_unmeasured, started)) or _are_common(killed, started):
        return parts
    return with_peak


def _evidence(jobs: list[Job], observations: Iterable[Observation], is_complete: bool) -> MemoryEvidence:
    samples = sorted((job.tries[-1].sampled_memory or 0 for job in filter(is_unmeasured, jobs)), reverse=True)
    rank = math.ceil(_SHARE_THAT_MATTERS * sum(bool(job.tries) for job in jobs))
    sampled_need = samples[rank - 1] if 0 < rank <= len(samples) else 0
    return MemoryEvidence(tuple(observations), len(samples), is_complete, sampled_need)


@in_bulk()
def evidence_of(jobs: Iterable[Job]) -> MemoryEvidence:
    """Return what the jobs of one label of a live run have shown so far, in the order in which tries ended.

    The run must have been read with its tries.
    """
    jobs = list(jobs)
    trusted = trusted_jobs(jobs)
    timed = [pair for each in trusted for pair in zip(each.end_times, each.observations, strict=True)]
    timed.sort(key=lambda pair: pair[0])
    return _evidence(jobs, (observation for _, observation in timed), len(trusted) == len(jobs))


def evenly_mixed(observations_by_job: Iterable[list[Observation]]) -> tuple[Observation, ...]:
    """Return the observations in an order in which any stretch is a fair sample. A job's stay together."""
    largest_first = sorted(observations_by_job, key=lambda own: own[::-1], reverse=True)
    # The fractions of the multiples of the golden ratio spread evenly, and need no random numbers.
    mixed = sorted(range(len(largest_first)), key=lambda rank: rank * _GOLDEN_RATIO % 1)
    return tuple(observation for rank in mixed for observation in largest_first[rank])


def evidence_for_next_run(jobs_by_run: Sequence[Sequence[Job]]) -> MemoryEvidence:
    """Return what the jobs of one label showed in whole runs, with large and small jobs evenly mixed.

    The next run will have all kinds of job again. In the order of time, a model
    would follow a drift, and fit only the jobs that happened to end last.
    """
    jobs = [job for in_run in jobs_by_run for job in in_run]
    trusted = trusted_jobs(jobs)
    observations = evenly_mixed(each.observations for each in trusted)
    return _evidence(jobs, observations, len(trusted) >= max(map(len, jobs_by_run), default=0))
