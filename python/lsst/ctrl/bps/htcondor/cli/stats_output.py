"""``stats``: the figures by label as a table or as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ..analysis import LabelUsage, Run, Spread
from .terminal import plain
from .units import duration, jobs

_COLUMNS = ("Jobs", "Tries", "Queued", "Ran", "CPU %", "Peak MiB", "Asked MiB", "Lost core-h")
_LEGEND = (
    "Three figures are the median, the 95th percentile and the maximum."
    " A + means that some jobs were killed for memory, and needed at least this."
)


def notes(run: Run, labels: Mapping[str, LabelUsage]) -> list[str]:
    """Return what the figures lack."""
    lacking = {label: usage.jobs_without_log for label, usage in labels.items() if usage.jobs_without_log}
    if not lacking:
        return list(run.warnings)
    listed = ", ".join(f"{label} {count:,}" for label, count in lacking.items())
    total = jobs(sum(lacking.values()))
    note = f"The figures leave out {total} whose events are lost or cannot be read: {listed}."
    return [note, *run.warnings]


def _three(spread: Spread | None, spell: Callable[[float], str]) -> str:
    if spread is None:
        return "-"
    return "/".join(map(spell, (spread.median, spread.p95, spread.max)))


def _cells(usage: LabelUsage) -> list[str]:
    nothing_is_known = usage.jobs_without_log and not usage.tries
    return [
        f"{usage.jobs:,}",
        "?" if nothing_is_known else f"{usage.tries:,}",
        _three(usage.queue_seconds, duration),
        _three(usage.run_seconds, duration),
        _three(usage.cpu_efficiency, lambda share: f"{100 * share:.0f}"),
        _three(usage.peak_memory_mib, "{:.0f}".format) + ("+" if usage.out_of_memory_jobs else ""),
        f"{usage.request_memory_mib.median:.0f}" if usage.request_memory_mib else "-",
        "?" if nothing_is_known else f"{usage.lost_core_hours:.2f}",
    ]


def show(console: Console, labels: Mapping[str, LabelUsage]) -> None:
    """Print the table."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Label")
    for name in _COLUMNS:
        table.add_column(name, justify="right")
    for label, usage in labels.items():
        table.add_row(plain(label), *_cells(usage))
    # A narrow terminal may fold a row, but no figure is cut.
    natural_width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.width = max(console.width, natural_width)
    console.print(table)
    console.print(plain(_LEGEND, "dim"))


def _usage_as_json(usage: LabelUsage) -> dict[str, Any]:
    # The released key for a label's tries is "attempts".
    return {"attempts" if key == "tries" else key: value for key, value in dataclasses.asdict(usage).items()}


def labels_as_json(labels: Mapping[str, LabelUsage]) -> dict[str, Any]:
    """Return the figures of each label with the keys that the manual lists."""
    return {label: _usage_as_json(usage) for label, usage in labels.items()}


def as_json(run: Run, labels: Mapping[str, LabelUsage]) -> dict[str, Any]:
    """Return the figures with the keys that the manual lists."""
    return {
        "run": run.name,
        "path": str(run.path),
        "state": run.state.name,
        "labels": labels_as_json(labels),
        "notes": notes(run, labels),
    }
