"""``why``: a diagnosis as text or as JSON."""

from __future__ import annotations

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from lsst.ctrl.bps import WmsStates

from ...analysis import Cause, CauseJob, CauseKind, Diagnosis, Run, SkipNote
from ...analysis.causes.findings import NO_TROUBLE, FailedQuantum, QuantumDied, QuantumRaised, failure_of
from ...analysis.causes.shared_causes import SharedCause, error_in, shared_causes
from ...analysis.jobs.dealt_with import is_all_dealt_with
from ..many_runs import MOST_LISTED, MOST_NAMED, names_of, notes_of_runs, share_a_line, some_runs
from ..terminal import plain, warning_lines
from ..units import clock_time, duration, jobs
from .cause_sentences import describe, is_for_one_run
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


def summary_of(cause: SharedCause) -> str:
    """Return what happened to the jobs of a cause. Times and machines in it are those of all its runs."""
    of_all_runs = tuple(job for own in cause.by_run.values() for job in own.jobs)
    return describe(cause.run, dataclasses.replace(cause.largest, jobs=of_all_runs)).summary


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


def _quanta_rows(causes: Sequence[Cause], examples: int) -> Iterator[Row]:
    quanta = (quantum for cause in causes for job in cause.jobs for quantum in job.quanta)
    texts = list(map(_quantum_text, itertools.islice(quanta, examples)))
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


def _with_short_frames(lines: Iterable[str]) -> Iterator[str]:
    """Yield the lines of an output, with only the first line of source for each frame of a traceback."""
    lines_of_frame = 0
    for line in lines:
        is_source = lines_of_frame and line.startswith("    ")
        lines_of_frame = lines_of_frame + 1 if is_source else int(line.startswith('  File "'))
        if lines_of_frame <= 2:
            yield line


def _output_rows(cause: Cause, is_brief: bool) -> Iterator[Row]:
    if cause.output_file and cause.last_lines:
        yield Row("Output", str(cause.output_file))
        if cause.error_file:
            yield Row("", str(cause.error_file))
        lines = _with_short_frames(cause.last_lines) if is_brief else cause.last_lines
        yield from (Row("", f"| {line}", is_quoted=True) for line in lines)
    elif failure_of(cause.finding).kind in (CauseKind.EXIT, CauseKind.SIGNAL):
        yield Row("Output", "It is missing or empty, or you may not read it.")


def _advice_rows(shared: SharedCause, runs: str) -> Iterator[Row]:
    is_in_several = len(shared.by_run) > 1
    advice = describe(shared.run, shared.largest, runs if is_in_several else "").advice
    yield from _headed("Next", advice.split("\n"))
    if is_in_several and is_for_one_run(shared.run, advice, runs):
        yield Row("", "Where a command names one run, do the same for the others. The cause's number stays.")
    if shared.skipped_apart:
        yield Row("", f"The number also selects {jobs(shared.skipped_apart)} that someone has skipped.")


def rows_about(shared: SharedCause, runs: str = "", is_brief: bool = False) -> Iterator[Row]:
    """Yield the lines about a cause. The examples are from the run that has most of it.

    ``runs`` are the words that name all runs on a command line. Without them, the advice is for that run too.
    With ``is_brief``, there is only one example, and a traceback has fewer lines of source.
    """
    cause, causes = shared.largest, list(shared.by_run.values())
    examples = 1 if is_brief else _EXAMPLES
    yield Row("Labels", ", ".join(f"{label} {count:,}" for label, count in shared.labels.most_common()))
    yield from _headed("Such as", map(_job_text, cause.jobs[:examples]))
    yield from _quanta_rows(causes, examples)
    for label, tried in cause.memory_tried.items():
        if tried:
            yield Row("Memory", f"{label} tried {', '.join(map(str, tried))} MiB")
    if overlap := sum(each.overlap for each in causes):
        yield Row("Overlap", f"{jobs(overlap)} with another cause as well")
    yield from _headed("Skipped", _skip_texts(causes))
    if pruned := sum(each.pruned for each in causes):
        yield Row("Pruned", jobs(pruned))
    if not cause.is_dealt_with:
        yield from _output_rows(cause, is_brief)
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
        if not share_a_line(len(runs), len(diagnoses)):
            yield from (f"{names[run.path]} is {state}: {tally(diagnoses[run].counts)}" for run in runs)
        else:
            counts = sum((Counter(diagnoses[run].counts) for run in runs), Counter[WmsStates]())
            yield f"{some_runs([names[run.path] for run in runs])} are {state}: {tally(counts)}"


def _cause_lines(cause: SharedCause, size: str, rows: Iterable[Row]) -> Iterator[Text]:
    title = f"Cause {cause.largest.number}, {size}: {summary_of(cause)}"
    yield plain(title, "bold" if cause.largest.is_dealt_with else "bold red")
    yield from (plain(f"  {row.heading:<9}", "dim") + plain(row.text) for row in rows)


def show(console: Console, diagnoses: Mapping[Run, Diagnosis], is_single: bool, runs: str) -> None:
    """Print the runs' states and notes, and then the causes. ``runs`` is as for `rows_about`."""
    names, are_many = names_of(diagnoses), len(diagnoses) > MOST_LISTED
    lines = [plain(title, "bold") for title in _titles(diagnoses)]
    if is_single:
        lines += warning_lines(note for run, own in diagnoses.items() for note in run_notes(run, own))
    else:
        by_name = {names[run.path]: own_notes(run, own) for run, own in diagnoses.items()}
        lines += warning_lines((*notes_of_runs(by_name), *shared_notes(diagnoses, runs)))

    def in_full(cause: SharedCause) -> list[Text]:
        rows = (*(() if is_single else _run_rows(cause)), *rows_about(cause, runs, is_brief=are_many))
        return [Text(), *_cause_lines(cause, job_count_text(cause), rows)]

    def in_short(cause: SharedCause) -> list[Text]:
        size = f"{job_count_text(cause)} in {some_runs([names[run.path] for run in cause.by_run])}"
        return list(_cause_lines(cause, size, _headed("Skipped", _skip_texts(cause.by_run.values()))))

    causes, last_sentence = causes_to_show(diagnoses)
    # Many runs always have some jobs that need no attention. Those must not push the others off the screen.
    waits = [cause for cause in causes if are_many and cause.largest.kind in NO_TROUBLE]
    dealt_with = [cause for cause in causes if cause.largest.is_dealt_with and cause not in waits]
    for cause in waits:
        lines += in_short(cause)
    for cause in causes:
        lines += [] if cause in (*waits, *dealt_with) else in_full(cause)
    if dealt_with:
        lines += [Text(), plain("The failures below are dealt with, and need no more attention.", "green")]
    for cause in dealt_with:
        lines += in_short(cause) if are_many else in_full(cause)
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
        "summary": summary_of(shared),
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
