"""What is listed of each selected job."""

from __future__ import annotations

import dataclasses

from ...rundir.run import Job
from ..output.job_errors import JobErrors, error_of, in_parallel, read_job_errors
from .selection import Matches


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


def job_rows(matches: Matches) -> list[JobRow]:
    """Return a row for each job that matches, with only the quanta that the selection means."""
    jobs = matches.jobs
    # A quantum that was only running when its job ended has no error. That is then in the job's output.
    errors = {name: error_of(quanta[0]) for name, quanta in matches.quanta.items()}
    unread = iter(read_job_errors([job for job in jobs if not errors.get(job.node.name)]))
    rows = []
    for job, log in zip(jobs, in_parallel(Job.output_file, jobs), strict=True):
        error, quanta = errors.get(job.node.name), matches.quanta.get(job.node.name)
        found = JobErrors(error) if error else next(unread)
        rows.append(JobRow(job, dataclasses.replace(found, quanta=quanta) if quanta else found, log))
    return rows
