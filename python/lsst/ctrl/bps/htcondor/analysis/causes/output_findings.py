"""The findings that the output of one job adds to what the event log says of it."""

from __future__ import annotations

import contextlib
import dataclasses

from ...conventions import SIGNAL_EXITS
from ..output.job_errors import error_of
from ..output.output_file import open_output
from ..output.output_tail import decisive_lines, last_words, showable
from ..output.pipetask_log import Failure, PipetaskLog, lines_of_failure
from . import findings
from .findings import FailedQuantum, Finding

_LAST_LINES_SHOWN = 3


@dataclasses.dataclass(frozen=True, slots=True)
class InOutput:
    """What one job's output has on one finding."""

    quanta: tuple[FailedQuantum, ...] = ()
    offset: int | None = None
    """Where the output reports the failure of the first quantum. `None` if only its end tells."""

    is_of_pipetask: bool = True
    """Whether the output is known to be pipetask's, whose last exception may be none of this finding."""


NOT_IN_OUTPUT = InOutput(is_of_pipetask=False)


def _finding_of(failure: Failure) -> Finding:
    quantum = failure.quantum
    if failure.death:
        return failure.death
    return findings.QuantumRaised(quantum.task, quantum.exception, failure.signature, error_of(quantum))


def _of_failures(failures: list[Failure]) -> dict[Finding, InOutput]:
    # A job may have hundreds of failures that are alike, so a finding is built only for the first.
    alike: dict[tuple[object, ...], list[Failure]] = {}
    for each in failures:
        quantum = each.quantum
        key = quantum.task, quantum.exception, each.signature, each.death
        alike.setdefault(key, []).append(each)
    return {
        _finding_of(group[0]): InOutput(tuple(each.quantum for each in group), group[0].offset)
        for group in alike.values()
    }


def _of_bad_ending(ending: findings.EndedBadly, log: PipetaskLog) -> dict[Finding, InOutput]:
    """Return the findings for the way in which a job ended, unless its failed quanta explain that."""
    tail = log.tail
    if not log.has_quanta:
        return {dataclasses.replace(ending, signature=tail.signature, message=tail.error): NOT_IN_OUTPUT}

    # A signal strikes at any line, so what was printed last says nothing about the cause.
    if not ending.by_signal and ending.code not in SIGNAL_EXITS:
        if log.has_summary:
            return {}
        error = tail.error
        is_known = not error or any(each.quantum.exception in error for each in log.failures)
        if log.failures and is_known and not log.running:
            return {}
        ending = dataclasses.replace(ending, signature=tail.signature if error else "", message=error)

    by_task: dict[str, list[FailedQuantum]] = {}
    for quantum in log.running:
        by_task.setdefault(quantum.task, []).append(quantum)
    if not by_task:
        return {ending: InOutput()}
    return {dataclasses.replace(ending, task=task): InOutput(tuple(each)) for task, each in by_task.items()}


def findings_in(log: PipetaskLog, ending: Finding) -> dict[Finding, InOutput]:
    """Return the findings of a job, given its output and what the event log says of its end.

    An `EndedBadly` is completed from the output, or gives way to the quanta that
    explain it. Any other ending stays, and gains the quanta that were running.
    """
    if isinstance(ending, findings.EndedBadly):
        return _of_failures(log.failures) | _of_bad_ending(ending, log)
    return _of_failures(log.failures) | {ending: InOutput(tuple(log.running), is_of_pipetask=log.has_quanta)}


def lines_to_show(paths: list[str], finding: Finding, in_output: InOutput) -> tuple[str, ...]:
    """Return the lines of an output that show one finding."""
    with contextlib.suppress(OSError), open_output(paths) as output:
        if in_output.offset is not None:
            return showable(lines_of_failure(output, in_output.quanta[0], in_output.offset))
        if not in_output.is_of_pipetask:
            return decisive_lines(output.tail(), output).lines
        # An exception near the end may be another quantum's, or one that the task survived.
        tail = output.tail()
        if isinstance(finding, findings.EndedBadly) and finding.message:
            return last_words(tail, output).lines
        return showable([line for line in tail.splitlines() if line.strip()][-_LAST_LINES_SHOWN:])
    return ()
