"""Noticing a DAGMan that dies each time the schedd starts it."""

from __future__ import annotations

import dataclasses
import os
import time
from pathlib import Path

from ..events.event_log import EventLog
from ..events.events import Exit
from ..events.job_records import Outcome
from ..layout import Layout
from . import dagman_output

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
    """The last error that it logged, or ""."""


def find_crashes(layout: Layout, dag: Path) -> Crashes | None:
    """Return how a live DAG's DAGMan has been dying, or `None` if it is at work."""
    log = EventLog(Path(f"{dag}.dagman.log"), with_tries=True, last_end_counts=True).update()
    newest = next(reversed(log.jobs.by_key.values()), None)
    if newest is None or not newest.tries:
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
    if is_running:
        has_outlived_them = time.time() - os.path.getmtime(log.path) > _SECONDS_TO_RECOVER
        if len(deaths) == 1 or has_outlived_them or dagman_output.has_recovered(output):
            return None
    return Crashes(len(deaths), deaths[0], dagman_output.last_crash(output))
