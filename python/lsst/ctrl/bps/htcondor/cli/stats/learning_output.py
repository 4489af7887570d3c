"""The requests that a run has learned, and what they saved, as text and as JSON."""

from __future__ import annotations

import dataclasses
import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ...analysis import Run
from ...learning.decisions import Decision, Reason
from ...learning.results import LabelResult, LearningResults, learning_results
from ..terminal import plain

TITLE = "Learned memory requests"
COLUMNS = ("Label", "First request, MiB", "Lowered", "Ran again", "Raised", "Saved GiB-h")
LEGEND = (
    "The saving is net of the lowered tries that had to run again, and of what raised jobs reserved in vain."
    " It takes no credit for the kills that raising prevented, or for raising a job that went unmeasured."
)

_MOST_DECISIONS = 6

_BOUNDS = {
    Reason.FAILED_TRIALS: "It is not lower, because jobs failed with less.",
    Reason.UNMEASURED: "It is not lowered, because the monitor has measured too few of its jobs.",
    Reason.LARGEST_SLOT: "It is not higher, because no machine is known to give its jobs more.",
    Reason.RELEASE_LIMIT: "It is not lowered, because SYSTEM_MAX_RELEASES leaves no release for a trial.",
    Reason.SITE_RULE: "It is not changed, because a rule of the site acts on the memory of jobs.",
}


def _when(decision: Decision) -> str:
    if decision.reason is Reason.EARLIER_RUNS:
        return "from earlier runs"
    try:
        return f"at {datetime.datetime.fromisoformat(decision.time).astimezone():%b %d %H:%M}"
    except ValueError:
        return "at an unknown time"


def _history(result: LabelResult) -> list[str]:
    """Return lines such as "2048 as configured" and "640 at Jan 02 03:04"."""
    changes = [each for each in result.decisions if each.memory != each.previous]
    lines = [f"{result.request} as configured"]
    if len(changes) > _MOST_DECISIONS:
        lines.append(f"{len(changes) - _MOST_DECISIONS:,} more changes")
    return lines + [f"{each.memory} {_when(each)}" for each in changes[-_MOST_DECISIONS:]]


def _figures(result: LabelResult) -> list[str]:
    counts = (result.lowered_jobs, result.failed_trials, result.raised_jobs)
    return [*(f"{count:,}" for count in counts), f"{result.saved_gib_hours:,.2f}"]


def rows(results: LearningResults) -> list[tuple[str, list[str], *tuple[str, ...]]]:
    """Return the cells under `COLUMNS`. The second of each row is a list of lines."""
    return [(label, _history(result), *_figures(result)) for label, result in results.labels.items()]


def _total(results: LearningResults) -> float:
    return round(sum(result.saved_gib_hours for result in results.labels.values()), 4)


def notes(results: LearningResults) -> list[str]:
    """Return what could not be read, and why any request is not what the measurements call for."""
    texts = list(results.warnings)
    for label, result in results.labels.items():
        latest = result.decisions[-1]
        if latest.reason in _BOUNDS:
            texts.append(
                f"{label} asks for {latest.memory} MiB, and the measurements call for {latest.wanted}."
                f" {_BOUNDS[latest.reason]}"
            )
    return texts


def summary(results: LearningResults) -> str:
    """Return a sentence about the saving of all labels."""
    total = _total(results)
    return f"Learning has {'cost' if total < 0 else 'saved'} {abs(total):,.2f} GiB-hours."


def show(console: Console, run: Run) -> None:
    """Print a table of what a run has learned, or nothing if it has not."""
    results = learning_results(run)
    if results.labels:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(COLUMNS):
            table.add_column(name, justify="left" if index < 2 else "right", overflow="fold")
        for label, history, *figures in rows(results):
            table.add_row(plain(label), "\n".join(history), *figures)
        console.print()
        console.print(plain(TITLE, "bold"))
        console.print(table)
        console.print(plain(summary(results)))
        console.print(plain(LEGEND, "dim"))
    for note in notes(results):
        console.print(plain(f"! {note}"))


def _result_as_json(result: LabelResult) -> dict[str, Any]:
    fields = dataclasses.asdict(result)
    for decision in fields["decisions"]:
        del decision["label"]
    return fields | {"saved_gib_hours": result.saved_gib_hours}


def as_json(run: Run) -> dict[str, Any]:
    """Return the key ``learning`` to add to a run's JSON, or no key if it has not learned."""
    results = learning_results(run)
    if not results.labels and not results.warnings:
        return {}
    labels = {label: _result_as_json(result) for label, result in results.labels.items()}
    return {"learning": {"saved_gib_hours": _total(results), "labels": labels, "notes": notes(results)}}
