"""The jobs that ran without the outputs of a skipped job."""

from __future__ import annotations

from collections.abc import Iterable

from lsst.ctrl.bps import WmsStates

from ...edits.dependants import all_behind
from ...rundir.dagman.dagfile import Kind
from ...rundir.events.job_records import Outcome
from ...rundir.run import Job, Run
from ...rundir.submitfile import count_quanta


def _of_one_quantum(jobs: list[Job]) -> set[str]:
    """Return the names of those of some jobs that have just one quantum."""
    counts = count_quanta(job.node for job in jobs)
    return {job.node.name for job in jobs if counts.get(job.node.key) == 1}


def _has_only_failed(job: Job) -> bool:
    """Say whether a job has ended without a success, even one that its POST command has not confirmed."""
    if job.is_in_queue or job.state in (WmsStates.SUCCEEDED, WmsStates.UNKNOWN):
        return False
    return all(each.outcome is not Outcome.SUCCEEDED for each in job.tries)


def made_without(run: Run, jobs: Iterable[Job]) -> tuple[list[Job], list[Job]]:
    """Return those of some jobs whose dependants were let run without them, and the dependants that did.

    A dependant counts from the moment that it is submitted. One that has failed
    counts only if it has several quanta, of which some may have succeeded.
    """
    names = run.journal.ever_bypassed
    skipped = [job for job in jobs if job.node.name in names and job.state is not WmsStates.SUCCEEDED]
    if not skipped:
        return [], []
    behind = [job for job in all_behind(run, skipped) if job.node.kind is Kind.PAYLOAD]
    begun = [job for job in behind if job.tries or job.is_in_queue or job.state is WmsStates.SUCCEEDED]
    without_results = _of_one_quantum(list(filter(_has_only_failed, begun)))
    return skipped, [job for job in begun if job.node.name not in without_results]
