"""``stats``: the figures by label and by run, as tables or as JSON."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rich.console import Console

from lsst.ctrl.bps import WmsStates

from ...analysis import LabelUsage, Run, Spread
from ...analysis.figures.label_usage import count_unmeasured, lacks_log
from ...analysis.figures.time_spent import TimeSpent
from ..many_runs import notes_of_runs
from ..terminal import plain, print_table
from ..units import AT_LEAST, AT_LEAST_LEGEND, duration, jobs, tries
from . import learning_output, time_output

COLUMNS = ("Label", "Jobs", "Tries", "Queued", "Ran", "CPU %", "Peak MiB", "Asked MiB", "Lost core-h")
_LEGEND = "Three figures are the median, the 95th percentile and the maximum."
MORE_LEGEND = "A + means that some jobs were killed for memory or went unmeasured, and may need more."


def _by_label(run: Run, counts: Counter[str]) -> str:
    return ", ".join(f"{label} {counts[label]:,}" for label in run.in_order(counts))


def notes_on_logs(run: Run) -> list[str]:
    """Return what the figures lack because it could not be read."""
    lacking = Counter(job.node.label for job in run.jobs if lacks_log(job))
    if not lacking:
        return list(run.warnings)
    total, listed = jobs(lacking.total()), _by_label(run, lacking)
    return [
        f"The figures leave out {total} whose events are lost or cannot be read: {listed}.",
        *run.warnings,
    ]


def notes(run: Run) -> list[str]:
    """Return all that the figures lack."""
    texts = notes_on_logs(run)
    unmeasured: Counter[str] = Counter()
    for job in run.jobs:
        if count := count_unmeasured(job.tries):
            unmeasured[job.node.label] += count
    if unmeasured:
        total = tries(unmeasured.total())
        texts.append(f"The monitor did not measure the memory of {total}: {_by_label(run, unmeasured)}.")
    return texts


def _spread_cell(spread: Spread | None, spell: Callable[[float], str]) -> str:
    if spread is None:
        return "-"
    return "/".join(map(spell, (spread.median, spread.p95, spread.max)))


def more_mark(usage: LabelUsage) -> str:
    """Return the mark for a label that may need more than its peaks show, or else ""."""
    return "+" if usage.out_of_memory_jobs or usage.unmeasured_tries else ""


def _peak_cell(usage: LabelUsage) -> str:
    if usage.peak_memory_mib:
        return _spread_cell(usage.peak_memory_mib, "{:.0f}".format) + more_mark(usage)
    if usage.sampled_memory_mib:
        samples = AT_LEAST + _spread_cell(usage.sampled_memory_mib, "{:.0f}".format)
        return samples + ("+" if usage.out_of_memory_jobs else "")
    return "killed" if usage.out_of_memory_jobs else "-"


def legend(labels: Mapping[str, LabelUsage]) -> str:
    """Return what explains the table, and those of its marks that are used."""
    cells = "".join(map(_peak_cell, labels.values()))
    marks = {"+": MORE_LEGEND, AT_LEAST: AT_LEAST_LEGEND}
    return " ".join([_LEGEND, *(meaning for mark, meaning in marks.items() if mark in cells)])


def _cells(usage: LabelUsage) -> list[str]:
    nothing_is_known = usage.jobs_without_log and not usage.tries
    return [
        f"{usage.jobs:,}",
        "?" if nothing_is_known else f"{usage.tries:,}",
        _spread_cell(usage.queue_seconds, duration),
        _spread_cell(usage.run_seconds, duration),
        _spread_cell(usage.cpu_efficiency, lambda share: f"{100 * share:.0f}"),
        _peak_cell(usage),
        f"{usage.request_memory_mib.median:.0f}" if usage.request_memory_mib else "-",
        "?" if nothing_is_known else f"{usage.lost_core_hours:.2f}",
    ]


def rows(labels: Mapping[str, LabelUsage]) -> list[list[str]]:
    """Return the cells under `COLUMNS`."""
    return [[label, *_cells(usage)] for label, usage in labels.items()]


def show(console: Console, labels: Mapping[str, LabelUsage]) -> None:
    """Print the table of labels."""
    print_table(console, COLUMNS, rows(labels))
    console.print(plain(legend(labels), "dim"))


def _run_cells(run: Run, spent: TimeSpent) -> list[str]:
    totals = run.totals()
    return [
        run.state.name,
        f"{totals[WmsStates.SUCCEEDED]:,}/{totals.total():,}",
        f"{totals[WmsStates.FAILED]:,}",
        time_output.exact_duration(spent.seconds) if spent.chain else "-",
        *time_output.cells(spent.parts),
    ]


def show_runs(console: Console, runs: Sequence[tuple[str, Run, TimeSpent]]) -> None:
    """Print a line for each run, given with its name, and the limits that held any of them back."""
    console.print()
    headings = ["Run", "State", "Succeeded", "Failed", "Length", *time_output.COLUMNS]
    print_table(console, headings, [[name, *_run_cells(run, spent)] for name, run, spent in runs])
    console.print(
        plain("The last five columns split the length, along the chain of jobs that decided it.", "dim")
    )
    for note in notes_of_runs({name: time_output.throttle_sentences(spent) for name, _, spent in runs}):
        console.print(plain(note, "yellow"), soft_wrap=True)


def _usage_as_json(usage: LabelUsage) -> dict[str, Any]:
    # The released key for a label's tries is "attempts".
    return {"attempts" if key == "tries" else key: value for key, value in dataclasses.asdict(usage).items()}


def labels_as_json(labels: Mapping[str, LabelUsage]) -> dict[str, Any]:
    """Return the figures of each label with the keys that the manual lists."""
    return {label: _usage_as_json(usage) for label, usage in labels.items()}


def as_json(run: Run, labels: Mapping[str, LabelUsage], spent: TimeSpent) -> dict[str, Any]:
    """Return the figures with the keys that the manual lists."""
    return {
        "labels": labels_as_json(labels),
        "time": time_output.as_json(spent),
        "notes": notes(run),
    } | learning_output.as_json(run)
