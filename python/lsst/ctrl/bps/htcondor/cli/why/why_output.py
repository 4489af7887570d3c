"""``why``: a diagnosis as text or as JSON."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from lsst.ctrl.bps import WmsStates

from ...analysis import Cause, CauseJob, CauseKind, Diagnosis, Run, SkipNote
from ...analysis.causes.findings import FailedQuantum, QuantumDied, QuantumRaised, failure_of
from ...analysis.causes.shared_causes import SharedCause, error_in, shared_causes
from ...analysis.jobs.dealt_with import is_all_dealt_with
from ...shell_words import shell_word
from ..many_runs import MOST_NAMED, names_of, notes_of_runs, some_runs
from ..terminal import plain, warning_lines
from ..units import clock_time, duration, jobs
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


def job_count_text(cause: Cause | SharedCause) -> str:
    """Return how many jobs a cause has."""
    return f"About {jobs(cause.count)}" if cause.is_estimate else jobs(cause.count)


def causes_to_show(diagnoses: Mapping[Run, Diagnosis]) -> tuple[list[SharedCause], str]:
    """Return the causes that there is room for, in order, and any sentence that is to follow them.

    An outage makes a cause of every task that it hits. Those must not crowd out
    all others, so each error has a place before any has a second one. A cause
    that is dealt with takes no other's place.
    """
    causes = shared_causes(diagnoses)
    if not causes and any(run.warnings and run.status.id for run in diagnoses):
        return [], "What could be read shows no job that has failed, is held or is idle."
    if len(causes) <= _MOST_CAUSES:
        return causes, "" if causes else "No job has failed, is held or is idle."
    firsts: dict[object, SharedCause] = {}
    for cause in causes:
        firsts.setdefault(error_in(cause.largest.finding) or cause, cause)
    by_priority = sorted(
        dict.fromkeys([*firsts.values(), *causes]), key=lambda each: each.largest.is_dealt_with
    )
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
    have_failed = isinstance(failure_of(causes[0].finding), QuantumRaised | QuantumDied)
    return _headed("Quanta" if have_failed else "Running", texts)


def _skip_texts(causes: Iterable[Cause]) -> Iterator[str]:
    """Yield a line for each note. One command leaves a note in each run, and only their times differ."""
    counts, notes = Counter[tuple[str, str]](), dict[tuple[str, str], SkipNote]()
    for cause in causes:
        for note, count in cause.skip_notes.items():
            counts[note.text, note.user] += count
            notes.setdefault((note.text, note.user), note)
    for key, count in counts.most_common(_EXAMPLES):
        note = notes[key]
        who = f", by {note.user} on {clock_time(note.time.timestamp())}" if note.time else ""
        yield f"{jobs(count)}{who}: {note.text or 'no note'}"
    if others := counts.most_common()[_EXAMPLES:]:
        yield f"and {jobs(sum(count for _, count in others))} with other notes, which --json lists"


def _output_rows(cause: Cause) -> Iterator[Row]:
    if cause.output_file and cause.last_lines:
        yield Row("Output", str(cause.output_file))
        if cause.error_file:
            yield Row("", str(cause.error_file))
        yield from (Row("", f"| {line}", is_quoted=True) for line in cause.last_lines)
    elif failure_of(cause.finding).kind in (CauseKind.EXIT, CauseKind.SIGNAL):
        yield Row("Output", "It is missing or empty, or you may not read it.")


def _advice_rows(shared: SharedCause, runs: str) -> Iterator[Row]:
    is_in_several = len(shared.by_run) > 1
    steps = describe(shared.run, shared.largest, runs if is_in_several else "").advice.split("\n")
    yield from _headed("Next", steps)
    # Any cause has one step that names a run, which is to look at a job or to bring one back.
    if is_in_several and sum(f"{shell_word(shared.run.path)} " in f"{step} " for step in steps) > 1:
        yield Row("", "Where a command names one run, do the same for the others. The cause's number stays.")


def rows_about(shared: SharedCause, runs: str = "") -> Iterator[Row]:
    """Yield the lines about a cause. The examples are from the run that has most of it.

    ``runs`` are the words that name all runs on a command line. Without them, the advice is for that run too.
    """
    cause, causes = shared.largest, list(shared.by_run.values())
    yield Row("Labels", ", ".join(f"{label} {count:,}" for label, count in shared.labels.most_common()))
    yield from _headed("Such as", map(_job_text, cause.jobs[:_EXAMPLES]))
    yield from _quanta_rows(causes)
    for label, tried in cause.memory_tried.items():
        if tried:
            yield Row("Memory", f"{label} tried {', '.join(map(str, tried))} MiB")
    if overlap := sum(each.overlap for each in causes):
        yield Row("Overlap", f"{jobs(overlap)} with another cause as well")
    yield from _headed("Skipped", _skip_texts(causes))
    if pruned := sum(each.pruned for each in causes):
        yield Row("Pruned", jobs(pruned))
    if not cause.is_dealt_with:
        yield from _output_rows(cause)
    yield from _advice_rows(shared, runs)


def _run_rows(cause: SharedCause) -> Iterator[Row]:
    items = list(cause.by_run.items())
    shown, others = (items, []) if len(items) <= MOST_NAMED else (items[:2], items[2:])
    yield from _headed("Runs", (f"{run.path}: {job_count_text(own)}" for run, own in shown))
    if others:
        yield Row("", f"and {len(others):,} more runs: {job_count_text(SharedCause(dict(others)))}")


def _titles(diagnoses: Mapping[Run, Diagnosis]) -> Iterator[str]:
    """Yield a line for each run, or for each state that many runs are in."""
    names = names_of(diagnoses)
    by_state: dict[str, list[Run]] = {}
    for run in diagnoses:
        by_state.setdefault(run.state.name + " and dealt with" * is_all_dealt_with(run), []).append(run)
    for state, runs in by_state.items():
        if len(runs) <= MOST_NAMED:
            yield from (f"{names[run.path]} is {state}: {tally(diagnoses[run].counts)}" for run in runs)
        else:
            counts = sum((Counter(diagnoses[run].counts) for run in runs), Counter[WmsStates]())
            yield f"{some_runs([names[run.path] for run in runs])} are {state}: {tally(counts)}"


def show(console: Console, diagnoses: Mapping[Run, Diagnosis], is_single: bool, runs: str) -> None:
    """Print the runs' states and notes, and then the causes. ``runs`` is as for `rows_about`."""
    lines = [plain(title, "bold") for title in _titles(diagnoses)]
    if is_single:
        lines += warning_lines(note for run, own in diagnoses.items() for note in run_notes(run, own))
    else:
        names = names_of(diagnoses)
        by_name = {names[run.path]: own_notes(run, own) for run, own in diagnoses.items()}
        lines += warning_lines((*notes_of_runs(by_name), *shared_notes(diagnoses, runs)))
    causes, last_sentence = causes_to_show(diagnoses)
    first_dealt_with = next((cause for cause in causes if cause.largest.is_dealt_with), None)
    for cause in causes:
        if cause is first_dealt_with:
            lines += [
                Text(),
                plain("The failures below are dealt with, and need no more attention.", "green"),
            ]
        summary = describe(cause.run, cause.largest).summary
        style = "bold" if cause.largest.is_dealt_with else "bold red"
        lines += [Text(), plain(f"Cause {cause.largest.number}, {job_count_text(cause)}: {summary}", style)]
        for row in (*(() if is_single else _run_rows(cause)), *rows_about(cause, runs)):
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
        "task": getattr(failure_of(cause.finding), "task", None),
        "exception": getattr(failure_of(cause.finding), "exception", None) or None,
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
        "skip_notes": [
            {
                "text": note.text,
                "user": note.user,
                "time": note.time and note.time.isoformat(),
                "count": count,
            }
            for note, count in cause.skip_notes.items()
        ],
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
