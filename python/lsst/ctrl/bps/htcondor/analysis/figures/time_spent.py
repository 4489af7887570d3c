"""Where a run's time went.

We follow the deciding chain of each attempt from its start to its end, going
down into the groups on it. Each second is booked once, to what the chain's job
was then doing or waiting for. So the parts add up to the length of the run.
"""

from __future__ import annotations

import bisect
import dataclasses
import enum
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...garbage_collection import in_bulk
from ...memory.recovery import REVIEW_SECONDS
from ...rundir.dagman.dagfile import PAYLOAD_KINDS, Kind
from ...rundir.dagman.dagman_cycles import Cycles, Limit, Throttle, read_cycles
from ...rundir.events.events import Removal, Remover
from ...rundir.events.job_records import DELETED, FAILED, PENDING, JobRecord, Outcome, TimeOnHold, Try
from ...rundir.layout import attempt_file
from ...rundir.run import Dag, Job, Run
from .deciding_chain import ChainSearch, DagHistory, TimedNode
from .job_times import attempts_of, end_of, end_of_hold, last_event, records_of
from .throttles import ON_SUBMITTING, DagLimits

# A limit is named if it cost both this many seconds and this share of the run.
_LEAST_SECONDS = 5
_LEAST_SHARE = 0.05

# A schedd applies its jobs' rules at least this often.
_SLOWEST_SCHEDD_SECONDS = 1200


class TimePart(enum.StrEnum):
    """What a second of a run went on."""

    RUNNING = "running"
    SLOT = "waiting_for_slot"
    DAGMAN = "waiting_for_dagman"
    RETRIES = "lost_to_retries"
    OUTAGE = "waiting_out_outages"
    SCRIPTS = "scripts"
    HELD = "held"
    BETWEEN_ATTEMPTS = "between_attempts"
    UNKNOWN = "unknown"


class Doubt(enum.StrEnum):
    """The warnings that the account may be short of the truth."""

    NO_DAGMAN_LOG = (
        "The log of the DAGMan job is lost, so the run's time counts only from its first job to its last."
    )
    NO_DAGMAN_OUTPUT = (
        "A dagman.out file is missing or has no status tables with times that can be read. For that part of"
        " the run no throttle can be named, and PRE scripts count as waiting for DAGMan."
    )
    NO_DAG_FILE = "A DAG file cannot be read, so the chain of jobs cannot be followed through it."
    CLOCK_WENT_BACK = "The clock in the logs goes backwards, so some of the run's times are too short."


@dataclasses.dataclass(frozen=True, slots=True)
class Link:
    """A job of the chain, with all the time from the end of the one before it to its own end."""

    name: str | None
    """`None` for the time after the last job."""

    label: str | None
    attempt: int
    seconds: int
    parts: Mapping[TimePart, int]


@dataclasses.dataclass(frozen=True, slots=True)
class TimeSpent:
    """A run's time from its first submission to its end, or to now."""

    chain: tuple[Link, ...] = ()
    throttles: Mapping[Throttle, int] = dataclasses.field(default_factory=dict)
    """The limits that held the run back, each with its seconds. These are among `TimePart.DAGMAN`."""

    doubts: list[Doubt] = dataclasses.field(default_factory=list)

    @property
    def parts(self) -> dict[TimePart, int]:
        """The seconds of each part."""
        return {part: sum(link.parts[part] for link in self.chain) for part in TimePart}

    @property
    def seconds(self) -> int:
        """The length of the run."""
        return sum(link.seconds for link in self.chain)


def _all_records(run: Run) -> Iterator[JobRecord]:
    return (record for dag in run.top.walk() for job in dag.jobs for record in records_of(job))


def _first_within(times: Sequence[float], start: float, end: float) -> float | None:
    return next((time for time in times if start <= time <= end), None)


def _any_within(ordered: Sequence[float], start: float, end: float) -> bool:
    return bisect.bisect_left(ordered, start) < bisect.bisect_right(ordered, end)


def _part_of_hold(record: JobRecord, held: TimeOnHold, end: float) -> tuple[TimePart, float]:
    """Return the part for a hold that lasted until ``end``, and the time from which it needed a person.

    A hold that the job's own rules end is a wait, or else a step of a retry.
    """
    hold = held.hold
    # The schedd words the reason for a release as it does that for a removal.
    by_person = held.release and Removal(held.release.reason).remover is Remover.PERSON
    by_rule = not by_person if held.release else record.state is FAILED and held is record.holds[-1]
    if not (hold.moves_ladder or hold.is_for_recovery or (hold.failed_machine and held.release and by_rule)):
        return TimePart.HELD, held.start
    part = TimePart.OUTAGE if hold.is_wait else TimePart.RETRIES
    due = held.start + (hold.wait_seconds or (REVIEW_SECONDS if hold.is_for_recovery else 0))
    is_on_time = by_rule or (not by_person and end <= due + _SLOWEST_SCHEDD_SECONDS)
    return part, end if is_on_time else min(due, end)


def _part_of_try(job: Job, each: Try) -> TimePart:
    was_followed = bool(job.tries) and job.tries[-1] != each
    was_in_vain = each.outcome not in (Outcome.SUCCEEDED, Outcome.RUNNING)
    return TimePart.RETRIES if was_in_vain and (was_followed or job.state is PENDING) else TimePart.RUNNING


def _waited_for_skip(parent: TimedNode, child: TimedNode) -> bool:
    """Say whether a node followed one that failed, which it can only do once `skip` has let it."""
    runs_anyway = child.job.node.kind in (Kind.FINAL, Kind.SUBDAG)  # A group may follow its gate's failure.
    is_payload = parent.job.node.kind is Kind.PAYLOAD
    return is_payload and not runs_anyway and parent.records[-1].state in (FAILED, DELETED)


class _Ledger:
    """Books the run's seconds in order. A time that is already booked, or lies past the end, is ignored."""

    def __init__(self, start: float) -> None:
        self._start = self.now = start
        self.attempt = 0
        self._links: list[Link] = []
        self._waited: Counter[Throttle] = Counter()
        self._avoidable: Counter[Throttle] = Counter()
        self.doubts: set[Doubt] = set()
        self._parts: Counter[TimePart] = Counter()

    def book(self, part: TimePart, until: float) -> None:
        """Book the time from `now` on."""
        if until > self.now:
            self._parts[part] += round(until - self.now)
            self.now = until

    def book_wait(
        self, part: TimePart, until: float, record: JobRecord, dagman: JobRecord | None = None
    ) -> list[tuple[float, float]]:
        """Book a wait, apart from the times at which a job was held. Return the stretches in between.

        A job's own rules do not release it during a pause, which shows as a hold of its ``dagman``.
        """
        stretches = []
        for held in record.holds:
            end = end_of_hold(record, held)
            if held.start < until and end > self.now:
                stretches.append((self.now, held.start))
                self.book(part, held.start)
                own_part, stuck_since = _part_of_hold(record, held, min(until, end))
                if dagman:
                    self.book_wait(own_part, stuck_since, dagman)
                self.book(own_part, stuck_since)
                self.book(TimePart.HELD, min(until, end))
        stretches.append((self.now, until))
        self.book(part, until)
        return [(start, end) for start, end in stretches if start < end]

    def book_throttles(self, waited: Counter[Throttle], slot_wait: float) -> None:
        """Take how long limits kept one job waiting, and how long it then waited for a slot.

        A job that went on to wait as long for a slot would have gained nothing
        from an earlier submission. That cannot be said of the limit on idle
        jobs, which is only ever reached while jobs wait for slots.
        """
        self._waited += waited
        for throttle, seconds in waited.items():
            excused = 0 if throttle.limit in (Limit.IDLE, Limit.POST) else round(slot_wait)
            self._avoidable[throttle] += max(0, seconds - excused)

    def close_link(self, name: str | None, label: str | None) -> None:
        """Give a job all that was booked since the last one."""
        parts = {part: self._parts[part] for part in TimePart}
        self._links.append(Link(name, label, self.attempt, self._parts.total(), parts))
        self._parts = Counter()

    def result(self) -> TimeSpent:
        """Return the account, with the limits that mattered, the costliest first."""
        if self._parts:
            self.close_link(None, None)
        least = max(_LEAST_SECONDS, _LEAST_SHARE * (self.now - self._start))
        throttles = {
            each: cost for each, cost in self._waited.most_common() if self._avoidable[each] >= least
        }
        return TimeSpent(tuple(self._links), throttles, [each for each in Doubt if each in self.doubts])


class _DagmanWalk:
    """Books the life of one DAGMan job: an attempt of the run, or a group in it."""

    def __init__(self, walk: _RunWalk, dag: Dag, dagman: JobRecord, end: float, is_live: bool) -> None:
        self._walk = walk
        self._ledger = walk.ledger
        self._dag = dag
        self._dagman = dagman
        self._end = end
        self._is_live = is_live
        self._history, self._cycles, self._limits = walk.logs_of(dag)
        try:
            self._chain = ChainSearch(self._history, dagman.submitted, end, is_live).chain()
        except OSError:
            self._ledger.doubts.add(Doubt.NO_DAG_FILE)
            self._chain = []
        self._waited: Counter[Throttle] = Counter()

    def book(self) -> None:
        """Book all of its time."""
        start = self._dagman.submitted
        has_output = _any_within(self._cycles.tables, start, self._end)
        if self._chain and self._chain[0].records and not has_output:
            self._ledger.doubts.add(Doubt.NO_DAGMAN_OUTPUT)

        for timed, following in zip(self._chain, [*self._chain[1:], None], strict=False):
            # After a cancel, the final job does not wait for the others to leave the queue.
            end = following.records[0].submitted if following and following.records else self._end
            self._book_node(timed, min(end, self._end))
            if following and _waited_for_skip(timed, following):
                self._ledger.book_wait(TimePart.RETRIES, min(end, self._end), self._dagman)

        if self._chain:
            is_explained = not self._history.without_log or self._chain[-1].job.node.is_final
        elif has_output:
            is_explained = self._is_live or not _any_within(self._cycles.submissions, start, self._end)
        else:
            is_explained = self._is_live or not self._dagman.tries
        self._ledger.book_wait(TimePart.DAGMAN if is_explained else TimePart.UNKNOWN, self._end, self._dagman)

    def _wait_for_dagman(self, job: Job, until: float, limits: Collection[Limit]) -> None:
        for start, end in self._ledger.book_wait(TimePart.DAGMAN, until, self._dagman):
            self._waited += self._limits.during(start, end, job, limits)

    def _book_until_submitted(self, job: Job, submitted: float, is_submitted: bool) -> None:
        node, since = job.node.node, self._dagman.submitted
        pre_start = _first_within(self._cycles.pre_starts.get(node, ()), since, submitted)
        if pre_start is not None:
            self._wait_for_dagman(job, pre_start, [Limit.PRE])
            pre_end = _first_within(self._cycles.pre_ends.get(node, ()), pre_start, submitted)
            # A gate's script runs for a moment every few seconds. It is DAGMan that waits in between.
            part = TimePart.DAGMAN if job.node.kind is Kind.SUBDAG else TimePart.SCRIPTS
            self._ledger.book_wait(part, submitted if pre_end is None else pre_end, self._dagman)
        elif not is_submitted and self._limits.may_wait_for_pre(job):
            self._wait_for_dagman(job, submitted, [Limit.PRE])
        self._wait_for_dagman(job, submitted, ON_SUBMITTING)

    def _book_job(self, job: Job, record: JobRecord, end: float) -> None:
        ledger = self._ledger
        left_queue = min(end, end_of(record))
        if job.node.kind is Kind.SUBDAG:
            inner = self._dag.inner.get(job.node.node)
            if inner:
                is_live = self._is_live and end_of(record) == math.inf
                _DagmanWalk(self._walk, inner, record, left_queue, is_live).book()
            ledger.book(TimePart.UNKNOWN, left_queue)
            return
        for each in record.tries:
            if each.start < record.submitted or (each.end or math.inf) < each.start:
                ledger.doubts.add(Doubt.CLOCK_WENT_BACK)
            ledger.book_wait(TimePart.SLOT, min(end, each.start), record, self._dagman)
            ledger.book(_part_of_try(job, each), min(end, each.end or left_queue))
        ledger.book_wait(
            TimePart.DAGMAN if record.is_stand_in else TimePart.SLOT, left_queue, record, self._dagman
        )

    def _book_post(self, timed: TimedNode, end: float) -> None:
        """Book the time from the end of a node's job to the end of its POST script."""
        finish = min(end, timed.finish)
        starts = self._cycles.post_starts.get(timed.job.node.node, ())
        start = _first_within(starts[::-1], timed.records[-1].submitted, finish)
        if start is None and self._cycles.tables:  # It has yet to start.
            start = finish
        self._wait_for_dagman(timed.job, start or 0.0, [Limit.POST])
        self._ledger.book_wait(TimePart.SCRIPTS, finish, self._dagman)

    def _slot_wait(self, timed: TimedNode) -> float:
        """Return how long a job first waited for a slot. Until it has one, go by the longest wait."""
        if timed.records and timed.records[0].tries:
            return timed.records[0].tries[0].start - timed.records[0].submitted
        if timed.finish < math.inf:
            return timed.finish - timed.records[0].submitted
        idle = [job.record for job in self._dag.jobs if job.record and job.record.state is PENDING]
        return max((self._end - record.waiting_since for record in idle), default=0.0)

    def _book_node(self, timed: TimedNode, end: float) -> None:
        job, records = timed.job, timed.records
        submitted = min(end, records[0].submitted) if records else end
        if timed.follows_lost_events:
            self._ledger.book_wait(TimePart.UNKNOWN, submitted, self._dagman)
        self._book_until_submitted(job, submitted, is_submitted=bool(records))
        for record, following in zip(records, [*records[1:], None], strict=False):
            # If there are several, the job failed and `retry` had it submitted again.
            self._ledger.book_wait(TimePart.RETRIES, min(end, record.submitted), self._dagman)
            self._book_job(job, record, min(end, following.submitted) if following else end)
        if records:
            self._book_post(timed, end)

        if self._waited:
            self._ledger.book_throttles(self._waited, self._slot_wait(timed))
            self._waited = Counter()
        if job.node.kind in PAYLOAD_KINDS:
            self._ledger.close_link(job.node.name, job.node.label)


class _RunWalk:
    """Books all attempts of a run."""

    def __init__(self, run: Run, start: float) -> None:
        self._run = run
        self._backups = run.layout.backups()
        self._logs: dict[Path, tuple[DagHistory, Cycles, DagLimits]] = {}
        self.ledger = _Ledger(start)

    def logs_of(self, dag: Dag) -> tuple[DagHistory, Cycles, DagLimits]:
        """Return what a DAG's files say of all attempts. They are read only once."""
        path, run = dag.file.path, self._run
        if path not in self._logs:
            usual, current = attempt_file(path, ".dagman.out"), run.layout.output(path)
            paths = [*(run.layout.in_backup(backup, usual) for backup in self._backups), current]
            cycles = read_cycles(paths, current if run.status.is_live else None, run.zones)
            self._logs[path] = DagHistory(dag), cycles, DagLimits(dag, cycles)
        return self._logs[path]


def _end_of_run(run: Run, last: JobRecord, is_live: bool) -> float:
    if run.status.is_over and end_of(last) < math.inf:
        return end_of(last)
    # The zone of the logs may be unknown, so "now" is counted from the last event.
    latest = last_event((last, *_all_records(run)))
    return latest + round(max(0.0, run.quiet_seconds)) if is_live else latest


@in_bulk()
def time_spent(run: Run) -> TimeSpent:
    """Return where a run's time went. The chain is empty if the run was never submitted."""
    attempts = attempts_of(run)
    has_dagman_log = bool(attempts)
    if not has_dagman_log:
        first = min((record.submitted for record in _all_records(run)), default=None)
        if first is None:
            return TimeSpent(doubts=[] if run.state is WmsStates.UNREADY else [Doubt.NO_DAGMAN_LOG])
        attempts = [JobRecord(0, submitted=first)]

    walk = _RunWalk(run, attempts[0].submitted)
    ledger = walk.ledger
    if not has_dagman_log:
        ledger.doubts.add(Doubt.NO_DAGMAN_LOG)
    for dagman, following in zip(attempts, [*attempts[1:], None], strict=True):
        ledger.attempt += 1
        ledger.book(TimePart.BETWEEN_ATTEMPTS, dagman.submitted)
        is_live = following is None and run.status.is_live and not run.is_dagman_gone
        end = min(end_of(dagman), following.submitted) if following else _end_of_run(run, dagman, is_live)
        if end < dagman.submitted:
            ledger.doubts.add(Doubt.CLOCK_WENT_BACK)
        _DagmanWalk(walk, run.top, dagman, end, is_live).book()
    return ledger.result()
