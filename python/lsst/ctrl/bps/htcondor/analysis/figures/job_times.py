"""The HTCondor jobs that a run and its nodes have had, and when those and their holds ended."""

from __future__ import annotations

import math
from collections.abc import Iterable

from ...rundir.events.event_log import EventLog
from ...rundir.events.job_records import DELETED, ENDED, JobRecord, TimeOnHold
from ...rundir.run import Job, Run


def end_of(record: JobRecord) -> float:
    """Return when a job left the queue, or infinity if no event says so."""
    is_logged = record.state in ENDED and (record.state is not DELETED or record.removal is not None)
    return record.waiting_since if is_logged else math.inf


def end_of_hold(record: JobRecord, held: TimeOnHold) -> float:
    """Return when a hold ended, or infinity. With no release in the log, a start or another hold ends it."""
    if held.end is not None:
        return held.end
    starts = [*(each.start for each in record.tries), *(each.start for each in record.holds)]
    return min((start for start in starts if start > held.start), default=math.inf)


def last_event(records: Iterable[JobRecord | None]) -> float:
    """Return the time of the latest event of some jobs."""
    latest = 0.0
    for each in records:
        if each:
            start = each.tries[-1].start if each.tries else 0.0
            latest = max(latest, each.submitted, each.waiting_since, each.post_ended, start)
    return latest


def time_of_reading(run: Run) -> float | None:
    """Return when a run was read, if it is live. Its logs' zone may be unknown, so count from an event."""
    if not run.status.is_live:
        return None
    latest = last_event(job.record for dag in run.top.walk() for job in dag.jobs)
    return latest + round(max(0.0, run.quiet_seconds))


def records_of(job: Job) -> list[JobRecord]:
    """Return each HTCondor job that a node had in any attempt, oldest first."""
    record = job.record
    if not job.earlier_records and (record is None or record.earlier is None):
        return [record] if record and record.submitted else []
    newest = filter(None, (*job.earlier_records, record))
    found = {(each.submitted, each.id): each for last in newest for each in last.with_earlier()}
    return [found[key] for key in sorted(found) if key[0]]


def attempts_of(run: Run) -> list[JobRecord]:
    """Return the DAGMan job of each attempt."""
    log = EventLog(run.layout.dagman_log, with_tries=True, last_end_counts=True, zones=run.zones).update()
    records = [record for record in log.jobs.by_key.values() if record.submitted]
    # The run may have been restarted since it was read.
    return [record for record in records if record.id in run.status.attempt_ids]
