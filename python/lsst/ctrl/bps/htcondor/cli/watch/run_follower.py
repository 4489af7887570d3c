"""What ``watch`` does for each run that it follows, whether that is one or many."""

from __future__ import annotations

import collections
import contextlib
import time
from collections.abc import Iterable, Mapping

from rich.console import Console
from rich.live import Live

from lsst.ctrl.bps import WmsStates

from ...lookup.held_jobs import confirm_releases
from ...lookup.lost_jobs import QUIET_SECONDS, find_lost_jobs
from ...manage.report.run_messages import describe_standstill
from ...rundir.run import Run
from ..terminal import plain
from ..units import duration

STYLES_OF_JOBS = {
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.HELD: "yellow",
    WmsStates.PRUNED: "dim",
    WmsStates.UNKNOWN: "magenta",
}
"""The states whose jobs are counted on the screen, beside those that are done."""

_FINISHED = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED, WmsStates.PRUNED)
_FORECAST_SECONDS = 1800.0
_SECONDS_BETWEEN_QUESTIONS = 60.0


class Forecast:
    """The time that a run has left, at the rate at which jobs succeeded in the last half hour."""

    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def seconds_left(self, now: float, succeeded: int, left: int) -> float | None:
        """Take a sample, and return the forecast. It is `None` until there is a rate."""
        self._samples.append((now, succeeded))
        while len(self._samples) > 2 and self._samples[1][0] < now - _FORECAST_SECONDS:
            self._samples.popleft()
        then, succeeded_then = self._samples[0]
        if succeeded <= succeeded_then:
            return None
        return left * (now - then) / (succeeded - succeeded_then)


def time_left(run: Run, forecast: Forecast) -> str:
    """Give the forecast a sample, and return words such as "about 5m left", or "" if there are none."""
    totals = run.totals()
    left = totals.total() - sum(totals[state] for state in _FINISHED)
    seconds = forecast.seconds_left(time.monotonic(), totals[WmsStates.SUCCEEDED], left)
    return "" if seconds is None or run.status.is_over else f"about {duration(seconds)} left"


def progress(counts: Mapping[WmsStates, int]) -> str:
    """Return words such as "5/9 done, 2 running"."""
    parts = [f"{counts[WmsStates.SUCCEEDED]:,}/{sum(counts.values()):,} done"]
    parts += [f"{counts[state]:,} {state.name.lower()}" for state in STYLES_OF_JOBS if counts[state]]
    return ", ".join(parts)


class ScheddChecks:
    """Has the schedd confirm what the files say, but does not ask it again and again about a quiet run."""

    def __init__(self) -> None:
        self._quiet_run: Run | None = None
        self._asked_at = 0.0

    def apply(self, run: Run) -> Run:
        """Return the run with the schedd's corrections."""
        since_asking = time.monotonic() - self._asked_at
        is_unchanged = run.quiet_seconds > since_asking + QUIET_SECONDS
        if self._quiet_run and is_unchanged and since_asking < _SECONDS_BETWEEN_QUESTIONS:
            return self._quiet_run
        checked = find_lost_jobs(confirm_releases(run))
        self._quiet_run = checked if run.quiet_seconds >= QUIET_SECONDS else None
        self._asked_at = time.monotonic()
        return checked


class Ending:
    """Tells when to stop following a run. One that did not succeed gets some seconds to be restarted."""

    def __init__(self, linger: float) -> None:
        self._linger = linger
        self._is_live = self._has_succeeded = False
        self._last_seen_live = time.monotonic()

    def see(self, run: Run | None) -> None:
        """Take note of the run as it is now. `None` means that it cannot be read."""
        self._is_live = run is not None and run.status.is_live and run.state is not WmsStates.UNKNOWN
        self._has_succeeded = run is not None and run.state is WmsStates.SUCCEEDED
        if self._is_live:
            self._last_seen_live = time.monotonic()

    def has_come(self) -> bool:
        """Say whether the run has ended, and has had its time to be restarted."""
        if self._is_live:
            return False
        return self._has_succeeded or time.monotonic() - self._last_seen_live >= self._linger


def notes_about(run: Run) -> tuple[str, ...]:
    """Return why a run stands still, and what could not be read."""
    return (*describe_standstill(run), *run.warnings)


def live_screen(console: Console) -> contextlib.AbstractContextManager[Live | None]:
    """Give a ``with`` block a screen to redraw, or `None` if the output is not a terminal."""
    return Live(console=console, auto_refresh=False) if console.is_terminal else contextlib.nullcontext()


def print_update(console: Console, title: str, lines: Iterable[str]) -> None:
    """Print the time, a title and some lines, for output that is not a terminal."""
    for line in (f"{time.strftime('%H:%M:%S')} {title}", *lines):
        console.print(plain(line), soft_wrap=True)
