"""Results as text. Nothing from a run is read as markup or as a control code."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..text import printable
from .causes import Cause, Diagnosis
from .usage import Spread, Usage

MOST_CAUSES = 20


def plain(text: object, style: str = "") -> Text:
    """Return text that is shown as it is."""
    return Text(printable(str(text)), style)


def duration(seconds: float) -> str:
    """Return a time in its handiest unit."""
    return (
        f"{seconds:.0f}s"
        if seconds < 120
        else f"{seconds / 60:.0f}m"
        if seconds < 7200
        else f"{seconds / 3600:.1f}h"
    )


def jobs(count: int) -> str:
    """Return "1 job" or "2 jobs"."""
    return f"{count:,} job{'' if count == 1 else 's'}"


def headline(diagnosis: Diagnosis) -> str:
    """Return the counts of a run's jobs in a line."""
    return ", ".join(f"{count:,} {state.lower()}" for state, count in diagnosis.counts.items())


def details(cause: Cause) -> Iterator[tuple[str, str]]:
    """Yield the headings and lines that describe a cause."""
    yield "Labels", ", ".join(f"{label} {count:,}" for label, count in cause.labels.items())
    for index, example in enumerate(cause.examples):
        extras = "; ".join(filter(None, (example.data_id, example.id and f"job {example.id}")))
        yield "" if index else "Such as", example.name + (f" ({extras})" if extras else "")
    for label, tried in cause.memory_tried.items():
        if tried:
            yield "Memory", f"{label} tried {', '.join(map(str, tried))} MiB; the last was {tried[-1]}"
    if cause.pruned:
        yield "Pruned", jobs(cause.pruned)
    if cause.output_file:
        yield "Output", cause.output_file + ("" if cause.last_lines else " (missing or empty)")
    yield from (("", f"| {line}") for line in cause.last_lines)
    yield "Next", cause.advice


def show_diagnosis(console: Console, diagnosis: Diagnosis) -> None:
    """Print the answer of ``why``. Lines are not folded, so paths can be copied."""
    lines = [plain(f"{diagnosis.run} is {diagnosis.state}: {headline(diagnosis)}", "bold")]
    lines += [plain(f"! {note}", "yellow") for note in diagnosis.notes]
    for cause in diagnosis.causes[:MOST_CAUSES]:
        lines += [Text(), plain(f"{jobs(cause.count)}: {cause.summary}", "bold red")]
        lines += [plain(f"  {heading:<9}", "dim") + plain(line) for heading, line in details(cause)]
    if rest := diagnosis.causes[MOST_CAUSES:]:
        lines += [
            Text(),
            plain(f"{jobs(sum(c.count for c in rest))} have {len(rest)} other causes; --json lists all."),
        ]
    if not diagnosis.causes:
        lines.append(plain("No job has failed, is held or is idle."))
    for line in lines:
        console.print(line, soft_wrap=True)


def _three(spread: Spread | None, spell: Callable[[float], str]) -> str:
    return "/".join(map(spell, (spread.median, spread.p95, spread.max))) if spread else "-"


def show_usage(console: Console, labels: dict[str, Usage]) -> None:
    """Print the table of ``stats``."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column("Label")
    for name in ("Jobs", "Attempts", "Queued", "Ran", "CPU %", "Peak MiB", "Asked MiB", "Lost core-h"):
        table.add_column(name, justify="right")
    for label, usage in labels.items():
        table.add_row(
            plain(label),
            f"{usage.jobs:,}",
            f"{usage.attempts:,}",
            _three(usage.queue_seconds, duration),
            _three(usage.run_seconds, duration),
            _three(usage.cpu_efficiency, lambda share: f"{100 * share:.0f}"),
            _three(usage.peak_memory_mib, "{:.0f}".format) + ("+" if usage.out_of_memory_jobs else ""),
            f"{usage.request_memory_mib.median:.0f}" if usage.request_memory_mib else "-",
            f"{usage.lost_core_hours:.2f}",
        )
    # A narrow terminal may fold a row, but no figure is cut.
    console.width = max(
        console.width, console.measure(table, options=console.options.update_width(1000)).maximum
    )
    console.print(table)
    console.print(
        plain(
            "Median/95th percentile/maximum. +: some were killed for memory, and needed at least this.", "dim"
        )
    )
