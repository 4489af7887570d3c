"""The troubles that recovery acted on, what became of their jobs, and what they cost."""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...garbage_collection import in_bulk
from ...monitor.interface import KNOWS_OUTAGES
from ...rundir.events.job_records import FAILED, FAILURES, IN_QUEUE, SUCCEEDED, JobRecord, Outcome, Try
from ...rundir.journal.shut_outs import ShutOut
from ...rundir.many_runs.copies import merge_branches
from ...rundir.run import Job, Run
from ...rundir.submitfile import read_commands
from ..output.message_signature import signature_of
from .cost import Hours, hours_of
from .job_times import end_of, end_of_hold, records_of, time_of_reading

_QUIET_SECONDS = 1800
"""An outage is over once no job has met its error, or waited because of it, for this long."""


class TroubleKind(enum.StrEnum):
    """What a trouble is. Its subject is an error, a label, a machine or nothing, in this order."""

    OUTAGE = "outage"
    HANG = "hang"
    SHUT_OUT = "shut_out"
    SENT_ELSEWHERE = "sent_elsewhere"


class Fate(enum.StrEnum):
    """What became of a job that met a trouble. What a restart or a ``retry`` did later does not count."""

    GOT_OVER = "got_over"
    GAVE_UP = "gave_up"
    """It failed, and the trouble was what ended its last try."""

    IN_QUEUE = "in_queue"
    ENDED_OTHERWISE = "ended_otherwise"
    """It failed for another reason, or was removed."""


@dataclasses.dataclass(frozen=True, slots=True)
class Trouble:
    """The tries that ended for one reason. Times are in seconds, and moments in seconds since 1970."""

    kind: TroubleKind
    subject: str
    first: float
    last: float
    """When the first and the last of the tries ended."""

    labels: Mapping[str, int]
    """The jobs of each label."""

    fates: Mapping[Fate, int]
    waited: float
    """How long the jobs were held after these tries, all added up."""

    longest_wait: float
    """The most of that for one job."""

    cost: Hours


@dataclasses.dataclass(frozen=True, slots=True)
class Outage:
    """One stretch of time in which jobs met the error of a `Trouble`. That may have come and gone again."""

    error: str
    first: float
    last: float
    """When the first and the last of its tries ended."""

    runs: Sequence[Run]
    jobs: int
    waiting: int
    """How many of the jobs are still held because of it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Troubles:
    """What recovery acted on in some runs."""

    listed: Sequence[Trouble]
    """By kind, and then with those first that hit most jobs."""

    cost: Hours
    """Of all their tries. A try may belong to several troubles, and counts once here."""

    outages: Sequence[Outage]


_Key = tuple[TroubleKind, str]


class _Hit(NamedTuple):
    """A try that belongs to a trouble."""

    run: Run
    job: Job
    failed: Try
    seconds_held: float

    @property
    def time(self) -> float:
        """When the try ended."""
        return self.failed.end or 0.0


@dataclasses.dataclass(slots=True)
class _Tally:
    """A `Trouble` while it is being added up."""

    hits: list[_Hit] = dataclasses.field(default_factory=list)
    labels: Counter[str] = dataclasses.field(default_factory=Counter)
    fates: Counter[Fate] = dataclasses.field(default_factory=Counter)
    waits: list[float] = dataclasses.field(default_factory=list)

    def result(self, kind: TroubleKind, subject: str) -> Trouble:
        """Return the sum."""
        first = min(self.hits, key=lambda hit: hit.time)
        if kind is TroubleKind.OUTAGE:  # The signature is not fit to be read.
            subject = _error(first.failed)
        return Trouble(
            kind,
            subject,
            first=first.time,
            last=max(hit.time for hit in self.hits),
            labels=dict(self.labels.most_common()),
            fates={fate: self.fates[fate] for fate in Fate},
            waited=sum(self.waits),
            longest_wait=max(self.waits),
            cost=hours_of(hit.failed for hit in self.hits),
        )

    def outages(self) -> Iterator[Outage]:
        """Yield each stretch of time in which the tries ended."""
        stretches: list[list[_Hit]] = []
        held_until = -math.inf
        for hit in sorted(self.hits, key=lambda hit: hit.time):
            if hit.time > held_until + _QUIET_SECONDS:
                stretches.append([])
            stretches[-1].append(hit)
            held_until = max(held_until, hit.time + hit.seconds_held)
        for hits in stretches:
            yield Outage(
                _error(hits[0].failed),
                hits[0].time,
                hits[-1].time,
                runs=list(dict.fromkeys(hit.run for hit in hits)),
                jobs=len({(hit.run, hit.job.node.key) for hit in hits}),
                waiting=sum(map(_is_waiting, hits)),
            )


def _is_waiting(hit: _Hit) -> bool:
    job, hold = hit.job, hit.failed.hold
    return hit.run.status.is_live and job.is_in_queue and hold is not None and job.hold is hold


def _error(each: Try) -> str:
    return each.hold.error if each.hold else each.measurement.error if each.measurement else ""


def _fate(record: JobRecord, is_last_try: bool, is_live: bool) -> Fate:
    if record.state is SUCCEEDED:
        return Fate.GOT_OVER
    if record.state is FAILED and is_last_try:
        return Fate.GAVE_UP
    return Fate.IN_QUEUE if is_live and record.state in IN_QUEUE else Fate.ENDED_OTHERWISE


def _seconds_held(record: JobRecord, after: Try, now: float | None) -> float:
    held = next((each for each in record.holds if each.hold is after.hold), None)
    if held is None:
        return 0.0
    end = min(end_of_hold(record, held), end_of(record))
    return max(0.0, (end if end < math.inf else now or 0.0) - held.start)


class _Search:
    """Finds the tries that belong to a trouble, and adds them up."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.shut_outs: dict[str, list[ShutOut]] = defaultdict(list)
        for run in runs:
            for each in run.shut_outs:
                self.shut_outs[each.machine].append(each)
        self.tallies: dict[_Key, _Tally] = defaultdict(_Tally)
        self._recovers: Callable[[Path], bool] = functools.cache(
            lambda submit_file: f"My.{KNOWS_OUTAGES}" in read_commands(submit_file)
        )

    def _was_reviewed(self, job: Job, failed: Try) -> bool:
        hold = failed.hold
        if hold is None:
            return False
        if hold.is_crash or hold.failed_machine:  # Jobs without recovery have these holds too.
            return self._recovers(job.node.path)
        return hold.is_for_review or hold.is_hang

    def _keys(self, job: Job, failed: Try, following: Try | None, outages: set[str]) -> Iterator[_Key]:
        """Yield the troubles of a failed try, given the signatures of the errors that its job waited out."""
        # The try with which a job gives up ends in no hold.
        if failed.outcome is Outcome.PASSING_FAULT or (outages and failed.hold is None):
            signature = signature_of(_error(failed))
            if signature in outages:
                yield TroubleKind.OUTAGE, signature
        if failed.outcome is Outcome.HUNG:
            yield TroubleKind.HANG, job.node.label
        if any(each.since <= failed.start <= each.until for each in self.shut_outs.get(failed.machine, ())):
            yield TroubleKind.SHUT_OUT, failed.machine
        if following and following.machine != failed.machine and self._was_reviewed(job, failed):
            yield TroubleKind.SENT_ELSEWHERE, ""

    def add(self, run: Run, job: Job, now: float | None) -> None:
        """Take a job. ``now`` is `None` unless its run is live."""
        fates: dict[_Key, Fate] = {}
        waits: dict[_Key, float] = defaultdict(float)
        for record in records_of(job):
            tries = sorted([*record.tries, *record.refused_starts()], key=lambda each: each.start)
            outages = {signature_of(_error(each)) for each in tries if each.outcome is Outcome.PASSING_FAULT}
            for each, following in itertools.zip_longest(tries, tries[1:]):
                if each.outcome not in FAILURES and not each.met_fault:
                    continue
                for key in self._keys(job, each, following, outages):
                    seconds_held = _seconds_held(record, each, now if record is job.record else None)
                    self.tallies[key].hits.append(_Hit(run, job, each, seconds_held))
                    waits[key] += seconds_held
                    fates[key] = _fate(record, following is None, bool(now) and record is job.record)
        for key, fate in fates.items():
            tally = self.tallies[key]
            tally.labels[job.node.label] += 1
            tally.fates[fate] += 1
            tally.waits.append(waits[key])


@in_bulk()
def troubles(*runs: Run) -> Troubles:
    """Return the outages, the hangs, the machines that were shut out and the tries that went elsewhere."""
    search = _Search(runs)
    for run in merge_branches(runs):
        now = time_of_reading(run)
        for job in run.jobs:
            record = job.record
            went_well = record and record.state is SUCCEEDED and len(job.tries) == 1 and not record.holds
            if not went_well or job.earlier_records:
                search.add(run, job, now)
    found = [tally.result(*key) for key, tally in search.tallies.items()]
    found.sort(key=lambda each: (list(TroubleKind).index(each.kind), -sum(each.labels.values()), each.first))
    tries = {id(hit.failed): hit.failed for tally in search.tallies.values() for hit in tally.hits}
    of_outages = (tally for (kind, _), tally in search.tallies.items() if kind is TroubleKind.OUTAGE)
    return Troubles(
        found, hours_of(tries.values()), [each for tally in of_outages for each in tally.outages()]
    )
