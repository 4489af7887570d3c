"""What is listed of each selected job."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from frozendict import frozendict

from ...garbage_collection import in_bulk
from ...rundir.data_ids import read_tags
from ...rundir.events.events import Exit
from ...rundir.run import Job
from ..opening import Runs, as_runs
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


def exit_fields(ending: Exit | None) -> dict[str, int | None]:
    """Return how a try ended, as the keys ``exit_code`` and ``signal``."""
    return {
        "exit_code": ending.code if ending and not ending.by_signal else None,
        "signal": ending.code if ending and ending.by_signal else None,
    }


def row_fields(row: JobRow) -> dict[str, Any]:
    """Return what CSV, JSON and `JobSummary` have in common."""
    job = row.job
    last = job.tries[-1] if job.tries else None
    return {
        "name": job.node.name,
        "label": job.node.label,
        "id": job.id or None,
        "state": job.state.name,
        "tries": len(job.tries),
        "machine": (last.machine or None) if last else None,
        "memory_mib": last.memory if last else None,
        "peak_memory_mib": last.peak if last else None,
        "sampled_memory_mib": last.sampled_memory if last else None,
        **exit_fields(job.exit),
        "reason": row.reason or None,
        "exception": row.errors.error or None,
        "log": row.log,
    }


@dataclasses.dataclass(frozen=True, slots=True)
class JobSummary:
    """One job, as ``bps-htcondor jobs`` lists it. What is not known is `None`.

    Attributes
    ----------
    run : `str`
        The name of its run.
    name : `str`
        The job's name.
    label : `str`
        Its task or cluster.
    id : `str` or `None`
        Its newest HTCondor id, such as ``123.0``.
    state : `str`
        The name of its state, such as ``FAILED``.
    data_id : `~collections.abc.Mapping` [`str`, `int` or `str`]
        Its tags. The published plugin records none.
    tries : `int`
        How often it has started, in all attempts of the run.
    machine : `str` or `None`
        Where its last try ran.
    memory_mib : `int` or `None`
        What that try asked for.
    peak_memory_mib : `int` or `None`
        The most memory that it had, if the monitor measured that.
    sampled_memory_mib : `int` or `None`
        The most that the pool saw, which is a lower bound.
    exit_code : `int` or `None`
        The exit code of that try.
    signal : `int` or `None`
        The signal that ended it.
    reason : `str` or `None`
        Why HTCondor held the job, removed it or could not start it.
    exception : `str` or `None`
        The exception of its first failed quantum, or the error in its output.
    failed_quanta : `int`
        How many failed quanta its output names.
    log : `str` or `None`
        The output file of its last try.
    """

    run: str
    name: str
    label: str
    id: str | None
    state: str
    data_id: Mapping[str, int | str]
    tries: int
    machine: str | None
    memory_mib: int | None
    peak_memory_mib: int | None
    sampled_memory_mib: int | None
    exit_code: int | None
    signal: int | None
    reason: str | None
    exception: str | None
    failed_quanta: int
    log: str | None


@in_bulk()
def list_jobs(runs: Runs) -> list[JobSummary]:
    """List the jobs of some runs.

    Parameters
    ----------
    runs : `Run`, `OpenedRuns`, `~collections.abc.Iterable` [`Run`] or path
        A run, several, or a directory that holds runs.

    Returns
    -------
    jobs : `list` [`JobSummary`]
        The jobs, run by run. ``pandas.DataFrame`` takes this list.

    Raises
    ------
    lsst.ctrl.bps.htcondor.PluginError
        Raised if a run cannot be read, as the list would then lack its jobs.
    """
    jobs = []
    for run in as_runs(runs):
        tags = read_tags(run)
        for row in job_rows(Matches(run, list(run.jobs))):
            data_id = frozendict(tags.get(row.job.node.node, {}))
            jobs.append(
                JobSummary(run.name, data_id=data_id, failed_quanta=len(row.errors.quanta), **row_fields(row))
            )
    return jobs
