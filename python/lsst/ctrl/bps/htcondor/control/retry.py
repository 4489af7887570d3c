"""Running failed jobs again, with what they pruned, in a live or a stopped run."""

from __future__ import annotations

import dataclasses

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.partial_results import made_without
from ..analysis.jobs.selection import Selection
from ..edits.dependants import all_behind, dependants_of_change
from ..errors import BadInputError
from ..manage import restart
from ..rundir.events.job_records import ENDED, IN_QUEUE
from ..rundir.journal.changes import Retry
from ..rundir.run import Job, Run
from ..shell_words import shell_word
from .dagman_reload import WAIT, dags_around
from .job_choice import Effect, NothingToChange, by_state, job_names, matching_jobs, without
from .transaction import Transaction


class WouldLeavePartialResults(Exception):
    """The retry was refused, because some results were made without the outputs of the ``skipped`` jobs."""

    def __init__(self, run: Run, skipped: list[Job], dependants: list[Job]) -> None:
        self.run, self.skipped, self.dependants = run, skipped, dependants


def _failed_among(run: Run, selection: Selection, matched: list[Job]) -> list[Job]:
    """Return those of some jobs that can be run again, or raise if there are none."""
    states = [WmsStates.FAILED, WmsStates.DELETED, *([WmsStates.UNKNOWN] if run.status.is_over else [])]
    failed = [job for job in matched if job.state in states]
    if jobs := [job for job in failed if selection.jobs or not job.node.is_skipped]:
        # pipetask passes over a quantum whose outputs exist, so only deleting those would have it run again.
        skipped, dependants = made_without(run, jobs)
        if dependants:
            raise WouldLeavePartialResults(run, skipped, dependants)
        return jobs
    if failed:
        raise NothingToChange(
            "Nothing was changed, because the failed jobs that match were skipped. To run one again, name it,"
            f" as in: --job {shell_word(failed[0].node.name)}",
            "The failed jobs that match were skipped. To run one again, name it with --job.",
        )
    is_running = any(job.state is WmsStates.RUNNING for job in matched)
    hint = " To kill running jobs and start them again, add --running." if is_running else ""
    raise NothingToChange(
        f"Nothing was changed, because none of the jobs that match has failed: {by_state(matched)}.{hint}",
        f"None of the jobs that match has failed.{hint}",
    )


def _refuse_what_dagman_cannot_do(run: Run, change: Retry, jobs: list[Job]) -> None:
    """Raise if a live DAGMan would not run one of some jobs again, or would start it too soon."""
    logs = {str(dag.file.path): dag.logged for dag in run.top.walk()}
    begun = [job for job in jobs if job.node.node in logs[job.node.dag]]
    for job in begun:
        if logs[job.node.dag][job.node.node].state in IN_QUEUE:
            raise BadInputError(f"{job.node.name} is still being removed. Repeat this command later.")

    # A job that was bypassed is waited for again. But DAGMan cannot make a node wait that has begun.
    skips = run.journal.with_change(change).skips
    awaited = [job for job in run.jobs_named(run.journal.ever_bypassed) if not skips.get(job.node.name)]
    awaited = [job for job in awaited if job.state is not WmsStates.SUCCEEDED]
    groups = [job for dag in run.top.walk() for job in dag.jobs if job.node.node in dag.inner]
    under_way = {str(group.node.path) for group in groups if group.is_in_queue}
    under_way -= {str(dag.file.path) for dag in dags_around(run, awaited)}
    keys = {job.node.key for job in begun}
    for job in all_behind(run, awaited) if awaited else ():
        if job.node.key in keys or (job.node.dag in under_way and job.state not in ENDED):
            raise BadInputError(
                f"Nothing was changed, because {job.node.name} or its group has begun without a job that was"
                f" skipped, such as {awaited[0].node.name}, and a live DAGMan cannot make it wait. {WAIT}"
            )


def retry(transaction: Transaction, selection: Selection) -> Effect:
    """Run the selected failed jobs of a run again, and the jobs that they pruned."""
    session = transaction.session
    if transaction.is_one_of_many and transaction.run.rescues.rescue:
        raise NothingToChange("The run was rescued, so its failures are dealt with.")
    restart.refuse_if_rescued(transaction.layout.root)
    matched = matching_jobs(transaction, selection)
    with session.off_the_clock():
        jobs = _failed_among(transaction.run, selection, matched)  # A refusal needs no DAGMan to be stopped.
    transaction.stop_around(jobs)
    is_live, warnings = transaction.queue is not None, list[str]()
    if is_live or transaction.is_dry_run:
        run = transaction.run
    else:
        run, warnings = restart.stopped_run(session, transaction.layout.root)

    with session.off_the_clock():
        jobs = _failed_among(run, selection, run.jobs_named(job_names(jobs)))
        change = Retry(job_names(jobs), run.status.id)
        if is_live:
            _refuse_what_dagman_cannot_do(run, change, jobs)
        dependants = dependants_of_change(run, run.journal.with_change(change))
    effect = Effect(run, is_live, jobs, dependants, without(matched, [*jobs, *dependants.to_run]))
    if transaction.is_dry_run:
        return effect
    if is_live:
        transaction.make(change)
        return effect
    new_id, more_warnings = restart.start_again(session, run, change)
    return dataclasses.replace(effect, new_id=new_id, warnings=(*warnings, *more_warnings))
