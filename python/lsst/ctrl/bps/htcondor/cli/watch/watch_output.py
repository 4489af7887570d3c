"""What ``watch`` shows: a row for each label of one run, or for each of several runs."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from lsst.ctrl.bps import WmsStates

from ...lookup.run_search import FoundRuns
from ..many_runs import MOST_LISTED, distinct_names, notes_of_runs, notes_of_search, some_runs
from ..terminal import plain, warning_lines
from ..units import counted, duration
from .run_follower import Progress

_WIDTH_FOR_BARS = 110
# These states' jobs are counted on the screen, beside those that are done.
_STYLES_OF_JOBS = {
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.HELD: "yellow",
    WmsStates.PRUNED: "dim",
    WmsStates.UNKNOWN: "magenta",
}
_STYLES_OF_RUNS = {
    WmsStates.SUCCEEDED: "green",
    WmsStates.RUNNING: "cyan",
    WmsStates.FAILED: "red",
    WmsStates.DELETED: "red",
    WmsStates.HELD: "yellow",
    None: "magenta",
}


class _View(NamedTuple):
    """What one look has found."""

    title: str
    table: Table
    notes: Sequence[str]
    changes: Sequence[str]
    """What is new in the table and the notes, as lines for output that is not a terminal."""


def _job_counts(counts: Mapping[WmsStates, int]) -> str:
    """Return words such as "5/9 done, 2 running"."""
    parts = [f"{counts[WmsStates.SUCCEEDED]:,}/{sum(counts.values()):,} done"]
    parts += [f"{counts[state]:,} {state.name.lower()}" for state in _STYLES_OF_JOBS if counts[state]]
    return ", ".join(parts)


def _time_left(run: Progress) -> str:
    return "" if run.seconds_left is None else f", about {duration(run.seconds_left)} left"


class _LabelsView:
    """Makes the view of one run after each look."""

    def __init__(self) -> None:
        self._known: Collection[Hashable] = ()

    def after(self, run: Progress) -> _View:
        """Return the view after a look."""
        table = Table.grid(padding=(0, 2))
        # A new attempt or state has no line of its own, because the title shows it.
        lines: dict[Hashable, str] = {(run.attempt_id, run.state_name): ""}
        for label, counts in run.labels.items():
            total, done = sum(counts.values()), counts[WmsStates.SUCCEEDED]
            cells: list[RenderableType] = [
                ProgressBar(total, done, 30, complete_style="blue"),
                f"{done:,}/{total:,}",
            ]
            for state, style in _STYLES_OF_JOBS.items():
                cells.append(plain(f"{counts[state]:,} {state.name.lower()}" if counts[state] else "", style))
            table.add_row(plain(label), *cells)
            lines[label, *counts.values()] = f"  {label}: {_job_counts(counts)}"
        lines |= {note: f"! {note}" for note in run.notes}
        changes = [line for key, line in lines.items() if key not in self._known]
        self._known = lines
        title = f"{run.name} ({run.attempt_id or 'not submitted'}) is {run.state_name}{_time_left(run)}"
        return _View(title, table, run.notes, changes)


def _rows(runs: Sequence[Progress]) -> list[list[Progress]]:
    """Return the runs of each row, so that the rows fit one screen.

    Of many runs, only a few that need attention have rows of their own. The others have one for each state.
    """
    if len(runs) <= MOST_LISTED:
        return [[run] for run in runs]
    alike: dict[tuple[str, bool], list[Progress]] = {}
    for run in runs:
        alike.setdefault((run.state_name, run.needs_attention), []).append(run)
    rows: list[list[Progress]] = []
    room = MOST_LISTED
    for group in sorted(alike.values(), key=lambda group: (not group[0].needs_attention, len(group))):
        if group[0].needs_attention and len(group) <= room:
            rows += [[run] for run in group]
            room -= len(group)
        else:
            rows.append(group)
    return rows


def _totals(row: Sequence[Progress]) -> Counter[WmsStates]:
    return sum((run.totals for run in row), Counter[WmsStates]())


def _words(row: Sequence[Progress]) -> str:
    """Return how far the runs of a row have got. The time left is known only if it is for each of them."""
    if not row[0].state:
        return ""
    slowest = max(row, key=lambda run: math.inf if run.seconds_left is None else run.seconds_left)
    return _job_counts(_totals(row)) + _time_left(slowest)


class _RunsView:
    """Makes the view of several runs after each look."""

    def __init__(self, has_bars: bool) -> None:
        self._has_bars = has_bars
        self._names: Mapping[Path, str] = {}
        self._known: set[Hashable] = set()

    def _table(self, runs: Sequence[Progress]) -> Table:
        table = Table.grid(Column(overflow="fold"), Column(no_wrap=True), padding=(0, 2))
        # Runs that are done come last, in case not all rows fit.
        for row in sorted(
            _rows(runs), key=lambda row: row[0].state is WmsStates.SUCCEEDED or row[0].is_dealt_with
        ):
            first, totals = row[0], _totals(row)
            name = counted(len(row), "run") if row[1:] else self._names[first.root]
            state = plain(
                first.state_name, "" if first.is_dealt_with else _STYLES_OF_RUNS.get(first.state, "")
            )
            total, done = max(1, totals.total()), totals[WmsStates.SUCCEEDED]
            bar = ProgressBar(total, done, 12, complete_style="blue", finished_style="green")
            table.add_row(plain(name), state, *([bar] if self._has_bars else []), plain(_words(row)))
        return table

    def _line(self, row: Sequence[Progress]) -> str:
        names = [self._names[run.root] for run in row]
        subject = f"{some_runs(names)} are" if row[1:] else f"{names[0]} is"
        return f"  {subject} {row[0].state_name}: {_words(row)}".removesuffix(": ")

    def _changes(self, runs: Sequence[Progress], doubts: Sequence[str]) -> list[str]:
        """Return the lines about what has changed since the last look."""
        by_key = {
            (
                self._names[run.root],
                run.attempt_id,
                run.state_name,
                frozenset(run.totals.items()),
                run.notes,
            ): run
            for run in runs
        }
        known = self._known
        self._known = {*doubts, *by_key, *((run.root, note) for run in runs for note in run.notes)}
        changed = [run for key, run in by_key.items() if key not in known]
        notes = {
            self._names[run.root]: [note for note in run.notes if (run.root, note) not in known]
            for run in runs
        }
        return [
            *(f"! {doubt}" for doubt in doubts if doubt not in known),
            *map(self._line, _rows(changed)),
            *(f"! {note}" for note in notes_of_runs(notes)),
        ]

    def after(self, runs: Sequence[Progress], doubts: Sequence[str]) -> _View:
        """Return the view after a look."""
        self._names = distinct_names({run.root: run.name for run in runs})
        states = Counter(run.state_name.lower() for run in runs)
        listed = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
        title = f"{counted(len(runs), 'run')}: {listed or 'none could be read'}"
        notes = [*doubts, *notes_of_runs({self._names[run.root]: run.notes for run in runs})]
        return _View(title, self._table(runs), notes, self._changes(runs, doubts))


def show(found: FoundRuns, looks: Iterable[tuple[Sequence[Progress], Sequence[str]]]) -> None:
    """After each look at the runs, redraw a terminal, or print what has changed to any other output.

    A look also has what the last search for further runs could not ask.
    """
    console = Console()
    search_notes = notes_of_search(found)
    of_labels, of_runs = _LabelsView(), _RunsView(has_bars=console.width >= _WIDTH_FOR_BARS)
    views = (
        of_labels.after(runs[0]) if found.is_single else of_runs.after(runs, doubts) for runs, doubts in looks
    )
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for view in views:
                notes = warning_lines([*search_notes, *view.notes])
                live.update(Group(plain(view.title, "bold"), *notes, view.table), refresh=True)
        return

    for note in search_notes:
        console.print(plain(f"! {note}"), soft_wrap=True)
    for view in views:
        if view.changes:
            for line in filter(None, [f"{time.strftime('%H:%M:%S')} {view.title}", *view.changes]):
                console.print(plain(line), soft_wrap=True)
