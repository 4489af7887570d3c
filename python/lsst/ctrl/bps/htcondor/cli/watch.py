"""``watch``: following a run until it ends."""

from __future__ import annotations

import collections
import contextlib
import time
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from lsst.ctrl.bps import WmsStates

from ..manage.held_jobs import confirm_releases
from ..manage.lost_jobs import QUIET_SECONDS, find_lost_jobs
from ..manage.run_messages import describe_standstill
from ..rundir.reader import RunReader
from ..rundir.run import Run
from .terminal import plain
from .units import duration

_Counts = dict[WmsStates, int]

_FINISHED = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED, WmsStates.PRUNED)
_STYLES = {
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.HELD: "yellow",
    WmsStates.PRUNED: "dim",
    WmsStates.UNKNOWN: "magenta",
}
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


def _title(run: Run, forecast: Forecast) -> str:
    title = f"{run.name} ({run.status.id or 'not submitted'}) is {run.state.name}"
    left = time_left(run, forecast)
    return f"{title}, {left}" if left else title


def _bars(title: str, labels: dict[str, _Counts], notes: list[str]) -> Group:
    table = Table.grid(padding=(0, 2))
    for label, counts in labels.items():
        total, done = sum(counts.values()), counts[WmsStates.SUCCEEDED]
        cells = [plain(label), ProgressBar(total, done, 30, complete_style="blue"), f"{done:,}/{total:,}"]
        for state, style in _STYLES.items():
            cells.append(plain(f"{counts[state]:,} {state.name.lower()}" if counts[state] else "", style))
        table.add_row(*cells)  # type: ignore[arg-type]
    return Group(plain(title, "bold"), table, *(plain(f"! {note}", "yellow") for note in notes))


def progress(counts: _Counts) -> str:
    """Return words such as "5/9 done, 2 running"."""
    parts = [f"{counts[WmsStates.SUCCEEDED]:,}/{sum(counts.values()):,} done"]
    parts += [f"{counts[state]:,} {state.name.lower()}" for state in _STYLES if counts[state]]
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


class _ChangePrinter:
    """Prints what has changed, for output that is not a terminal."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._attempt: tuple[str, WmsStates] | None = None
        self._labels: dict[str, _Counts] = {}
        self._notes: list[str] = []

    def update(self, run: Run, title: str, labels: dict[str, _Counts], notes: list[str]) -> None:
        """Print the title and the changes, if there are any."""
        attempt = run.status.id, run.state
        lines = [f"  {label}: {progress(c)}" for label, c in labels.items() if c != self._labels.get(label)]
        lines += [f"! {note}" for note in notes if note not in self._notes]
        if lines or attempt != self._attempt:
            for line in (f"{time.strftime('%H:%M:%S')} {title}", *lines):
                self._console.print(plain(line), soft_wrap=True)
        self._attempt, self._labels, self._notes = attempt, labels, notes


def watch(console: Console, root: Path, interval: float, linger: float) -> WmsStates:
    """Show a run's progress, and return the state in which it ends.

    A run that did not succeed gets ``linger`` seconds to be restarted.
    """
    reader = RunReader(root)
    checks = ScheddChecks()
    forecast = Forecast()
    printer = _ChangePrinter(console)
    last_seen_live = time.monotonic()
    with contextlib.ExitStack() as stack:
        live = stack.enter_context(Live(console=console, auto_refresh=False)) if console.is_terminal else None
        while True:
            run = checks.apply(reader.read())
            title, labels = _title(run, forecast), run.counts()
            notes = [*describe_standstill(run), *run.warnings]
            if live:
                live.update(_bars(title, labels, notes), refresh=True)
            else:
                printer.update(run, title, labels, notes)

            if run.status.is_live and run.state is not WmsStates.UNKNOWN:
                last_seen_live = time.monotonic()
            elif run.state is WmsStates.SUCCEEDED or time.monotonic() - last_seen_live >= linger:
                return run.state
            time.sleep(interval)
