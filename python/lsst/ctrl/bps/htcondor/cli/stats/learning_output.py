"""The requests that a run has learned, and what they saved, as text, JSON and HTML."""

from __future__ import annotations

import dataclasses
import datetime
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ...analysis import Run
from ...analysis.figures.learning_results import LabelResult, LearningResults, learning_results
from ...rundir.journal.learn_entries import Decision, Reason
from ...rundir.run import Job
from ..html import charts, markup
from ..terminal import plain

_TITLE = "Learned memory requests"
_COLUMNS = ("Label", "First request, MiB", "Lowered", "Ran again", "Raised", "Saved GiB-h")
_LEGEND = (
    "The saving is net of the lowered tries that had to run again, and of what raised jobs reserved in vain."
    " It takes no credit for the kills that raising prevented."
)

_MOST_DECISIONS = 6
_MOST_CHARTS = 12
_BINS = 200

_BOUNDS = {
    Reason.FAILED_TRIALS: "It is not lower, because jobs failed with less.",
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


def _total(results: LearningResults) -> float:
    return round(sum(result.saved_gib_hours for result in results.labels.values()), 4)


def _notes(results: LearningResults) -> list[str]:
    notes = list(results.warnings)
    for label, result in results.labels.items():
        latest = result.decisions[-1]
        if latest.reason in _BOUNDS:
            notes.append(
                f"{label} asks for {latest.memory} MiB, and the measurements call for {latest.wanted}."
                f" {_BOUNDS[latest.reason]}"
            )
    return notes


def _summary(results: LearningResults) -> str:
    total = _total(results)
    return f"Learning has {'cost' if total < 0 else 'saved'} {abs(total):,.2f} GiB-hours."


def show(console: Console, run: Run) -> None:
    """Print a table of what a run has learned, or nothing if it has not."""
    results = learning_results(run)
    if results.labels:
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for index, name in enumerate(_COLUMNS):
            table.add_column(name, justify="left" if index < 2 else "right", overflow="fold")
        for label, result in results.labels.items():
            table.add_row(plain(label), "\n".join(_history(result)), *_figures(result))
        console.print()
        console.print(plain(_TITLE, "bold"))
        console.print(table)
        console.print(plain(_summary(results)))
        console.print(plain(_LEGEND, "dim"))
    for note in _notes(results):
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
    return {"learning": {"saved_gib_hours": _total(results), "labels": labels, "notes": _notes(results)}}


def _chart(result: LabelResult, jobs: list[Job]) -> str:
    """Return a chart of the largest first request and the highest peak, by the time at which jobs started."""
    started = [job.tries for job in jobs if job.tries]
    if not started:
        return "<p>No job has started.</p>"
    first = min(tries[0].start for tries in started)
    # Going on to the last end leaves room to see what the last jobs asked for.
    last = max(max(tries[0].start, tries[-1].end or 0) for tries in started)
    requests, peaks = [0] * _BINS, [0] * _BINS
    for tries in started:
        index = min(_BINS - 1, int((tries[0].start - first) / max(1.0, last - first) * _BINS))
        requests[index] = max(requests[index], tries[0].memory or 0)
        # A job that was killed shows its need only in a later try.
        peaks[index] = max(peaks[index], *(each.peak or 0 for each in tries))
    for index in range(1, _BINS):  # Where no job started, the lines stay level.
        requests[index] = requests[index] or requests[index - 1]
        peaks[index] = peaks[index] or peaks[index - 1]
    lines = [
        charts.Line("held", "Configured", [result.request] * _BINS),
        charts.Line("running", "First request", requests),
        charts.Line("succeeded", "Peak", peaks),
    ]
    return charts.over_time(first, last, lines, unit="MiB")


def as_html(run: Run) -> str:
    """Return the page's section about learning, which is empty if the run has not learned."""
    results = learning_results(run)
    if not results.labels:
        return markup.notes(_notes(results))
    rows = [
        [markup.safe(label), "<br>".join(map(markup.safe, _history(result))), *_figures(result)]
        for label, result in results.labels.items()
    ]
    parts = [
        f"<h2>{_TITLE}</h2><p>{_summary(results)}</p>",
        markup.notes(_notes(results)),
        markup.table(_COLUMNS, rows),
        f"<p><small>{_LEGEND}</small></p>",
    ]
    jobs = run.jobs_by_label()
    largest_first = sorted(results.labels, key=lambda label: -abs(results.labels[label].saved_gib_hours))
    for label in largest_first[:_MOST_CHARTS]:
        parts.append(f"<h3>{markup.safe(label)}</h3>{_chart(results.labels[label], jobs[label])}")
    if len(largest_first) > _MOST_CHARTS:
        parts.append(f"<p>Only the {_MOST_CHARTS} labels where learning mattered most have charts.</p>")
    return "".join(parts)
