"""The findings that the output of one job adds to what the event log says of it."""

from __future__ import annotations

import contextlib
import dataclasses

from ...conventions import SIGNAL_EXITS
from ..output.message_signature import signature_of
from ..output.output_file import open_output
from ..output.output_tail import Tail, decisive_lines, showable
from ..output.pipetask_log import Failure, PipetaskLog, lines_of_failure, read_pipetask_log
from ..output.tracebacks import level_of, without_long_prefix
from . import findings
from .findings import FailedQuantum, Finding

_EMPTY_LOG = PipetaskLog(
    [], [], has_quanta=False, has_summary=False, has_tried_all=False, is_partial=False, tail=""
)
_LAST_LINES_SHOWN = 3


@dataclasses.dataclass(frozen=True, slots=True)
class Evidence:
    """What one job's output has on one finding."""

    quanta: tuple[FailedQuantum, ...] = ()
    offset: int | None = None
    """Where the output reports the failure of the first quantum. `None` if only its end tells."""

    is_of_pipetask: bool = True
    """Whether the output is known to be pipetask's, whose last exception may be none of this finding."""


NO_EVIDENCE = Evidence(is_of_pipetask=False)


@dataclasses.dataclass(frozen=True, slots=True)
class Reading:
    """All that was found in one job's output."""

    evidence: dict[Finding, Evidence]
    is_partial: bool = False
    """Whether the output is so large that its start was not searched."""

    read_error: str = ""
    """Why the output could not be read, if it exists."""


@dataclasses.dataclass(frozen=True, slots=True)
class JobErrors:
    """What the output of one job says went wrong."""

    error: str = ""
    """The exception of its first failed quantum, as ``Name: message``, or the line that names an error."""

    quanta: tuple[FailedQuantum, ...] = ()
    """All of its quanta that failed, for whatever cause."""

    stopped_early: bool = False
    """Whether pipetask did not reach its last quantum, so that others may not have run at all."""

    read_error: str = ""
    """Why the output could not be read, if it exists."""


def _read_log(path: str | None) -> tuple[PipetaskLog, str]:
    """Return what an output says, and the reason if it cannot be read."""
    if not path:
        return _EMPTY_LOG, ""
    try:
        with open_output(path) as output:
            return read_pipetask_log(output), ""
    except OSError as error:
        return _EMPTY_LOG, error.strerror or str(error)


def error_of(quantum: FailedQuantum) -> str:
    """Return a quantum's exception and message, as the end of a traceback has them."""
    (error,) = showable([": ".join(filter(None, (quantum.exception, quantum.message)))])
    return error


def _finding_of(failure: Failure) -> Finding:
    quantum = failure.quantum
    if failure.death:
        return findings.QuantumDied(quantum.task, failure.death, failure.code)
    message = error_of(quantum)
    return findings.QuantumRaised(quantum.task, quantum.exception, signature_of(quantum.message), message)


def _of_failures(failures: list[Failure]) -> dict[Finding, Evidence]:
    # A job may have hundreds of failures that are alike, so a finding is built only for the first.
    alike: dict[tuple[object, ...], list[Failure]] = {}
    for each in failures:
        quantum = each.quantum
        key = quantum.task, quantum.exception, signature_of(quantum.message), each.death, each.code
        alike.setdefault(key, []).append(each)
    return {
        _finding_of(group[0]): Evidence(tuple(each.quantum for each in group), group[0].offset)
        for group in alike.values()
    }


def _last_words(tail: str) -> Tail:
    """Return the decisive lines after pipetask's last ordinary record. It survived all before that."""
    lines: list[str] = []
    for line in reversed(tail.splitlines()):
        if level_of(line) not in (None, "ERROR", "CRITICAL"):
            break
        lines.append(without_long_prefix(line))
    return decisive_lines("\n".join(reversed(lines)))


def _of_bad_ending(ending: findings.EndedBadly, log: PipetaskLog) -> dict[Finding, Evidence]:
    """Return the findings for the way in which a job ended, unless its failed quanta explain that."""
    if not log.has_quanta:
        tail = decisive_lines(log.tail)
        return {dataclasses.replace(ending, signature=tail.signature, message=tail.error): NO_EVIDENCE}

    # A signal strikes at any line, so what was printed last says nothing about the cause.
    if not ending.by_signal and ending.code not in SIGNAL_EXITS:
        if log.has_summary:
            return {}
        error = _last_words(log.tail).error
        is_known = not error or any(each.quantum.exception in error for each in log.failures)
        if log.failures and is_known and not log.running:
            return {}
        ending = dataclasses.replace(ending, signature=Tail(error=error).signature, message=error)

    by_task: dict[str, list[FailedQuantum]] = {}
    for quantum in log.running:
        by_task.setdefault(quantum.task, []).append(quantum)
    if not by_task:
        return {ending: Evidence()}
    return {dataclasses.replace(ending, task=task): Evidence(tuple(each)) for task, each in by_task.items()}


def read_output(path: str | None, ending: Finding) -> Reading:
    """Return the findings of a job, given what the event log says of its end.

    An `EndedBadly` is completed from the output, or gives way to the quanta that
    explain it. Any other ending stays, and gains the quanta that were running.
    """
    log, read_error = _read_log(path)
    evidence = _of_failures(log.failures)
    if isinstance(ending, findings.EndedBadly):
        evidence |= _of_bad_ending(ending, log)
    else:
        evidence[ending] = Evidence(tuple(log.running), is_of_pipetask=log.has_quanta)
    return Reading(evidence, log.is_partial, read_error)


def read_errors(path: str | None, has_ended: bool) -> JobErrors:
    """Return what an output says went wrong. Only a try that has ended leaves quanta unfinished."""
    log, read_error = _read_log(path)
    if not log.has_quanta:
        return JobErrors(decisive_lines(log.tail).error, read_error=read_error)
    failed = [each.quantum for each in log.failures]
    if failed:
        error = error_of(next((each for each in failed if each.exception), failed[0]))
    else:
        error = _last_words(log.tail).error
    return JobErrors(error, (*failed, *(log.running if has_ended else ())), not log.has_tried_all)


def lines_to_show(path: str, finding: Finding, evidence: Evidence) -> tuple[str, ...]:
    """Return the lines of an output that show one finding."""
    with contextlib.suppress(OSError), open_output(path) as output:
        if evidence.offset is not None:
            return showable(lines_of_failure(output, evidence.quanta[0], evidence.offset))
        if not evidence.is_of_pipetask:
            return decisive_lines(output.tail()).lines
        # An exception near the end may be another quantum's, or one that the task survived.
        tail = output.tail()
        if isinstance(finding, findings.EndedBadly) and finding.message:
            return _last_words(tail).lines
        return showable([line for line in tail.splitlines() if line.strip()][-_LAST_LINES_SHOWN:])
    return ()
