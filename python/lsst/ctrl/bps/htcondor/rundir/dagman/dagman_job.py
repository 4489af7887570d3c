"""A DAGMan's own job: its events, and whether the schedd does not start it, or it dies each time."""

from __future__ import annotations

import dataclasses
import time
from pathlib import Path

from ..events.event_log import EventLog
from ..events.events import Exit
from ..events.job_records import PENDING, RUNNING, JobRecord, Outcome
from ..layout import Layout, dagman_log_of, size_of
from . import dagman_output

# A schedd that has room starts a DAGMan within a few seconds.
_SECONDS_TO_START = 20
# A DAGMan that is going to die of its own files does so while it reads them again.
_SECONDS_TO_RECOVER = 300
# Something outside kills a DAGMan now and then, and it recovers.
_KILLS_IN_A_ROW = 3
# With these it ends in good order, as that of a group has which is about to be run again.
_FAILURES = (Exit(1), Exit(2))


@dataclasses.dataclass(frozen=True, slots=True)
class Crashes:
    """The latest starts of a DAGMan, all of which died."""

    count: int
    exit: Exit
    error: str
    """The last error that it logged or printed, or ""."""


def read_dagman_job(dag: Path) -> JobRecord | None:
    """Return the events of a DAG's newest DAGMan job, with its tries."""
    return EventLog(dagman_log_of(dag), with_tries=True, last_end_counts=True).update().jobs.newest


def _seconds_since_event(dag: Path) -> float:
    try:
        return time.time() - dagman_log_of(dag).stat().st_mtime
    except OSError:
        return 0.0


def awaits_start(dag: Path, newest: JobRecord) -> bool:
    """Say whether a live DAG's DAGMan has been idle for longer than a schedd takes to start one."""
    return newest.state is PENDING and _seconds_since_event(dag) > _SECONDS_TO_START


def is_at_work(dag: Path, newest: JobRecord) -> bool:
    """Say whether a live DAG's DAGMan has been running for long enough to have made its files."""
    return newest.state is RUNNING and _seconds_since_event(dag) > _SECONDS_TO_START


def find_crashes(layout: Layout, dag: Path, newest: JobRecord) -> Crashes | None:
    """Return how a live DAG's DAGMan has been dying, or `None` if it is at work."""
    if not newest.tries:
        return None
    tries = list(newest.tries)
    is_running = tries[-1].outcome is Outcome.RUNNING
    if is_running:
        tries.pop()

    deaths = []
    for each in reversed(tries):
        if each.outcome is not Outcome.FAILED or each.exit is None or each.exit in _FAILURES:
            break
        deaths.append(each.exit)
        if each.seconds > _SECONDS_TO_RECOVER:  # It had been working until then.
            break
    if not deaths or (deaths[0].by_signal and len(deaths) < _KILLS_IN_A_ROW):
        return None

    output = layout.output(dag)
    if is_running and size_of(output):  # Otherwise it has never got as far as to open that file.
        has_outlived_them = _seconds_since_event(dag) > _SECONDS_TO_RECOVER
        if len(deaths) == 1 or has_outlived_them or dagman_output.has_recovered(output):
            return None
    return Crashes(len(deaths), deaths[0], dagman_output.last_crash(dag, output))
