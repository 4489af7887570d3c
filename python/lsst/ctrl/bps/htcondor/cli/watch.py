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

from ..rundir.reader import RunReader
from ..rundir.run import Run
from .terminal import duration, plain

_ENDED = (WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED, WmsStates.PRUNED)
_SHOWN = {
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.HELD: "yellow",
    WmsStates.PRUNED: "dim",
}
_WINDOW = 1800.0


class Forecast:
    """The time left, at the rate at which jobs succeeded in the last half hour."""

    def __init__(self) -> None:
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def __call__(self, now: float, succeeded: int, left: int) -> float | None:
        """Take a sample, and return seconds; `None` until there is a rate."""
        self._samples.append((now, succeeded))
        while len(self._samples) > 2 and self._samples[1][0] < now - _WINDOW:
            self._samples.popleft()
        then, before = self._samples[0]
        return left * (now - then) / (succeeded - before) if succeeded > before else None


def _progress(counts: dict[WmsStates, int]) -> str:
    others = "".join(f", {counts[state]:,} {state.name.lower()}" for state in _SHOWN if counts[state])
    return f"{counts[WmsStates.SUCCEEDED]:,}/{sum(counts.values()):,} done{others}"


def _bars(title: str, labels: dict[str, dict[WmsStates, int]]) -> Group:
    table = Table.grid(padding=(0, 2))
    for label, counts in labels.items():
        total, done = sum(counts.values()), counts[WmsStates.SUCCEEDED]
        others = (
            plain(f"{counts[s]:,} {s.name.lower()}" if counts[s] else "", style)
            for s, style in _SHOWN.items()
        )
        table.add_row(
            plain(label), ProgressBar(total, done, 30, complete_style="blue"), f"{done:,}/{total:,}", *others
        )
    return Group(plain(title, "bold"), table)


def _title(run: Run, forecast: Forecast) -> str:
    totals = run.totals()
    left = forecast(
        time.monotonic(), totals[WmsStates.SUCCEEDED], totals.total() - sum(totals[s] for s in _ENDED)
    )
    estimate = "" if left is None or run.status.is_over else f", about {duration(left)} left"
    return f"{run.name} ({run.status.id or 'not submitted'}) is {run.status.state.name}{estimate}"


def watch(console: Console, root: Path, interval: float, linger: float) -> WmsStates:
    """Show a run's progress, and return the state in which it ends.

    A run that did not succeed gets ``linger`` seconds to be restarted.
    """
    reader, forecast = RunReader(root), Forecast()
    before: dict[str, dict[WmsStates, int]] = {}
    status, last_alive = None, time.monotonic()
    with (
        Live(console=console, auto_refresh=False) if console.is_terminal else contextlib.nullcontext() as live
    ):
        while True:
            run = reader.read()
            title, labels, state = _title(run, forecast), run.counts(), run.status.state
            if live:
                live.update(_bars(title, labels), refresh=True)
            elif labels != before or (run.status.id, state) != status:
                changed = [
                    f"  {label}: {_progress(c)}" for label, c in labels.items() if c != before.get(label)
                ]
                for line in (f"{time.strftime('%H:%M:%S')} {title}", *changed):
                    console.print(plain(line), soft_wrap=True)
            before, status = labels, (run.status.id, state)
            if not (run.status.is_over or state in (WmsStates.UNREADY, WmsStates.UNKNOWN)):
                last_alive = time.monotonic()
            elif state is WmsStates.SUCCEEDED or time.monotonic() - last_alive >= linger:
                return state
            time.sleep(interval)
