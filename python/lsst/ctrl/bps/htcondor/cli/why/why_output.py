"""``why``: a diagnosis as text or as JSON."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from lsst.ctrl.bps import WmsStates

from ...analysis import Cause, CauseJob, CauseKind, Diagnosis, Run
from ...analysis.causes.findings import FailedQuantum, QuantumDied, QuantumRaised, behind
from ...analysis.causes.shared_causes import SharedCause, error_in, shared_causes
from ..many_runs import names_of
from ..terminal import plain, warning_lines
from ..units import duration, jobs
from .cause_sentences import describe
from .run_notes import own_notes, run_notes, shared_notes

_MOST_CAUSES = 20
_EXAMPLES = 3
_TRIES_SHOWN = 5


class Row(NamedTuple):
    """A line about a cause."""

    heading: str
    text: str
    is_quoted: bool = False
    """Whether it is a line of a job's output."""


def tally(counts: Mapping[WmsStates, int]) -> str:
    """Return words such as "5 succeeded, 2 failed"."""
    return ", ".join(f"{count:,} {state.name.lower()}" for state, count in counts.items())


def size_of(cause: Cause | SharedCause) -> str:
    """Return how many jobs a cause has."""
    return f"About {jobs(cause.count)}" if cause.is_estimate else jobs(cause.count)


def causes_to_show(diagnoses: Mapping[Run, Diagnosis]) -> tuple[list[SharedCause], str]:
    """Return the causes that there is room for, the largest first, and any sentence that is to follow them.

    An outage makes a cause of every task that it hits. Those must not crowd out
    all others, so each error has a place before any has a second one.
    """
    causes = shared_causes(diagnoses)
    if not causes and any(run.warnings and run.status.id for run in diagnoses):
        return [], "What could be read shows no job that has failed, is held or is idle."
    if len(causes) <= _MOST_CAUSES:
        return causes, "" if causes else "No job has failed, is held or is idle."
    firsts: dict[object, SharedCause] = {}
    for cause in causes:
        firsts.setdefault(error_in(cause.largest.finding) or cause, cause)
    by_priority = list(dict.fromkeys([*firsts.values(), *causes]))
    shown, others = sorted(by_priority[:_MOST_CAUSES], key=causes.index), by_priority[_MOST_CAUSES:]
    total = sum(cause.count for cause in others)
    return shown, f"{len(others)} other causes have {jobs(total)}. 'bps-htcondor why --json' lists all."


def _headed(heading: str, texts: Iterable[str]) -> Iterator[Row]:
    for index, text in enumerate(texts):
        yield Row("" if index else heading, text)


def _job_text(job: CauseJob) -> str:
    extras = [text for text in (job.data_id, f"job {job.id}" if job.id else "") if text]
    if job.try_seconds:
        where = f"{', the last' if job.try_seconds[1:] else ''} on {job.machine}" if job.machine else ""
        extras.append(", ".join(map(duration, job.try_seconds[-_TRIES_SHOWN:])) + where)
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
    have_failed = isinstance(behind(causes[0].finding), QuantumRaised | QuantumDied)
    return _headed("Quanta" if have_failed else "Running", texts)


def rows_about(shared: SharedCause) -> Iterator[Row]:
    """Yield the lines about a cause. The examples and the advice are for the run that has most of it."""
    cause, causes = shared.largest, list(shared.by_run.values())
    yield Row("Labels", ", ".join(f"{label} {count:,}" for label, count in shared.labels.most_common()))
    yield from _headed("Such as", map(_job_text, cause.jobs[:_EXAMPLES]))
    yield from _quanta_rows(causes)
    for label, tried in cause.memory_tried.items():
        if tried:
            yield Row("Memory", f"{label} tried {', '.join(map(str, tried))} MiB")
    if overlap := sum(each.overlap for each in causes):
        yield Row("Overlap", f"{jobs(overlap)} with another cause as well")
    if skipped := sum(each.skipped for each in causes):
        yield Row("Skipped", f"{jobs(skipped)}, which no restart runs")
    if not cause.is_dealt_with and (dealt_with := sum(each.count for each in causes if each.is_dealt_with)):
        yield Row("Done", f"{jobs(dealt_with)} in other runs, which are dealt with")
    if pruned := sum(each.pruned for each in causes):
        yield Row("Pruned", jobs(pruned))
    if cause.output_file and cause.last_lines:
        yield Row("Output", str(cause.output_file))
        if cause.error_file:
            yield Row("", str(cause.error_file))
        yield from (Row("", f"| {line}", is_quoted=True) for line in cause.last_lines)
    elif behind(cause.finding).kind in (CauseKind.EXIT, CauseKind.SIGNAL):
        yield Row("Output", "It is missing or empty, or you may not read it.")
    yield from _headed("Next", describe(shared.run, cause).advice.split("\n"))
    if sum(not each.is_dealt_with for each in causes) > 1:
        yield Row("", "Do the same for the other runs. The cause has the same number in each.")


def show(console: Console, diagnoses: Mapping[Run, Diagnosis], is_single: bool) -> None:
    """Print a line and the notes for each run, and then each cause once."""
    lines = []
    names = names_of(diagnoses)
    for run, own in diagnoses.items():
        lines.append(plain(f"{names[run.path]} is {run.state.name}: {tally(own.counts)}", "bold"))
        lines += warning_lines(run_notes(run, own) if is_single else own_notes(run, own))
    if not is_single and (notes := shared_notes(diagnoses)):
        lines += [Text(), *warning_lines(notes)]
    causes, last_sentence = causes_to_show(diagnoses)
    for cause in causes:
        summary = describe(cause.run, cause.largest).summary
        style = "bold" if cause.largest.is_dealt_with else "bold red"
        lines += [Text(), plain(f"Cause {cause.largest.number}, {size_of(cause)}: {summary}", style)]
        sizes = [] if is_single else [f"{run.path}: {size_of(own)}" for run, own in cause.by_run.items()]
        for row in (*_headed("Runs", sizes), *rows_about(cause)):
            lines.append(plain(f"  {row.heading:<9}", "dim") + plain(row.text))
    if last_sentence:
        lines += [Text(), plain(last_sentence)] if causes else [plain(last_sentence)]
    for line in lines:
        console.print(line, soft_wrap=True)  # Lines are not folded, so that commands can be copied.


def quantum_as_json(quantum: FailedQuantum) -> dict[str, Any]:
    """Return a failed quantum with the keys that the manual lists."""
    return {
        "task": quantum.task,
        "data_id": dict(quantum.data_id.items()),
        "exception": quantum.exception,
        "message": quantum.message,
        "inner_error": quantum.inner_error,
    }


def _job_as_json(job: CauseJob) -> dict[str, Any]:
    quanta = list(map(quantum_as_json, job.quanta))
    return {
        "name": job.name,
        "id": job.id,
        "data_id": job.data_id,
        "quanta": quanta,
        "try_seconds": job.try_seconds,
        "machine": job.machine,
    }


def _in_brief(shared: SharedCause) -> dict[str, Any]:
    """Return the keys that a cause has both in one run and across runs."""
    cause = shared.largest
    return {
        "number": cause.number,
        "kind": cause.kind.value,
        "task": getattr(behind(cause.finding), "task", None),
        "exception": getattr(behind(cause.finding), "exception", None) or None,
        "summary": describe(shared.run, cause).summary,
        "count": shared.count,
        "is_estimate": shared.is_estimate,
        "is_dealt_with": cause.is_dealt_with,
        "labels": dict(shared.labels.most_common()),
    }


def _cause_as_json(run: Run, cause: Cause) -> dict[str, Any]:
    return _in_brief(SharedCause({run: cause})) | {
        "exit_code": cause.exit_code,
        "overlap": cause.overlap,
        "skipped": cause.skipped,
        "quantum_count": _count_quanta(cause),
        "examples": list(map(_job_as_json, cause.jobs[:_EXAMPLES])),
        "output_file": str(cause.output_file) if cause.output_file else None,
        "error_file": str(cause.error_file) if cause.error_file else None,
        "last_lines": cause.last_lines,
        "pruned": cause.pruned,
        "memory_tried": dict(cause.memory_tried),
        "advice": describe(run, cause).advice,
    }


def as_json(run: Run, diagnosis: Diagnosis) -> dict[str, Any]:
    """Return a diagnosis with the keys that the manual lists."""
    return {
        "counts": {state.name: count for state, count in diagnosis.counts.items()},
        "causes": [_cause_as_json(run, cause) for cause in diagnosis.causes],
        "jobs_with_several_causes": diagnosis.jobs_with_several_causes,
        "rescue": run.rescues.rescue and str(run.rescues.rescue),
        "rescue_of": run.rescues.rescued and str(run.rescues.rescued),
        "notes": run_notes(run, diagnosis),
    }


def shared_cause_as_json(shared: SharedCause) -> dict[str, Any]:
    """Return a cause of several runs. Its details are in the JSON of each run, under the same number."""
    runs = [
        {"run": run.name, "path": str(run.path), "count": own.count} for run, own in shared.by_run.items()
    ]
    return _in_brief(shared) | {"runs": runs}
