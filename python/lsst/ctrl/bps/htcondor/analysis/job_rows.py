"""What is listed of each selected job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..rundir.run import Job
from .findings import FailedQuantum
from .output_findings import JobErrors
from .output_reading import read_job_errors
from .selection import Selected

# The time goes in waiting for a shared file system, so there are more threads than cores.
_THREADS = 8
_JOBS_PER_TASK = 2048


@dataclasses.dataclass(slots=True)
class JobRow:
    """A job, and what its files add. It is not frozen, only because that would make it slow to build."""

    job: Job
    errors: JobErrors
    log: str | None
    """The output of its last try, if there is such a file."""

    @property
    def reason(self) -> str:
        """Why HTCondor held, removed or could not start it, or "" if it did not."""
        job = self.job
        because = job.hold or job.removal or job.failure
        return because.reason if because else ""


def _error_of(quantum: FailedQuantum) -> str:
    return ": ".join(filter(None, (quantum.exception, quantum.message)))


def _errors_of(selected: Selected) -> list[JobErrors]:
    """Return what went wrong in each selected job, with only the quanta that the selection means."""
    jobs = selected.jobs
    unread = iter(read_job_errors([job for job in jobs if job.node.name not in selected.quanta]))
    result = []
    for job in jobs:
        quanta = selected.quanta.get(job.node.name)
        result.append(JobErrors(_error_of(quanta[0]), quanta) if quanta else next(unread))
    return result


def _output_files(jobs: Sequence[Job]) -> list[str | None]:
    return [job.output_file() for job in jobs]


def job_rows(selected: Selected) -> list[JobRow]:
    """Return a row for each selected job."""
    jobs = selected.jobs
    batches = [jobs[start : start + _JOBS_PER_TASK] for start in range(0, len(jobs), _JOBS_PER_TASK)]
    threads = ThreadPoolExecutor(_THREADS)
    try:
        logs = [log for batch in threads.map(_output_files, batches) for log in batch]
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest.
    return list(map(JobRow, jobs, _errors_of(selected), logs))
