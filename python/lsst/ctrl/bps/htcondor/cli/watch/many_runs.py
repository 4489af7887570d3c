"""``watch`` with several runs: a line for each, until all have ended."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console, Group
from rich.progress_bar import ProgressBar
from rich.table import Table

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...lookup.run_search import FoundRuns, failure
from ...rundir.layout import find_layout
from ...rundir.many_runs.side_by_side import read_finished_runs
from ...rundir.reader import RunReader
from ...rundir.run import Run
from ...rundir.states.run_status import read_status
from ..run_names import distinct_names
from ..terminal import plain
from .run_follower import (
    Ending,
    Forecast,
    ScheddChecks,
    live_screen,
    notes_about,
    print_update,
    progress,
    time_left,
)

UNREADABLE_EXIT = 1

_WIDTH_FOR_BARS = 110
_WORST_FIRST = (WmsStates.FAILED, WmsStates.DELETED, WmsStates.UNKNOWN, WmsStates.UNREADY)
_STYLES_OF_RUNS = {
    WmsStates.SUCCEEDED: "green",
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.DELETED: "red",
    WmsStates.HELD: "yellow",
}


@dataclasses.dataclass(frozen=True, slots=True)
class _Line:
    """All that is kept of a run between two looks."""

    name: str
    attempt_id: str = ""
    state: WmsStates | None = None
    """`None` if the run cannot be read."""

    counts: Counter[WmsStates] = dataclasses.field(default_factory=Counter)
    notes: tuple[str, ...] = ()
    time_left: str = dataclasses.field(default="", compare=False)

    @property
    def state_name(self) -> str:
        """What to show as its state."""
        return self.state.name if self.state else "UNREADABLE"

    @property
    def words(self) -> str:
        """How its jobs stand."""
        return ", ".join(filter(None, [progress(self.counts), self.time_left])) if self.state else ""


class _Follower:
    """Follows one run. Of a run that has ended it keeps only the line, and looks only for a restart."""

    def __init__(self, root: Path, finished: Run | None, linger: float) -> None:
        self.root = root
        self.line = _Line(root.name)
        self.ending = Ending(linger)
        self._reader: RunReader | None = None
        self._checks = ScheddChecks()
        self._forecast = Forecast()
        self._is_over = False
        if finished:
            self._take(finished)

    def _take(self, run: Run) -> None:
        left = time_left(run, self._forecast)
        self.line = _Line(run.name, run.status.id, run.state, run.totals(), notes_about(run), left)
        self.ending.see(run)
        self._is_over = run.status.is_over
        if self._is_over:
            self._reader = None
            self._checks = ScheddChecks()

    def look(self) -> None:
        """Bring the line up to date."""
        try:
            status = read_status(find_layout(self.root))
            if self._is_over and (status.id, status.state) == (self.line.attempt_id, self.line.state):
                return
            self._reader = self._reader or RunReader(self.root)
            self._take(self._checks.apply(self._reader.read(status)))
        except (PluginError, OSError) as error:
            self.line = _Line(self.line.name, notes=(failure(self.root, error).message,))
            self._is_over = False
            self.ending.see(None)


def _summary(lines: Sequence[_Line]) -> str:
    states = Counter(line.state_name.lower() for line in lines)
    listed = ", ".join(f"{count} {state}" for state, count in states.most_common())
    return f"{len(lines)} {'run' if len(lines) == 1 else 'runs'}: {listed or 'none could be read'}"


def _screen(lines: Sequence[_Line], notes: Sequence[str], width: int) -> Group:
    """Return what a terminal shows. Runs that succeeded come last, in case not all lines fit."""
    table = Table.grid(padding=(0, 2))
    table.add_column(overflow="fold")
    table.add_column(no_wrap=True)
    for line in sorted(lines, key=lambda line: line.state is WmsStates.SUCCEEDED):
        done = line.counts[WmsStates.SUCCEEDED]
        bar = ProgressBar(
            max(1, line.counts.total()), done, 12, complete_style="blue", finished_style="green"
        )
        style = _STYLES_OF_RUNS.get(line.state, "") if line.state else "magenta"
        bars = [bar] if width >= _WIDTH_FOR_BARS else []
        table.add_row(plain(line.name), plain(line.state_name, style), *bars, plain(line.words))
    all_notes = [*notes, *(f"{line.name}: {note}" for line in lines for note in line.notes)]
    return Group(plain(_summary(lines), "bold"), table, *(plain(f"! {note}", "yellow") for note in all_notes))


def _print_changes(console: Console, lines: Sequence[_Line], earlier: Sequence[_Line | None]) -> None:
    """Print the lines that have changed, for output that is not a terminal."""
    texts = []
    for line, before in zip(lines, earlier, strict=True):
        if line != before:
            texts.append(f"  {line.name} is {line.state_name}: {line.words}".removesuffix(": "))
            texts += [
                f"! {line.name}: {note}" for note in line.notes if not before or note not in before.notes
            ]
    if texts:
        print_update(console, _summary(lines), texts)


def _exit_code(lines: Sequence[_Line], found: FoundRuns) -> int:
    states = {line.state for line in lines}
    if found.unreadable or None in states:
        return UNREADABLE_EXIT
    return int(next((state for state in _WORST_FIRST if state in states), WmsStates.SUCCEEDED).value)


def watch(console: Console, found: FoundRuns, interval: float, linger: float) -> int:
    """Show the progress of several runs until all have ended, and return the exit code."""
    finished = read_finished_runs(found.roots, with_tries=False)
    followers = [_Follower(root, finished.pop(root, None), linger) for root in found.roots]
    notes = [*found.notes, *(each.message for each in found.unreadable)]
    earlier: Sequence[_Line | None] = [None] * len(followers)
    with live_screen(console) as live:
        for note in () if live else notes:
            console.print(plain(f"! {note}"), soft_wrap=True)
        while True:
            for follower in followers:
                follower.look()
            names = distinct_names({each.root: each.line.name for each in followers})
            lines = [dataclasses.replace(each.line, name=names[each.root]) for each in followers]
            if live:
                live.update(_screen(lines, notes, console.width), refresh=True)
            else:
                _print_changes(console, lines, earlier)
            earlier = lines

            if all(follower.ending.has_come() for follower in followers):
                return _exit_code(lines, found)
            time.sleep(interval)
