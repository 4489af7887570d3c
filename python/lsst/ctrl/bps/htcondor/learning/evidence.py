"""Which tries say something that can be trusted about the memory that jobs need.

Only successes and kills for memory do. A try that crashed, failed, was evicted
or was held for another reason may have ended long before its peak.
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

SECONDS_TO_BE_MEASURED = 3
"""A pool first looks at a job after two seconds. For a shorter try it logs 0, or the size at its start."""

_SHARE_OF_KILLS_THAT_MATTERS = 0.1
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
    """The jobs that succeeded, but whose peak is missing or cannot be trusted. Tell the user of them."""

    is_complete: bool = False
    """Whether the observations are of as many jobs as the label has in one run."""


class TrustedJob(NamedTuple):
    """A job of which something is known. Its last observation is the one that says most."""

    job: Job
    observations: list[Observation]
    end_times: list[float]


def observation_of(one_try: Try) -> Observation | None:
    """Return what a try says by itself, or `None` if it says nothing.

    `evidence_of` is stricter, because it also sees the job's other tries.
    """
    if one_try.outcome is _SUCCEEDED:
        seconds = one_try.seconds
        if one_try.peak and seconds >= SECONDS_TO_BE_MEASURED:
            return Observation(one_try.peak, seconds, False)
    elif one_try.outcome is _OUT_OF_MEMORY and one_try.memory:
        # The pool may have let it grow past its request, but the request is what it climbs from.
        return Observation(one_try.memory, one_try.seconds, True)
    return None


def _in_proportion(job: Job, factor: float) -> Job:
    """Return a job as if its tries had asked for and used ``factor`` times as much memory."""
    if factor == 1:
        return job

    def scale(size: int | None) -> int | None:
        return size and round(size * factor)

    tries = tuple(
        dataclasses.replace(
            each, request=scale(each.memory), slot_memory=scale(each.slot_memory), peak=scale(each.peak)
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
        observation = observation_of(each)
        if observation is None:
            continue
        if observation.killed:
            if observation.memory <= killed_at:
                # For the published plugin's jobs, the log repeats the first request on every rung.
                observation = observation._replace(memory=max(observation.memory, each.slot_memory or 0))
            killed_at = max(killed_at, observation.memory)
        elif observation.memory <= killed_at:
            continue  # The kill proves that the pool's samples missed the peak.
        trusted.observations.append(observation)
        trusted.end_times.append(each.end or 0.0)
    return trusted


def _kills_that_matter(unmeasured: list[TrustedJob]) -> list[TrustedJob]:
    """Return those of the unmeasured jobs that were killed for memory, or none if such kills are rare.

    We know nothing of their siblings that were not killed. So counting a few
    kills by themselves would raise the whole label for nothing.
    """
    killed = [each for each in unmeasured if each.observations]
    if not killed:
        return []
    # A job that began with more, because the request had been raised, does not show that kills are rare.
    usual_kill = statistics.median_high(each.observations[0].memory for each in killed)
    at_risk = sum((each.job.tries[0].memory or 0) <= usual_kill for each in unmeasured)
    return killed if len(killed) >= _SHARE_OF_KILLS_THAT_MATTERS * at_risk else []


def trusted_jobs(jobs: Iterable[Job]) -> tuple[list[TrustedJob], int]:
    """Return the jobs of one label that can be trusted, and how many succeeded without being measured."""
    trusted, unmeasured = [], []
    for job in jobs:
        if not job.tries:
            continue
        part = _trusted_part(job)
        has_peak = part.observations and not part.observations[-1].killed
        if job.tries[-1].outcome is _SUCCEEDED and not has_peak:
            unmeasured.append(part)
        elif part.observations:
            trusted.append(part)
    return trusted + _kills_that_matter(unmeasured), len(unmeasured)


@in_bulk()
def evidence_of(jobs: Iterable[Job]) -> MemoryEvidence:
    """Return what the jobs of one label of a live run have shown so far, in the order in which tries ended.

    The run must have been read with its tries.
    """
    jobs = list(jobs)
    trusted, unmeasured = trusted_jobs(jobs)
    timed = [pair for each in trusted for pair in zip(each.end_times, each.observations, strict=True)]
    timed.sort(key=lambda pair: pair[0])
    return MemoryEvidence(
        tuple(observation for _, observation in timed), unmeasured, len(trusted) == len(jobs)
    )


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
    trusted, unmeasured = trusted_jobs(job for jobs in jobs_by_run for job in jobs)
    observations = evenly_mixed(each.observations for each in trusted)
    return MemoryEvidence(observations, unmeasured, len(trusted) >= max(map(len, jobs_by_run), default=0))
