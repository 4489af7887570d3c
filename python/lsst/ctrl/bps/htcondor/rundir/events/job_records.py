"""The one fold of events into a record of each job and its tries.

Every command reads this result, so no two of them can disagree. Events count
in the order of the log, and never by their times.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Iterable
from typing import Any

from lsst.ctrl.bps import WmsStates

from ... import conventions
from ...text import mask_passwords
from . import events
from .events import Event, Exit, Hold, JobKey, Measurement, Release, Removal, Resources

# Looking a member up in its enum is slow, and these are used for every event.
PENDING, RUNNING, HELD = WmsStates.PENDING, WmsStates.RUNNING, WmsStates.HELD
SUCCEEDED, FAILED, DELETED = WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED
ENDED = (SUCCEEDED, FAILED, DELETED)
"""The states of a job that has left the queue."""

ENDED_OR_PRUNED = (*ENDED, WmsStates.PRUNED)
"""The states of a job that will not run, or run again, unless a person asks for that."""

IN_QUEUE = (PENDING, RUNNING, HELD)


class Outcome(enum.Enum):
    """How a try ended."""

    RUNNING = enum.auto()
    """It has not ended yet."""

    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    """It exited with an error or crashed, or the pool held it for something other than memory."""

    OUT_OF_MEMORY = enum.auto()
    PASSING_FAULT = enum.auto()
    """It ended with an error that the job then waited out."""

    HUNG = enum.auto()
    """The monitor stopped it, because it made no progress."""

    INTERRUPTED = enum.auto()
    """It was evicted, removed, told to stop, or held by a person, which says nothing about the job."""


FAILURES = (Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.PASSING_FAULT, Outcome.HUNG)
"""The outcomes of a try that has failed."""


@dataclasses.dataclass(slots=True)
class Try:
    """One start of a job. Times are in seconds, and memory is in MiB."""

    job: JobKey
    queued: float
    """When the job began to wait for this start."""

    start: float
    machine: str
    slot_memory: int | None
    end: float | None = None
    outcome: Outcome = Outcome.RUNNING
    exit: Exit | None = None
    request: int | None = None
    """The memory that it asked for, if the log states it."""

    peak: int | None = None
    """The most memory that it had, if the monitor has measured that."""

    sampled_memory: int | None = None
    """The most that the pool saw, in this try or an earlier one of its job. Its peak may be far higher."""

    cpus: int = 1
    """The CPUs that it asked for or, if the log does not say, those of its slot."""

    slot_disk: int | None = None
    """The disk of its slot, in KiB."""

    cpu_seconds: float | None = None
    hold: Hold | None = None
    """The hold that it ended in."""

    release: Release | None = None
    """What ended that hold, once it has ended."""

    met_fault: bool = False
    """Whether it was interrupted because the machine failed to run it, or was lost."""

    measurement: Measurement | None = None
    """What the monitor says of it. A try that was killed outright has none."""

    reserved_cpus: int | None = None
    """The CPUs of its slot or, if the log does not say, those that it asked for."""

    suspensions: tuple[float, ...] = ()
    """When it was suspended and when it went on, by turns."""

    @property
    def job_id(self) -> str:
        """The id of the HTCondor job that it belongs to. A restart gives a job a new one."""
        return events.job_id(self.job)

    @property
    def memory(self) -> int | None:
        """The memory that it asked for or, failing that, the size of its slot."""
        return self.request or self.slot_memory

    @property
    def outgrown_slot(self) -> int:
        """The size of its slot if the machine found it too large for that, or else 0."""
        hold = self.hold
        is_too_large = hold and hold.moves_ladder and (hold.code, hold.subcode) in conventions.SLOT_HOLDS
        return (self.slot_memory or 0) if is_too_large else 0

    @property
    def seconds(self) -> float:
        """How long it ran, or 0 if it has not ended."""
        return 0.0 if self.end is None or self.end < self.start else self.end - self.start

    def seconds_at_work(self, now: float = 0.0) -> float:
        """Return how long it ran, or has run until ``now`` if it has not ended, apart from suspensions."""
        end = now if self.end is None else self.end
        times = (self.start, *self.suspensions, end)
        return max(0.0, sum(stop - start for start, stop in zip(times[::2], times[1::2], strict=False)))


@dataclasses.dataclass(frozen=True, slots=True)
class TimeOnHold:
    """One hold of a job, whether or not it had started."""

    hold: Hold
    start: float
    end: float | None = None
    release: Release | None = None


@dataclasses.dataclass(frozen=True, slots=True)
class FailedStarts:
    """The times in a row that a job got a slot, and was back in the queue before it had started."""

    count: int
    reason: str
    """The last reason that the pool gave, or ""."""

    is_fault: bool = False
    """Whether the last event was a fault. An eviction that follows one is about the same start."""


@dataclasses.dataclass(slots=True)
class JobRecord:
    """What the events of one HTCondor job add up to."""

    key: JobKey
    waiting_since: float = 0.0
    state: WmsStates = PENDING
    exit: Exit | None = None
    """How its last try ended, if the process ended by itself."""

    hold: Hold | None = None
    """The hold that it is in, or that it was removed from."""

    removal: Removal | None = None
    post_exit: Exit | None = None
    """How its node's POST script ended."""

    was_released: bool = False
    setback: Hold | None = None
    """What our own rule may remove it for, though it is not held.

    That is a hold from which a rule of the site released it, or an eviction for a failed transfer.
    """

    awaits_measurement: bool = False
    """Whether a try is under way, and the monitor has not reported on it."""

    unmeasured: int = 0
    """How many of its tries ended by themselves without a report from the monitor."""

    failed_starts: FailedStarts | None = None
    """Those since it last started or was held."""

    is_suspended: bool = False
    """Whether the try that is under way has been stopped, by a person or by its machine."""

    earlier: JobRecord | None = None
    """The job that DAGMan submitted for the same node before, in the same log."""

    tries: tuple[Try, ...] = ()
    """Empty if the fold was not asked for tries. The fields below are then not filled in either."""

    submitted: float = 0.0
    post_ended: float = 0.0
    holds: tuple[TimeOnHold, ...] = ()

    @property
    def id(self) -> str:
        """Its id, as ``cluster.proc``."""
        return events.job_id(self.key)

    @property
    def cluster(self) -> int:
        """The first part of its id. It is not positive if DAGMan made the id up."""
        return events.cluster_of(self.key)

    @property
    def is_stand_in(self) -> bool:
        """Whether DAGMan only pretended to run a job, as it does for a ``NOOP`` node."""
        return self.cluster == 0

    def refused_starts(self) -> list[Try]:
        """Return a failed try of no length for each hold by a machine that could not start the job."""
        return [
            Try(self.key, each.start, each.start, machine, None, each.start, Outcome.FAILED, hold=each.hold)
            for each in self.holds
            if (machine := each.hold.failed_machine)
            and not any(one.hold is each.hold and one.machine == machine for one in self.tries)
        ]

    def with_earlier(self) -> list[JobRecord]:
        """Return the records of all its node's jobs in its log up to itself, oldest first."""
        records = [self]
        while records[-1].earlier:
            records.append(records[-1].earlier)
        return records[::-1]


def _end_try(
    record: JobRecord, time: float, outcome: Outcome, resources: Resources | None = None
) -> Try | None:
    """End the try that is under way, and return it."""
    record.waiting_since = time
    if not record.tries or record.tries[-1].end is not None:
        return None
    current = record.tries[-1]
    current.end = time
    current.outcome = outcome
    if resources:
        current.request = resources.request
        current.sampled_memory = resources.sampled_memory
        current.cpus = resources.cpus or current.cpus
        current.reserved_cpus = current.reserved_cpus or resources.cpus
        if current.measurement is None:
            current.cpu_seconds = resources.cpu_seconds
    return current


def _release_try(last: Try, release: Release) -> None:
    """Note what has ended the hold that a job's last try ended in, if that is still open."""
    if last.hold and last.release is None:
        last.release = release


def _count_unmeasured(record: JobRecord, ending: Exit) -> None:
    """Note that a try has ended by itself. The log may say that in two events."""
    record.unmeasured += record.awaits_measurement and not ending.is_sigkill  # That takes the monitor too.
    record.awaits_measurement = False


def _outcome_of_hold(hold: Hold) -> Outcome:
    if hold.is_out_of_memory:
        return Outcome.OUT_OF_MEMORY
    if hold.is_wait or hold.is_hang:
        return Outcome.PASSING_FAULT if hold.is_wait else Outcome.HUNG
    return Outcome.INTERRUPTED if hold.code in conventions.PERSON_HOLDS else Outcome.FAILED


def _is_judged_by_us(hold: Hold) -> bool:
    """Say whether our own rules either release a job from this hold or remove it."""
    is_after_failure = hold.moves_ladder or hold.is_hang or hold.is_for_review
    return is_after_failure or hold.code in (conventions.OUTPUT_HOLD, conventions.WALLTIME_HOLD)


class Fold:
    """The records of the jobs in one log, as far as its events have been added.

    Parameters
    ----------
    with_tries : `bool`
        Whether to keep each try, or only what decides a job's state.
    last_end_counts : `bool`
        A schedd that crashes may run a job again whose end it has logged.
        DAGMan goes by a node's first end, and so do we. For DAGMan's own job,
        the last end counts.
    """

    def __init__(self, with_tries: bool, last_end_counts: bool = False) -> None:
        self._with_tries = with_tries
        self._last_end_counts = last_end_counts
        self.by_key: dict[JobKey, JobRecord] = {}
        """Every job, in the order of submission."""

        self.by_node: dict[str, JobRecord] = {}
        """The newest job of each DAG node."""

    @property
    def newest(self) -> JobRecord | None:
        """The job that was submitted last."""
        return next(reversed(self.by_key.values()), None)

    def add(self, batch: Iterable[Event]) -> None:
        """Apply events to the records."""
        for event in batch:
            if rule := _RULES.get(type(event)):
                rule(self, event)
            elif record := self._in_queue(event.job):
                _RULES_FOR_QUEUED_JOBS[type(event)](self, record, event)

    def detach(self) -> None:
        """Replace each record that may still change with a copy, so that earlier readers keep theirs."""
        for node, record in self.by_node.items():
            if record.state in ENDED:
                continue
            fresh = copy.copy(record)
            if record.tries:
                fresh.tries = (*record.tries[:-1], copy.copy(record.tries[-1]))
            self.by_node[node] = fresh
            if self.by_key.get(record.key) is record:
                self.by_key[record.key] = fresh

    def _in_queue(self, key: JobKey) -> JobRecord | None:
        """Return a job's record unless it has ended. The daemons do not always log in order."""
        record = self.by_key.get(key)
        if record is None:  # Its submit event is lost.
            record = self.by_key[key] = JobRecord(key)
        elif record.state in ENDED:
            return None
        return record

    def _submitted(self, event: events.Submitted) -> None:
        if event.job in self.by_key:
            del self.by_key[event.job]  # Another schedd has reused the id. The order must show that.
        record = JobRecord(event.job, event.time)
        if event.node in self.by_node and event.node:
            record.earlier = self.by_node[event.node]
        if self._with_tries:
            record.submitted = event.time
        self.by_key[event.job] = self.by_node[event.node] = record

    def _started(self, event: events.Started) -> None:
        record = self._in_queue(event.job)
        if record is None:
            record = self.by_key[event.job]
            if not self._last_end_counts or record.removal:
                return
        record.state = RUNNING
        record.awaits_measurement = True
        record.is_suspended = False
        record.exit = record.hold = record.failed_starts = None
        if record.setback and record.setback.code in conventions.TRANSFER_HOLDS:
            record.setback = None
        if self._with_tries:
            if record.tries:
                # A schedd that dies logs no eviction. It may also die before it has logged a release.
                if record.tries[-1].end is None:
                    _end_try(record, event.time, Outcome.INTERRUPTED)
                _release_try(record.tries[-1], Release(""))
            queued = record.waiting_since or event.time
            started = Try(event.job, queued, event.time, event.machine, event.slot_memory)
            started.cpus, started.slot_disk = event.slot_cpus or 1, event.slot_disk
            started.reserved_cpus = event.slot_cpus
            record.tries += (started,)

    def _measured(self, record: JobRecord, event: events.Measured) -> None:
        record.awaits_measurement = False
        found = event.measurement
        # A number that is too high shows that the start of its try is lost.
        if found and record.tries and found.earlier_tries < len(record.tries):
            last = record.tries[-1]
            # The monitor has the last word in a try. But it has none in one that has ended by itself.
            if last.exit is None:
                last.measurement, last.peak, last.cpu_seconds = found, found.peak, found.cpu_seconds

    def _ended(self, record: JobRecord, event: events.Ended) -> None:
        if record.awaits_measurement:
            _count_unmeasured(record, event.exit)
        succeeded = event.exit is events.SUCCESS or event.exit.is_success
        record.state = SUCCEEDED if succeeded else FAILED
        record.exit = event.exit
        record.hold = None
        if self._with_tries:
            outcome = Outcome.SUCCEEDED if succeeded else Outcome.FAILED
            if ended := _end_try(record, event.time, outcome, event.resources):
                ended.exit = event.exit

    def _interrupted(self, record: JobRecord, event: events.Interrupted) -> None:
        if record.state is RUNNING:
            record.state = PENDING
        elif record.state is PENDING and not event.exit:
            before = record.failed_starts or FailedStarts(0, "")
            count = before.count + (event.is_fault or not before.is_fault)
            reason = mask_passwords(event.reason) or before.reason
            record.failed_starts = FailedStarts(count, reason, event.is_fault)
        record.setback = event.failed_transfer or record.setback
        if event.exit:
            _count_unmeasured(record, event.exit)
        has_failed = event.exit and not event.exit.is_sigterm
        outcome = Outcome.FAILED if has_failed else Outcome.INTERRUPTED
        if ended := _end_try(record, event.time, outcome, event.resources):
            ended.exit = event.exit
            ended.met_fault = event.is_fault

    def _suspended(self, record: JobRecord, event: events.Suspended) -> None:
        if record.tries and record.tries[-1].end is None and record.is_suspended != event.is_suspended:
            record.tries[-1].suspensions += (event.time,)
        record.is_suspended = event.is_suspended

    def _held(self, record: JobRecord, event: events.Held) -> None:
        record.state = HELD
        record.failed_starts = None
        record.hold = event.hold
        record.exit = event.hold.exit
        if record.exit:
            _count_unmeasured(record, record.exit)
        if self._with_tries:
            record.holds += (TimeOnHold(event.hold, event.time),)
        _end_try(record, event.time, Outcome.INTERRUPTED)
        # When the machine stops a job, the log has an eviction first, and then the hold that explains it.
        last = record.tries[-1] if record.tries else None
        if last and last.outcome is Outcome.INTERRUPTED and last.hold is None:
            last.hold = event.hold
            last.outcome = _outcome_of_hold(event.hold)
            last.exit = record.exit
            last.request = event.hold.request or last.request

    def _released(self, record: JobRecord, event: events.Released) -> None:
        if record.tries:
            _release_try(record.tries[-1], event.release)
        if record.holds and record.holds[-1].end is None:
            ended = dataclasses.replace(record.holds[-1], end=event.time, release=event.release)
            record.holds = (*record.holds[:-1], ended)
        record.was_released = True
        record.waiting_since = event.time
        if record.state is HELD:
            record.state = PENDING
            is_setback = event.release.is_by_site and record.hold and _is_judged_by_us(record.hold)
            record.setback = record.hold if is_setback else None
            record.exit = record.hold = None

    def _removed(self, record: JobRecord, event: events.Removed) -> None:
        record.removal = event.removal
        remover = event.removal.remover
        if remover is events.Remover.OWN_POLICY:
            self._explain_own_removal(record, event)
        record.state = FAILED if remover in events.POLICIES else DELETED
        _end_try(record, event.time, Outcome.INTERRUPTED)

    def _explain_own_removal(self, record: JobRecord, event: events.Removed) -> None:
        """Leave in a record what the job's own rule has removed it for."""
        last = record.tries[-1] if record.tries else None
        was_killed = last and last.measurement and last.measurement.exit.is_sigkill and not last.hold
        if was_killed and not record.hold:
            # The rules of older runs, up to some of format 6, do not wait for the job's shadow to exit.
            # On a busy machine they can remove a job before the hold for its kill has been logged.
            hold = Hold(*conventions.SIGNAL_HOLD, "Job died of signal 9.")
            self._held(record, events.Held(event.job, hold, event.time))
        if record.setback and not record.hold:
            record.hold = record.setback
            record.exit = record.hold.exit
        if record.hold and record.hold.is_for_review:
            record.hold = record.removal = None  # It has failed for its exit, as it would have at once.

    def _post_ended(self, event: events.PostEnded) -> None:
        record = self.by_node.get(event.node)
        if record and record.post_exit:  # The node was run again, and failed before it had a job.
            record = JobRecord(event.job, state=FAILED, earlier=record)
        if record is None and event.job in self.by_key:  # Its submit event is lost.
            record = self.by_key[event.job]
        if record is None:  # DAGMan runs a POST script also for a job that it could not submit.
            was_submitted = events.cluster_of(event.job) >= 0
            record = JobRecord(event.job, state=WmsStates.UNKNOWN if was_submitted else FAILED)
        # A copy, because an earlier reader may hold the record of a job that has ended.
        self.by_node[event.node] = dataclasses.replace(record, post_exit=event.exit, post_ended=event.time)

    def _pre_skipped(self, event: events.PreSkipped) -> None:
        self.by_node[event.node] = JobRecord(event.job, state=WmsStates.PRUNED)

    def _unreadable(self, record: JobRecord, event: events.Unreadable) -> None:
        record.state = WmsStates.UNKNOWN


_RULES: dict[type, Callable[[Fold, Any], None]] = {
    events.Submitted: Fold._submitted,
    events.Started: Fold._started,
    events.Remark: lambda fold, event: None,
    events.PostEnded: Fold._post_ended,
    events.PreSkipped: Fold._pre_skipped,
}
# These events mean nothing for a job that has ended.
_RULES_FOR_QUEUED_JOBS: dict[type, Callable[[Fold, JobRecord, Any], None]] = {
    events.Measured: Fold._measured,
    events.Ended: Fold._ended,
    events.Interrupted: Fold._interrupted,
    events.Suspended: Fold._suspended,
    events.Held: Fold._held,
    events.Released: Fold._released,
    events.Removed: Fold._removed,
    events.Unreadable: Fold._unreadable,
}
