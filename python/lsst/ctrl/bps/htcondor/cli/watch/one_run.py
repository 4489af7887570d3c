"""``watch``: following a run until it ends."""

from __future__ import annotations

import time
from pathlib import Path

from rich.console import Console, Group
from rich.progress_bar import ProgressBar
from rich.table import Table

from lsst.ctrl.bps import WmsStates

from ...rundir.reader import RunReader
from ...rundir.run import Run
from ..terminal import plain
from .run_follower import (
    STYLES_OF_JOBS,
    Ending,
    Forecast,
    ScheddChecks,
    live_screen,
    notes_about,
    print_update,
    progress,
    time_left,
)

_Counts = dict[WmsStates, int]


def _title(run: Run, forecast: Forecast) -> str:
    title = f"{run.name} ({run.status.id or 'not submitted'}) is {run.state.name}"
    left = time_left(run, forecast)
    return f"{title}, {left}" if left else title


def _bars(title: str, labels: dict[str, _Counts], notes: list[str]) -> Group:
    table = Table.grid(padding=(0, 2))
    for label, counts in labels.items():
        total, done = sum(counts.values()), counts[WmsStates.SUCCEEDED]
        cells = [plain(label), ProgressBar(total, done, 30, complete_style="blue"), f"{done:,}/{total:,}"]
        for state, style in STYLES_OF_JOBS.items():
            cells.append(plain(f"{counts[state]:,} {state.name.lower()}" if counts[state] else "", style))
        table.add_row(*cells)  # type: ignore[arg-type]
    return Group(plain(title, "bold"), table, *(plain(f"! {note}", "yellow") for note in notes))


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
            print_update(self._console, title, lines)
        self._attempt, self._labels, self._notes = attempt, labels, notes


def watch(console: Console, root: Path, interval: float, linger: float) -> WmsStates:
    """Show a run's progress, and return the state in which it ends.

    A run that did not succeed gets ``linger`` seconds to be restarted.
    """
    reader = RunReader(root)
    checks = ScheddChecks()
    forecast = Forecast()
    printer = _ChangePrinter(console)
    ending = Ending(linger)
    with live_screen(console) as live:
        while True:
            run = checks.apply(reader.read())
            title, labels = _title(run, forecast), run.counts()
            notes = list(notes_about(run))
            if live:
                live.update(_bars(title, labels, notes), refresh=True)
            else:
                printer.update(run, title, labels, notes)

            ending.see(run)
            if ending.has_come():
                return run.state
            time.sleep(interval)
