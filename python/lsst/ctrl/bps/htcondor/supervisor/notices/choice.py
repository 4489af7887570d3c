"""Which notices are due. These are pure functions of a run's jobs, of what has been told, and of the time."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from ...rundir.events.job_records import ENDED, HELD, RUNNING, SUCCEEDED, Try
from ...rundir.journal.notice_log import Notice, NoticeKind
from ...rundir.run import Job

# A second notice of a kind waits this long, and each further one twice as long as the one before.
_FIRST_GAP = {NoticeKind.FAILURE: 10.0, NoticeKind.OUTAGE: 30.0}
_LONGEST_GAP = 3600.0
# Notices that are older than this no longer lengthen the gap.
_SECONDS_TO_FORGET = 6 * 3600.0

# A job has got past a fault if it has run for twice as long as the try that met it, and this much more.
_SECONDS_PAST_A_FAULT = 60.0


@dataclasses.dataclass(frozen=True, slots=True)
class Activity:
    """What a run's jobs are doing. Times are in seconds since 1970, and are 0 for "never"."""

    running: int = 0
    last_try: float = 0.0
    """When a try last began or ended."""

    waiting: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """By label, the jobs that have met a passing fault, and have not yet shown that they are past it."""

    error: str = ""
    """The error for which one of those waits."""

    last_fault: float = 0.0
    """When a job last began to wait, or failed after it had waited."""

    last_recovery: float = 0.0
    """When a job of a label that has waited last showed that it can do its work."""

    waits_until: float = 0.0
    """When the last of the jobs' waits ends."""


def _fault_met(job: Job) -> Try | None:
    """Return a job's latest try in this attempt that made it wait."""
    for each in reversed(job.record.tries if job.record else ()):
        if each.hold and each.hold.is_wait:
            return each
    return None


def _past_fault_at(job: Job, fault: Try) -> float:
    """Return when a job that waited has shown that it can work, or will if it keeps running, or else 0."""
    if job.state in ENDED and job.state is not SUCCEEDED:  # Its last try may have met the fault late.
        return 0.0
    for each in job.tries[job.tries.index(fault) + 1 :]:
        enough = each.start + 2 * fault.seconds + _SECONDS_PAST_A_FAULT
        if each.end is None or each.end > enough:
            return enough
    return (job.tries[-1].end or 0.0) if job.state is SUCCEEDED else 0.0


def activity_of(jobs_by_label: Mapping[str, list[Job]], now: float) -> Activity:
    """Return what some jobs are doing, by their events."""
    waiting: Counter[str] = Counter()
    running, error = 0, ""
    last_try = last_fault = last_recovery = waits_until = 0.0
    for label, jobs in jobs_by_label.items():
        has_waited, last_good_start = False, 0.0
        for job in jobs:
            record = job.record
            if record is None or not record.tries:
                continue
            last = record.tries[-1]
            if (moved := last.end or last.start) > last_try:
                last_try = moved
            if job.state is SUCCEEDED:
                if last.start > last_good_start:
                    last_good_start = last.start
            elif job.state is RUNNING:
                running += not record.is_suspended
            if not record.holds or (fault := _fault_met(job)) is None:
                continue
            has_waited, last_fault = True, max(last_fault, fault.end or 0.0)
            if 0 < (past := _past_fault_at(job, fault)) <= now:
                last_recovery = max(last_recovery, past)
            elif job.state in ENDED:
                last_fault = max(last_fault, moved)
            elif job.state is not HELD or (job.hold and (job.hold.is_for_recovery or job.hold.is_pause)):
                waiting[label] += 1
                assert fault.hold
                error = error or fault.hold.error
                waits_until = max(waits_until, (fault.end or 0.0) + fault.hold.wait_seconds)
        if has_waited:
            last_recovery = max(last_recovery, last_good_start)
    return Activity(running, last_try, waiting, error, last_fault, last_recovery, waits_until)


def _gap(told: Sequence[Notice], event: NoticeKind, now: float) -> float:
    """Return how long to hold a notice back, given how many of a kind there have lately been."""
    count = sum(notice.event is event and now - notice.time < _SECONDS_TO_FORGET for notice in told)
    return min(_FIRST_GAP[event] * 2 ** min(count - 1, 20), _LONGEST_GAP) if count else 0.0


def _last(told: Sequence[Notice], *events: NoticeKind) -> Notice | None:
    return next((notice for notice in reversed(told) if notice.event in events), None)


def new_causes(told: Sequence[Notice], causes: Collection[int]) -> list[int]:
    """Return those of some causes that no notice has told of."""
    known = {number for notice in told if notice.event is NoticeKind.FAILURE for number in notice.causes}
    return [number for number in causes if number not in known]


def has_told_of_end(told: Sequence[Notice], state: str) -> bool:
    """Say whether an attempt's end has been told. A retry in that very moment can lead to another end."""
    return any(notice.event is NoticeKind.ENDED and notice.state == state for notice in told)


def due_events(
    told: Sequence[Notice],
    activity: Activity,
    causes: Collection[int],
    now: float,
    *,
    stalls_at: float = float("inf"),
    has_ended: bool = False,
) -> list[NoticeKind]:
    """Return the notices that are due, apart from ``ended``.

    Parameters
    ----------
    told : `~collections.abc.Sequence` [`Notice`]
        The notices that this attempt of the run has had, oldest first.
    activity : `Activity`
        What its jobs are doing.
    causes : `~collections.abc.Collection` [`int`]
        The numbers of its causes of failure.
    now : `float`
        The time.
    stalls_at : `float`, optional
        The time from which the run counts as stalled, unless it moves.
    has_ended : `bool`, optional
        Whether this is the last chance, so that nothing is held back.

    Returns
    -------
    events : `list` [`NoticeKind`]
        The notices, in the order in which to send them.
    """
    due = []
    outage = _last(told, NoticeKind.OUTAGE, NoticeKind.OUTAGE_OVER)
    is_open = outage is not None and outage.event is NoticeKind.OUTAGE
    if activity.waiting and not is_open and not has_ended:
        due.append(NoticeKind.OUTAGE)
    has_recovered = not activity.waiting and activity.last_recovery >= activity.last_fault > 0
    # Jobs meet the fault one by one, so a quiet moment is not yet its end.
    is_settled = has_ended or now - activity.last_fault >= _gap(told, NoticeKind.OUTAGE, now)
    if is_open and has_recovered and is_settled:
        due.append(NoticeKind.OUTAGE_OVER)

    failure = _last(told, NoticeKind.FAILURE)
    is_time = failure is None or has_ended or now - failure.time >= _gap(told, NoticeKind.FAILURE, now)
    if is_time and new_causes(told, causes):
        due.append(NoticeKind.FAILURE)

    stalled = _last(told, NoticeKind.STALLED)
    if now >= stalls_at and (stalled is None or stalled.time < activity.last_try):
        due.append(NoticeKind.STALLED)
    return due
