"""``why``: a diagnosis as text or as JSON."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from lsst.ctrl.bps import WmsStates

from ...analysis import Cause, CauseJob, CauseKind, Diagnosis, Run
from ...analysis.causes.findings import FailedQuantum, QuantumDied, QuantumRaised
from ...analysis.causes.shared_causes import SharedCause, SharedDiagnosis
from ...rundir.output_files import error_file_beside
from ..run_names import names_of
from ..terminal import plain
from ..units import jobs
from .cause_sentences import describe
from .run_notes import own_notes, run_notes, shared_notes

MOST_CAUSES = 20
NO_CAUSES = "No job has failed, is held or is idle."
_EXAMPLES = 3

_AnyCause = TypeVar("_AnyCause", Cause, SharedCause)


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """A line about a cause."""

    heading: str
    text: str
    is_quoted: bool = False
    """Whether it is a line of a job's output."""


@dataclasses.dataclass(frozen=True, slots=True)
class CauseText:
    """All that is said about a cause, on a terminal or on the page."""

    number: int
    size: str
    summary: str
    rows: Sequence[Row]
    sizes_by_run: Mapping[Run, str]
    """Empty if the text is about one run alone."""


def tally(counts: Mapping[WmsStates, int]) -> str:
    """Return words such as "5 succeeded, 2 failed"."""
    return ", ".join(f"{count:,} {state.name.lower()}" for state, count in counts.items())


def size_of(cause: Cause | SharedCause) -> str:
    """Return how many jobs a cause has."""
    return f"About {jobs(cause.count)}" if cause.is_estimate else jobs(cause.count)


def _repeated_error(cause: Cause | SharedCause) -> object:
    """Return what a cause has in common with those of other tasks that met the same error."""
    finding = cause.finding if isinstance(cause, Cause) else cause.largest[1].finding
    if isinstance(finding, QuantumRaised) and finding.signature:
        return finding.exception, finding.signature
    return finding


def causes_to_show(causes: Sequence[_AnyCause]) -> list[_AnyCause]:
    """Return the causes that there is room for, the largest first.

    An outage makes a cause of every task that it hits. Those must not crowd out
    all others, so each error has a place before any has a second one.
    """
    firsts: dict[object, int] = {}
    for index, cause in enumerate(causes):
        firsts.setdefault(_repeated_error(cause), index)
    by_priority = list(dict.fromkeys([*firsts.values(), *range(len(causes))]))
    return [causes[index] for index in sorted(by_priority[:MOST_CAUSES])]


def other_causes(diagnosis: Diagnosis | SharedDiagnosis) -> str:
    """Return a sentence about the causes that are too many to show, or "" if there are none."""
    causes: Sequence[Any] = diagnosis.causes
    shown = causes_to_show(causes)
    if len(shown) == len(causes):
        return ""
    total = sum(cause.count for cause in causes) - sum(cause.count for cause in shown)
    return f"{len(causes) - len(shown)} other causes have {jobs(total)}. 'bps-htcondor why --json' lists all."


def _headed(heading: str, texts: Iterable[str]) -> Iterator[Row]:
    for index, text in enumerate(texts):
        yield Row("" if index else heading, text)


def _labels_row(cause: Cause | SharedCause) -> Row:
    return Row("Labels", ", ".join(f"{label} {count:,}" for label, count in cause.labels.items()))


def _job_text(job: CauseJob) -> str:
    extras = [text for text in (job.data_id, f"job {job.id}" if job.id else "") if text]
    return f"{job.name} ({'; '.join(extras)})" if extras else job.name


def _quantum_text(quantum: FailedQuantum) -> str:
    values = ", ".join(f"{dimension}={value!r}" for dimension, value in quantum.data_id.items())
    return f"{quantum.task} ({values})"


def _count_quanta(cause: Cause) -> int:
    return sum(len(job.quanta) for job in cause.jobs)


def _quanta_rows(causes: Sequence[Cause]) -> Iterator[Row]:
    quanta = (quantum for cause in causes for job in cause.jobs for quantum in job.quanta)
    texts = list(map(_quantum_text, itertools.islice(quanta, _EXAMPLES)))
    more = sum(map(_count_quanta, causes)) - len(texts)
    if more:
        is_estimate = any(cause.is_estimate for cause in causes)
        texts.append(f"and at least {more:,} more" if is_estimate else f"and {more:,} more")
    have_failed = isinstance(causes[0].finding, QuantumRaised | QuantumDied)
    return _headed("Quanta" if have_failed else "Running", texts)


def _detail_rows(run: Run, causes: Sequence[Cause]) -> Iterator[Row]:
    """Yield the lines about one cause in some runs. The examples are from the first, which is ``run``."""
    cause = causes[0]
    yield from _headed("Such as", map(_job_text, cause.jobs[:_EXAMPLES]))
    yield from _quanta_rows(causes)
    for label, tried in cause.memory_tried.items():
        if tried:
            yield Row("Memory", f"{label} tried {', '.join(map(str, tried))} MiB")
    if overlap := sum(each.overlap for each in causes):
        yield Row("Overlap", f"{jobs(overlap)} with another cause as well")
    if skipped := sum(each.skipped for each in causes):
        yield Row("Skipped", f"{jobs(skipped)}, which no restart runs")
    if pruned := sum(each.pruned for each in causes):
        yield Row("Pruned", jobs(pruned))
    if cause.output_file and cause.last_lines:
        yield Row("Output", str(cause.output_file))
        if errors := error_file_beside(str(cause.output_file)):
            yield Row("", errors)
        yield from (Row("", f"| {line}", is_quoted=True) for line in cause.last_lines)
    elif cause.kind in (CauseKind.EXIT, CauseKind.SIGNAL):
        yield Row("Output", "It is missing or empty, or you may not read it.")
    yield from _headed("Next", describe(run, cause).advice.split("\n"))


def _cause_text(cause: Cause | SharedCause, by_run: Mapping[Run, Cause]) -> CauseText:
    """Return the text about a cause. The examples and the advice are for the first of its runs."""
    run, first = next(iter(by_run.items()))
    rows = [_labels_row(cause), *_detail_rows(run, list(by_run.values()))]
    if len(by_run) > 1:
        rows.append(Row("", "Do the same for the other runs. The cause has the same number in each."))
    sizes = {} if cause is first else {each: size_of(own) for each, own in by_run.items()}
    return CauseText(cause.number, size_of(cause), describe(run, first).summary, rows, sizes)


def cause_texts(run: Run, diagnosis: Diagnosis) -> list[CauseText]:
    """Return the texts about those causes of a run that there is room for."""
    return [_cause_text(cause, {run: cause}) for cause in causes_to_show(diagnosis.causes)]


def shared_cause_texts(diagnosis: SharedDiagnosis) -> list[CauseText]:
    """Return the texts about those causes of several runs that there is room for."""
    return [_cause_text(shared, shared.by_run) for shared in causes_to_show(diagnosis.causes)]


def _note_lines(notes: Iterable[str]) -> list[Text]:
    return [plain(f"! {note}", "yellow") for note in notes]


def show(console: Console, diagnosis: SharedDiagnosis, is_single: bool) -> None:
    """Print a line and the notes for each run, and then each cause once."""
    lines = []
    names = names_of(diagnosis.by_run)
    for run, own in diagnosis.by_run.items():
        lines.append(plain(f"{names[run.path]} is {run.state.name}: {tally(own.counts)}", "bold"))
        lines += _note_lines(run_notes(run, own) if is_single else own_notes(run, own))
    if is_single:
        causes = cause_texts(*next(iter(diagnosis.by_run.items())))
    else:
        causes = shared_cause_texts(diagnosis)
        if notes := shared_notes(diagnosis):
            lines += [Text(), *_note_lines(notes)]
    for cause in causes:
        runs = _headed("Runs", (f"{run.path}: {size}" for run, size in cause.sizes_by_run.items()))
        lines += [Text(), plain(f"Cause {cause.number}, {cause.size}: {cause.summary}", "bold red")]
        lines += [plain(f"  {row.heading:<9}", "dim") + plain(row.text) for row in (*runs, *cause.rows)]
    if rest := other_causes(diagnosis):
        lines += [Text(), plain(rest)]
    if not diagnosis.causes:
        lines.append(plain(NO_CAUSES))
    for line in lines:
        console.print(line, soft_wrap=True)  # Lines are not folded, so that commands can be copied.


def quantum_as_json(quantum: FailedQuantum) -> dict[str, Any]:
    """Return a failed quantum with the keys that the manual lists."""
    return {
        "task": quantum.task,
        "data_id": dict(quantum.data_id.items()),
        "exception": quantum.exception,
        "message": quantum.message,
    }


def _job_as_json(job: CauseJob) -> dict[str, Any]:
    quanta = list(map(quantum_as_json, job.quanta))
    return {"name": job.name, "id": job.id, "data_id": job.data_id, "quanta": quanta}


def _identity_as_json(cause: Cause) -> dict[str, Any]:
    return {
        "number": cause.number,
        "kind": cause.kind.value,
        "task": getattr(cause.finding, "task", None),
        "exception": getattr(cause.finding, "exception", None) or None,
    }


def _cause_as_json(run: Run, cause: Cause) -> dict[str, Any]:
    words = describe(run, cause)
    return {
        **_identity_as_json(cause),
        "summary": words.summary,
        "count": cause.count,
        "is_estimate": cause.is_estimate,
        "labels": dict(cause.labels),
        "overlap": cause.overlap,
        "skipped": cause.skipped,
        "quantum_count": _count_quanta(cause),
        "examples": list(map(_job_as_json, cause.jobs[:_EXAMPLES])),
        "output_file": str(cause.output_file) if cause.output_file else None,
        "last_lines": cause.last_lines,
        "pruned": cause.pruned,
        "memory_tried": dict(cause.memory_tried),
        "advice": words.advice,
    }


def as_json(run: Run, diagnosis: Diagnosis) -> dict[str, Any]:
    """Return a diagnosis with the keys that the manual lists."""
    return {
        "counts": {state.name: count for state, count in diagnosis.counts.items()},
        "causes": [_cause_as_json(run, cause) for cause in diagnosis.causes],
        "jobs_with_several_causes": diagnosis.jobs_with_several_causes,
        "notes": run_notes(run, diagnosis),
    }


def shared_cause_as_json(shared: SharedCause) -> dict[str, Any]:
    """Return a cause of several runs. Its details are in the JSON of each run, under the same number."""
    run, cause = shared.largest
    return {
        **_identity_as_json(cause),
        "summary": describe(run, cause).summary,
        "count": shared.count,
        "is_estimate": shared.is_estimate,
        "labels": dict(shared.labels),
        "runs": [
            {"run": run.name, "path": str(run.path), "count": cause.count}
            for run, cause in shared.by_run.items()
        ],
    }
