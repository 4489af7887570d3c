"""What runs cost, as text and as JSON."""

from __future__ import annotations

import dataclasses
from typing import Any

from rich.console import Console

from ...analysis import Cost, Hours, LabelCost
from ..terminal import plain, print_table
from ..units import AT_LEAST, jobs, tries

TITLE = "What it cost"
COLUMNS = ("Label", "Core-h reserved", "Failed", "CPU-h used", "Failed", "GiB-h reserved", "Failed")


def _lacking(hours: Hours) -> dict[str, int]:
    """Return, for each of the three figures, how many tries it may leave out."""
    unsized = hours.tries_without_size + hours.tries_without_end
    return {"core_hours": unsized, "cpu_hours": hours.tries_without_cpu_time, "gib_hours": unsized}


def in_words(hours: Hours) -> str:
    """Return words such as "2.50 core-hours and at least 10.00 GiB-hours"."""
    cores, memory = (
        f"{'at least ' if _lacking(hours)[name] else ''}{getattr(hours, name):,.2f}"
        for name in ("core_hours", "gib_hours")
    )
    return f"{cores} core-hours and {memory} GiB-hours"


def _cells(cost: LabelCost) -> list[str]:
    cells, total = [], cost.total
    for name, share in cost.failed_share.items():
        figure = f"{getattr(total, name):,.2f}"
        if _lacking(total)[name] or cost.jobs_without_log:
            figure = "?" if share is None else AT_LEAST + figure
        cells += [figure, f"{100 * share:.0f} %" if share and share >= 0.01 else "<1 %" if share else "-"]
    return cells


def has_figures(cost: Cost) -> bool:
    """Say whether any job has run, or may have."""
    return cost.all_labels != LabelCost()


def rows(cost: Cost) -> list[list[str]]:
    """Return the cells under `COLUMNS`."""
    named = [*cost.labels.items(), ("(all labels)", cost.all_labels)]
    return [[label, *_cells(each)] for label, each in named]


def legend(cost: Cost) -> str:
    """Return what explains the table, and what it leaves out."""
    whole, total = cost.all_labels, cost.all_labels.total
    texts = ['A try reserves its whole slot. "Failed" is the share that failed tries took.']
    for words, hours in {"evicted or removed": whole.interrupted, "still running": whole.running}.items():
        if hours.tries:
            texts.append(f"The totals include {tries(hours.tries)} {words}, with {in_words(hours)}.")
    gaps = [
        f"the {what} of {spell(count)}"
        for what, spell, count in (
            ("CPU time", tries, total.tries_without_cpu_time),
            ("size", tries, total.tries_without_size),
            ("end", tries, total.tries_without_end),
            ("events", jobs, whole.jobs_without_log),
        )
        if count
    ]
    if gaps:
        texts.append(f"A {AT_LEAST} or ? marks a sum that is short, as the logs lack {', and '.join(gaps)}.")
    return " ".join(texts)


def show(console: Console, cost: Cost) -> None:
    """Print the table, if any job has run."""
    if not has_figures(cost):
        return
    console.print()
    console.print(plain(TITLE, "bold"))
    print_table(console, COLUMNS, rows(cost))
    console.print(plain(legend(cost), "dim"))


def _label_as_json(cost: LabelCost) -> dict[str, Any]:
    return dataclasses.asdict(cost) | {
        "total": dataclasses.asdict(cost.total),
        "failed_share": cost.failed_share,
    }


def as_json(cost: Cost) -> dict[str, Any]:
    """Return the key ``cost``, with the keys in it that the manual lists."""
    labels = {label: _label_as_json(each) for label, each in cost.labels.items()}
    return {"cost": {"labels": labels, "all_labels": _label_as_json(cost.all_labels)}}
