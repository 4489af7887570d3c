"""Finding the jobs of a live run that have not failed, and do badly. ``live_rules.py`` has the rules."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...errors import PluginError
from ...lookup.lost_jobs import seconds_running
from ...pool.session import Session
from ...rundir.dagman.dagfile import NodeKey
from ...rundir.events.events import Exit
from ...rundir.events.job_records import PENDING, RUNNING, SUCCEEDED, Outcome, Try
from ...rundir.journal.stopped_tries import read_stopped_tries
from ...rundir.output_files import outputs_of_tries
from ...rundir.run import Job, Run
from ...rundir.submitfile import count_quanta
from . import findings, live_rules
from .classify import Classifier
from .findings import Finding
from .live_rules import UsualTimes

_AskSchedd = Callable[[Callable[[], Mapping[str, float]]], Mapping[str, float]]
"""Puts a question to a run's schedd, unless that is known to be down."""


@dataclasses.dataclass(slots=True, kw_only=True)
class JobWithBadTries(Job):
    """A job in the queue, whose exit and output are those of its last bad try, and not of its newest."""

    index: int
    """Which try of its present HTCondor job is the last bad one."""

    try_seconds: tuple[float, ...]
    """How long each of the bad ones lasted."""

    @classmethod
    def of(cls, job: Job, indices: Sequence[int], now: float = 0.0) -> JobWithBadTries:
        """Return a job, given the indices of its bad tries. A running try is timed until ``now``."""
        seconds = tuple(_tries(job)[index].seconds_at_work(now) for index in indices)
        return cls(job.node, job.state, job.record, tries=job.tries, index=indices[-1], try_seconds=seconds)

    @property
    def last_try(self) -> Try:
        """The last of the bad tries."""
        return _tries(self)[self.index]

    @property
    def exit(self) -> Exit | None:
        """How the last bad try ended, if the process ended by itself."""
        return self.last_try.exit

    def output_files(self) -> list[str]:
        """Return the files of the last bad try. There are none if a later try has overwritten them."""
        return list(outputs_of_tries(self.node, _tries(self))[self.index].values())


@dataclasses.dataclass(slots=True)
class LiveTrouble:
    """The jobs of a run that have not failed, and do badly."""

    retrying: dict[tuple[Finding, str], list[Job]] = dataclasses.field(default_factory=dict)
    """Those that keep failing, by what the log says of their last failure and by label."""

    others: dict[tuple[Finding, str], list[Job]] = dataclasses.field(default_factory=dict)
    """Those that are slow or keep being evicted, by finding and label."""

    jobs: set[NodeKey] = dataclasses.field(default_factory=set)
    """The keys of them all."""

    warnings: list[str] = dataclasses.field(default_factory=list)


def _tries(job: Job) -> Sequence[Try]:
    """Return the tries of a job's present HTCondor job. After a retry or a restart, they count anew."""
    return job.record.tries if job.record else ()


class _Label:
    """The jobs of one label that have succeeded, and those that are between their first try and their end."""

    def __init__(self) -> None:
        self.succeeded: list[Job] = []
        self.under_way: list[Job] = []

    @functools.cached_property
    def _seconds(self) -> list[float]:
        lasts = [job.tries[-1] for job in self.succeeded]
        # Hardly any try was suspended, and `seconds` is much quicker.
        return [each.seconds_at_work() if each.suspensions else each.seconds for each in lasts]

    @functools.cached_property
    def usual(self) -> UsualTimes:
        return UsualTimes.of(sorted(self._seconds))

    @functools.cached_property
    def longest(self) -> Job:
        return self.succeeded[self._seconds.index(self.usual.longest)]

    def slow_jobs(self, now: Callable[[Job], float], quanta: Mapping[NodeKey, int]) -> Iterator[Job]:
        """Yield the jobs that are slow, given until when each is known to have run."""
        running = [job for job in self.under_way if job.state is RUNNING and _tries(job)[-1].end is None]
        seconds = [_tries(job)[-1].seconds_at_work(now(job)) for job in running]
        if not self.succeeded or max(seconds, default=0) <= live_rules.LEAST_SLOW_SECONDS:
            return
        outlasting = [
            (job, each) for job, each in zip(running, seconds, strict=True) if each > self.usual.longest
        ]
        for job, each in outlasting:
            size = quanta.get(job.node.key, 1) / (quanta.get(self.longest.node.key) or 1)
            is_suspended = job.record and job.record.is_suspended
            if each > live_rules.slow_after(self.usual, len(outlasting), size) and not is_suspended:
                yield job

    @functools.cached_property
    def _often_tried(self) -> list[Job]:
        return [job for job in self.under_way if len(_tries(job)) >= live_rules.FEWEST_BAD_TRIES]

    def evicted_jobs(self, stopped: set[tuple[str, int]]) -> Iterator[JobWithBadTries]:
        """Yield the jobs that have been evicted too often, given the tries that were stopped on purpose."""
        if not self._often_tried:
            return
        usual = sum(
            len(live_rules.evictions(_tries(job), stopped)) for job in self.succeeded if job.tries[1:]
        )
        limit = live_rules.too_many_evictions(len(self.succeeded), usual, len(self.under_way))
        for job in self._often_tried:
            if len(indices := live_rules.evictions(_tries(job), stopped)) >= limit:
                yield JobWithBadTries.of(job, indices)

    def failing_jobs(self) -> Iterator[JobWithBadTries]:
        """Yield the jobs that have failed too often."""
        for job in self._often_tried:
            if indices := live_rules.repeated_failures(_tries(job)):
                yield JobWithBadTries.of(job, indices)


def _labels(run: Run) -> list[_Label]:
    """Return the labels that have jobs under way. A job that waits out a passing fault is none of those."""
    labels: dict[str, _Label] = defaultdict(_Label)
    for job in run.jobs:
        is_under_way = (job.state is RUNNING or job.state is PENDING) and job.is_in_queue and _tries(job)
        if is_under_way and not (job.hold and job.hold.is_wait):
            labels[job.node.label].under_way.append(job)
    success = Outcome.SUCCEEDED
    for job in run.jobs if labels else ():
        has_succeeded = job.state is SUCCEEDED and job.tries and job.tries[-1].outcome is success
        if has_succeeded and job.node.label in labels:
            labels[job.node.label].succeeded.append(job)
    return list(labels.values())


def _slow_jobs(
    run: Run, labels: Sequence[_Label], ask: _AskSchedd | None, session: Session | None, warnings: list[str]
) -> Iterator[tuple[UsualTimes, JobWithBadTries]]:
    """Yield the slow jobs.

    A log that is no longer written shows a job as running for ever. So this machine's clock only
    picks the suspects. They are timed by their schedd or, without it, until the logs' last event.
    """
    clock = time.time()
    suspects = {label: jobs for label in labels if (jobs := list(label.slow_jobs(lambda job: clock, {})))}
    if not suspects:
        return
    records = [job.record for jobs in suspects.values() for job in jobs if job.record]
    try:
        question = functools.partial(seconds_running, run, [each.cluster for each in records], session)
        by_schedd = ask(question) if ask else None
    except PluginError as error:
        by_schedd = None
        warnings.append(
            "The schedd could not confirm that jobs are still running, so they are timed only until the last"
            f" event in the logs, and slow ones may be missing. {error.message}"
        )
    if by_schedd is None:
        clock = min(clock, max(job.tries[-1].end or job.tries[-1].start for job in run.jobs if job.tries))
    # The schedd's figure includes the transfer of the inputs, and the log's does not.
    confirmed = (
        {each.id: min(clock, each.tries[-1].start + by_schedd.get(each.id, 0)) for each in records}
        if by_schedd is not None
        else {}
    )

    def now(job: Job) -> float:
        return confirmed.get(job.id, clock)

    try:
        quanta = count_quanta(job.node for label, jobs in suspects.items() for job in (label.longest, *jobs))
    except OSError as error:
        warnings.append(f"Slow jobs are not shown, because their numbers of quanta cannot be read: {error}")
        return
    for label, jobs in suspects.items():
        keys = {job.node.key for job in jobs}
        for job in label.slow_jobs(now, quanta):
            if job.node.key in keys:
                yield label.usual, JobWithBadTries.of(job, [len(_tries(job)) - 1], now(job))


def find_live_trouble(run: Run, ask: _AskSchedd | None, session: Session | None = None) -> LiveTrouble:
    """Return the jobs that are slow, keep failing or keep being evicted. One job may do several of these."""
    found = LiveTrouble()
    if not run.status.is_live or run.is_dagman_gone or not (labels := _labels(run)):
        return found

    def add(alike: dict[tuple[Finding, str], list[Job]], finding: Finding, job: Job) -> None:
        alike.setdefault((finding, job.node.label), []).append(job)
        found.jobs.add(job.node.key)

    slow = _slow_jobs(run, labels, ask, session, found.warnings)
    for usual, job in sorted(slow, key=lambda each: -each[1].try_seconds[0]):
        add(found.others, findings.Slow(job.node.label, usual), job)

    stopped: set[tuple[str, int]] = set()
    with contextlib.suppress(OSError):  # The run has a warning about that.
        stopped = read_stopped_tries(run.path)
    classifier = Classifier(run)
    for label in labels:
        for job in label.evicted_jobs(stopped):
            add(found.others, findings.Evicted(), job)
        for job in label.failing_jobs():
            add(found.retrying, classifier.classify_try(job, job.last_try), job)
    return found
