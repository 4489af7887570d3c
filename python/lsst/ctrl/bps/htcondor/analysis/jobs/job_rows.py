"""What is listed of each selected job."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ...rundir.run import Job
from ..causes.output_findings import JobErrors, error_of
from ..output.output_reading import read_job_errors, warnings_about_unreadable
from .selection import Matches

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


def _errors_of(matches: Matches) -> list[JobErrors]:
    """Return what went wrong in each selected job, with only the quanta that the selection means."""
    jobs = matches.jobs
    # A quantum that was only running when its job ended has no error. That is then in the job's output.
    errors = {name: error_of(quanta[0]) for name, quanta in matches.quanta.items()}
    unread = iter(read_job_errors([job for job in jobs if not errors.get(job.node.name)]))
    result = []
    for job in jobs:
        error, quanta = errors.get(job.node.name), matches.quanta.get(job.node.name)
        found = JobErrors(error) if error else next(unread)
        result.append(dataclasses.replace(found, quanta=quanta) if quanta else found)
    return result


def warnings_about_rows(rows: Sequence[JobRow]) -> list[str]:
    """Return what the rows lack, because it could not be read."""
    return warnings_about_unreadable(
        [(row.job, row.errors.read_error) for row in rows if row.errors.read_error]
    )


def _output_files(jobs: Sequence[Job]) -> list[str | None]:
    return [job.output_file() for job in jobs]


def job_rows(matches: Matches) -> list[JobRow]:
    """Return a row for each selected job."""
    jobs = matches.jobs
    batches = [jobs[start : start + _JOBS_PER_TASK] for start in range(0, len(jobs), _JOBS_PER_TASK)]
    threads = ThreadPoolExecutor(_THREADS)
    try:
        logs = [log for batch in threads.map(_output_files, batches) for log in batch]
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for the rest.
    return list(map(JobRow, jobs, _errors_of(matches), logs))
