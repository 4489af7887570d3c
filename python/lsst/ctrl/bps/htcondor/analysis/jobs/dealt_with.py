"""Which failures someone has dealt with. ``why``, ``watch`` and the page all ask here."""

from __future__ import annotations

from lsst.ctrl.bps import WmsStates

from ...rundir.run import Job, Run


def is_dealt_with(run: Run, job: Job) -> bool:
    """Say whether a job has not succeeded, and needs no more attention. A rescue takes all that is left."""
    return job.state is not WmsStates.SUCCEEDED and run.rescues.rescue is not None


def is_all_dealt_with(run: Run) -> bool:
    """Say whether a run has jobs that have not succeeded, and all of them are dealt with."""
    unfinished = [job for job in run.jobs if job.state is not WmsStates.SUCCEEDED]
    return bool(unfinished) and all(is_dealt_with(run, job) for job in unfinished)
