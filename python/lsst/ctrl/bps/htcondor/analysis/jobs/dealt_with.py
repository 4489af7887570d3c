"""Which failures someone has dealt with. ``why``, ``watch``, ``quanta`` and the page all ask here."""

from __future__ import annotations

from lsst.ctrl.bps import WmsStates

from ...edits.dependants import dependants
from ...rundir.dagman.dagfile import Kind
from ...rundir.run import Job, Run


def is_dealt_with(run: Run, job: Job) -> bool:
    """Say whether a job has not succeeded, and was skipped or is in a run that was rescued."""
    return job.state is not WmsStates.SUCCEEDED and (job.node.is_skipped or run.rescues.rescue is not None)


def given_up_jobs(run: Run) -> set[str]:
    """Return the names of the jobs that are skipped, and of the pruned ones that wait for nothing else."""
    skips = run.journal.skips
    skipped = [job for job in run.jobs if job.node.is_skipped] if skips else []
    holding_up = [job for job in skipped if not skips[job.node.name]]
    pruned = dependants(run, holding_up, skips).to_run if holding_up else ()
    return {job.node.name for job in (*skipped, *pruned)}


def jobs_left(run: Run) -> list[Job]:
    """Return the jobs that have not succeeded, and that nobody has given up on."""
    given_up = given_up_jobs(run)
    return [job for job in run.jobs if job.state is not WmsStates.SUCCEEDED and job.node.name not in given_up]


def has_unlisted_jobs(run: Run) -> bool:
    """Say whether a DAG file is cut off or absent, as is one that a batch submission never came to write."""
    return bool(run.missing_jobs()) or any(
        node.kind is Kind.SUBDAG and node.node not in dag.inner
        for dag in run.top.walk()
        for node in dag.file.nodes
    )


def has_only_skipped_failures(run: Run) -> bool:
    """Say whether a run has ended with skipped jobs, and all that does not wait for those has succeeded."""
    has_skipped = bool(run.journal.skips) and any(job.node.is_skipped for job in run.jobs)
    return has_skipped and run.status.is_over and not (has_unlisted_jobs(run) or jobs_left(run))


def is_all_dealt_with(run: Run) -> bool:
    """Say whether a run has jobs that have not succeeded, and none of them needs any more attention."""
    if run.rescues.rescue:
        return any(job.state is not WmsStates.SUCCEEDED for job in run.jobs)
    return has_only_skipped_failures(run)
