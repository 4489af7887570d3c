"""Stopping the DAGMans around some jobs of a live run, unless it is too late to change anything."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from lsst.ctrl.bps import WmsStates

from .. import expressions
from ..errors import BadInputError
from ..lookup import constraints, job_ads
from ..pool.schedd import Schedd
from ..pool.session import Session
from ..rundir.dagman import dagman_output
from ..rundir.reader import RunReader
from ..rundir.run import Dag, Job, Run
from .dagman_reload import dagmans_stopped, has_begun_final_job, refuse_if_unsafe, refuse_last_hold

_WAIT = "Wait for the run to end, and then repeat this command."


def dags_around(dag: Dag, jobs: Sequence[Job]) -> list[Dag]:
    """Return the DAGs that have any of some jobs, and those that they are in, the outer ones first."""
    keys = {job.node.key for job in jobs}

    def search(outer: Dag) -> list[Dag]:
        below = [each for inner in outer.inner.values() for each in search(inner)]
        return [outer, *below] if below or any(job.node.key in keys for job in outer.jobs) else []

    return search(dag)


def refuse_if_too_late(run: Run, jobs: Sequence[Job]) -> None:
    """Raise `BadInputError` unless the DAGMans of some jobs can be stopped, and will then go on."""
    if not run.top.file.is_ours:
        raise BadInputError(
            f"Another package wrote this run, so it cannot be changed while it is live. {_WAIT}"
        )
    dags = dags_around(run.top, jobs)
    refuse_if_unsafe(run, dags)
    if any(has_begun_final_job(run, dag) for dag in dags):
        raise BadInputError(f"The final job has begun, so no other job can start any more. {_WAIT}")
    if dagman_output.exit_status(run.layout.output(run.top.file.path)) in (0, 1, 2):
        raise BadInputError(f"The run is just ending. {_WAIT}")
    for dag in dags:
        for job in dag.jobs:
            # DAGMan would wait for ever for the end of such a job.
            is_end_unlogged = job.state is WmsStates.DELETED and job.record and not job.removal
            if is_end_unlogged and job.node.node not in dag.file.amendments.barred:
                raise BadInputError(f"{job.node.name} left the queue without an event in the log. {_WAIT}")


def refuse_without_stopping(schedd: Schedd, run: Run, jobs: Sequence[Job]) -> None:
    """Raise what `standing_still` would raise before it stops anything. This is for a dry run."""
    refuse_if_too_late(run, jobs)
    refuse_last_hold(run, schedd, dags_around(run.top, jobs))


@contextlib.contextmanager
def standing_still(
    session: Session, schedd: Schedd, run: Run, jobs: Sequence[Job]
) -> Iterator[tuple[Run, list[Job]]]:
    """Stop the DAGMans around some jobs for a ``with`` block, which gets the run and those jobs afresh.

    The run may have ended in the meantime. The block must look out for that.
    """
    refuse_if_too_late(run, jobs)
    names = {job.node.name for job in jobs}
    with dagmans_stopped(session, schedd, run, dags_around(run.top, jobs)):
        top = expressions.all_of(constraints.in_directory(run.path), constraints.IS_RUN)
        is_held = schedd.query(expressions.all_of(top, f"JobStatus == {job_ads.HELD}"), ["ClusterId"])
        with session.off_the_clock():
            run = RunReader(run.path, with_tries=True).read()
        jobs = [job for job in run.jobs if job.node.name in names]
        if run.status.is_live:
            if not is_held:
                raise BadInputError(f"The run is being cancelled, or is no longer in the queue. {_WAIT}")
            refuse_if_too_late(run, jobs)
        yield run, jobs
