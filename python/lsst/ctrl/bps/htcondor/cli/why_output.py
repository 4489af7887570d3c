"""``why``: a diagnosis as text or as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.text import Text

from ..analysis import Cause, CauseKind, Diagnosis, Run
from .cause_sentences import describe
from .run_notes import run_notes
from .terminal import plain
from .units import jobs

MOST_CAUSES = 20
NO_CAUSES = "No job has failed, is held or is idle."
_EXAMPLES = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """A line about a cause."""

    heading: str
    text: str
    is_quoted: bool = False
    """Whether it is a line of a job's output."""


def headline(diagnosis: Diagnosis) -> str:
    """Return the counts of a run's jobs in one line."""
    return ", ".join(f"{count:,} {state.name.lower()}" for state, count in diagnosis.counts.items())


def size_of(cause: Cause) -> str:
    """Return how many jobs a cause has."""
    return f"About {jobs(cause.count)}" if cause.is_estimate else jobs(cause.count)


def other_causes(diagnosis: Diagnosis) -> str:
    """Return a sentence about the causes that are too many to show, or "" if there are none."""
    rest = diagnosis.causes[MOST_CAUSES:]
    if not rest:
        return ""
    total = sum(cause.count for cause in rest)
    return f"{len(rest)} other causes have {jobs(total)}. 'bps-htcondor why --json' lists all."


def rows(run: Run, cause: Cause) -> Iterator[Row]:
    """Yield the lines that describe a cause."""
    yield Row("Labels", ", ".join(f"{label} {count:,}" for label, count in cause.labels.items()))
    for index, job in enumerate(cause.jobs[:_EXAMPLES]):
        extras = [text for text in (job.data_id, f"job {job.id}" if job.id else "") if text]
        yield Row("" if index else "Such as", f"{job.name} ({'; '.join(extras)})" if extras else job.name)
    for label, tried in cause.memory_tried.items():
        if tried:
            yield Row("Memory", f"{label} tried {', '.join(map(str, tried))} MiB")
    if cause.pruned:
        yield Row("Pruned", jobs(cause.pruned))
    if cause.output_file and cause.last_lines:
        yield Row("Output", str(cause.output_file))
        yield from (Row("", f"| {line}", is_quoted=True) for line in cause.last_lines)
    elif cause.kind in (CauseKind.EXIT, CauseKind.SIGNAL):
        yield Row("Output", "It is missing or empty, or you may not read it.")
    for index, step in enumerate(describe(run, cause).advice.split("\n")):
        yield Row("" if index else "Next", step)


def show(console: Console, run: Run, diagnosis: Diagnosis) -> None:
    """Print a diagnosis. Lines are not folded, so that paths and commands can be copied."""
    lines = [plain(f"{run.name} is {run.state.name}: {headline(diagnosis)}", "bold")]
    lines += [plain(f"! {note}", "yellow") for note in run_notes(run, diagnosis)]
    for cause in diagnosis.causes[:MOST_CAUSES]:
        lines += [
            Text(),
            plain(f"Cause {cause.number}, {size_of(cause)}: {describe(run, cause).summary}", "bold red"),
        ]
        lines += [plain(f"  {row.heading:<9}", "dim") + plain(row.text) for row in rows(run, cause)]
    if rest := other_causes(diagnosis):
        lines += [Text(), plain(rest)]
    if not diagnosis.causes:
        lines.append(plain(NO_CAUSES))
    for line in lines:
        console.print(line, soft_wrap=True)


def _cause_as_json(run: Run, cause: Cause) -> dict[str, Any]:
    words = describe(run, cause)
    return {
        "number": cause.number,
        "kind": cause.kind.value,
        "summary": words.summary,
        "count": cause.count,
        "is_estimate": cause.is_estimate,
        "labels": dict(cause.labels),
        "examples": [
            {"name": job.name, "id": job.id, "data_id": job.data_id} for job in cause.jobs[:_EXAMPLES]
        ],
        "output_file": str(cause.output_file) if cause.output_file else None,
        "last_lines": cause.last_lines,
        "pruned": cause.pruned,
        "memory_tried": dict(cause.memory_tried),
        "advice": words.advice,
    }


def as_json(run: Run, diagnosis: Diagnosis) -> dict[str, Any]:
    """Return a diagnosis with the keys that the manual lists."""
    return {
        "run": run.name,
        "path": str(run.path),
        "state": run.state.name,
        "counts": {state.name: count for state, count in diagnosis.counts.items()},
        "causes": [_cause_as_json(run, cause) for cause in diagnosis.causes],
        "notes": run_notes(run, diagnosis),
    }
