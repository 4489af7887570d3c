"""What ``watch`` shows: a row for each label of one run, or for each of several runs."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from lsst.ctrl.bps import WmsStates

from ...lookup.run_search import FoundRuns
from ..many_runs import distinct_names, notes_of_runs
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
    lines: Mapping[Hashable, str]
    """The table and the notes for output that is not a terminal. A line is printed when its key is new."""


def _job_counts(counts: Mapping[WmsStates, int]) -> str:
    """Return words such as "5/9 done, 2 running"."""
    parts = [f"{counts[WmsStates.SUCCEEDED]:,}/{sum(counts.values()):,} done"]
    parts += [f"{counts[state]:,} {state.name.lower()}" for state in _STYLES_OF_JOBS if counts[state]]
    return ", ".join(parts)


def _time_left(run: Progress) -> str:
    return "" if run.seconds_left is None else f", about {duration(run.seconds_left)} left"


def _view_of_labels(run: Progress) -> _View:
    table = Table.grid(padding=(0, 2))
    # A new attempt or state has no line of its own, because the title shows it.
    lines: dict[Hashable, str] = {(run.attempt_id, run.state): ""}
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
    title = f"{run.name} ({run.attempt_id or 'not submitted'}) is {run.state_name}{_time_left(run)}"
    return _View(title, table, run.notes, lines)


def _view_of_runs(runs: Sequence[Progress], doubts: Sequence[str], has_bars: bool) -> _View:
    names = distinct_names({run.root: run.name for run in runs})
    words = {run.root: _job_counts(run.totals) + _time_left(run) if run.state else "" for run in runs}
    lines: dict[Hashable, str] = {doubt: f"! {doubt}" for doubt in doubts}
    for run in runs:
        name = names[run.root]
        key = name, run.attempt_id, run.state, frozenset(run.totals.items()), run.notes
        lines[key] = f"  {name} is {run.state_name}: {words[run.root]}".removesuffix(": ")
        lines |= {(name, note): f"! {name}: {note}" for note in run.notes}

    table = Table.grid(Column(overflow="fold"), Column(no_wrap=True), padding=(0, 2))
    # Runs that need no attention come last, in case not all rows fit.
    for run in sorted(runs, key=lambda run: run.state is WmsStates.SUCCEEDED or run.is_dealt_with):
        total, done = max(1, run.totals.total()), run.totals[WmsStates.SUCCEEDED]
        bars = (
            [ProgressBar(total, done, 12, complete_style="blue", finished_style="green")] if has_bars else []
        )
        state = plain(run.state_name, "" if run.is_dealt_with else _STYLES_OF_RUNS.get(run.state, ""))
        table.add_row(plain(names[run.root]), state, *bars, plain(words[run.root]))

    states = Counter(run.state_name.lower() for run in runs)
    listed = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    notes = [*doubts, *notes_of_runs({names[run.root]: run.notes for run in runs})]
    return _View(f"{counted(len(runs), 'run')}: {listed or 'none could be read'}", table, notes, lines)


def show(found: FoundRuns, looks: Iterable[tuple[Sequence[Progress], Sequence[str]]]) -> None:
    """After each look at the runs, redraw a terminal, or print what has changed to any other output.

    A look also has what the last search for further runs could not ask.
    """
    console = Console()
    search_notes = [*found.notes, *(each.message for each in found.unreadable)]
    views = (
        _view_of_labels(runs[0])
        if found.is_single
        else _view_of_runs(runs, doubts, console.width >= _WIDTH_FOR_BARS)
        for runs, doubts in looks
    )
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            for view in views:
                notes = warning_lines([*search_notes, *view.notes])
                live.update(Group(plain(view.title, "bold"), *notes, view.table), refresh=True)
        return

    for note in search_notes:
        console.print(plain(f"! {note}"), soft_wrap=True)
    printed: Mapping[Hashable, str] = {}
    for view in views:
        if new := [line for key, line in view.lines.items() if key not in printed]:
            for line in filter(None, [f"{time.strftime('%H:%M:%S')} {view.title}", *new]):
                console.print(plain(line), soft_wrap=True)
        printed = view.lines
