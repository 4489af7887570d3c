"""What the outputs of many jobs say went wrong. They are read in parallel."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from lsst.ctrl.bps import WmsStates

from ...rundir.run import Job
from ..causes.findings import FailedQuantum
from .inner_errors import as_printed, innermost_first
from .output_file import OutputFile, open_output
from .output_tail import decisive_lines, showable
from .pipetask_log import PipetaskLog

# The time goes in waiting for a shared file system, so there are more threads than cores.
_THREADS = 16
_JOBS_PER_TASK = 32

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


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


def in_parallel(read: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Return what a function that reads files gives for each item."""

    def read_batch(start: int) -> list[_Result]:
        return [read(item) for item in items[start : start + _JOBS_PER_TASK]]

    threads = ThreadPoolExecutor(_THREADS)
    try:
        batches = threads.map(read_batch, range(0, len(items), _JOBS_PER_TASK))
        return [result for batch in batches for result in batch]
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest.


def read_log(job: Job) -> tuple[PipetaskLog, str]:
    """Return what the output of a job's last try says, and the reason if it cannot be read."""
    read_error = ""
    try:
        with open_output(job.output_files()) as output:
            log = PipetaskLog(output)
    except OSError as error:
        log, read_error = PipetaskLog(OutputFile([])), error.strerror or str(error)
    if log.is_empty and job.last_try and job.last_try.measurement:
        # The output is lost, but not its decisive line.
        log.tail = decisive_lines(job.last_try.measurement.error)
    return log, read_error


def error_of(quantum: FailedQuantum) -> str:
    """Return a quantum's exception and message, after the innermost error if it has one inside it."""
    (error,) = showable(
        [innermost_first(quantum.inner_error, as_printed(quantum.exception, quantum.message))]
    )
    return error


def _errors_of(job: Job) -> JobErrors:
    log, read_error = read_log(job)
    if not log.has_quanta:
        return JobErrors(log.tail.error, read_error=read_error)
    failed = [each.quantum for each in log.failures]
    if failed:
        error = error_of(next((each for each in failed if each.exception), failed[0]))
    else:
        error = log.tail.error
    # Only a try that has ended leaves quanta unfinished.
    has_ended = job.state is WmsStates.FAILED or (job.hold is not None and job.hold.moves_ladder)
    return JobErrors(error, (*failed, *(log.running if has_ended else ())), not log.has_tried_all)


def read_job_errors(jobs: Sequence[Job]) -> list[JobErrors]:
    """Return what the output of each job says, without a diagnosis of the run.

    Only the outputs of jobs that failed or are held are read.
    """
    troubled = [job for job in jobs if job.state in (WmsStates.FAILED, WmsStates.HELD)]
    errors = dict(zip((job.node.key for job in troubled), in_parallel(_errors_of, troubled), strict=True))
    nothing = JobErrors()
    return [errors.get(job.node.key, nothing) for job in jobs]


def warnings_about_unreadable(unreadable: Sequence[tuple[Job, str]]) -> list[str]:
    """Return a warning if there are jobs whose output could not be read. Each comes with the reason."""
    if not unreadable:
        return []
    job, reason = unreadable[0]
    return [
        f"The output could not be read for {len(unreadable):,} of the jobs, such as {job.node.name}:"
        f" {reason}. So their errors and quanta are missing, and they may belong to another cause."
    ]
