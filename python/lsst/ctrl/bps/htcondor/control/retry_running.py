"""Killing running jobs so that they start again. DAGMan and the run's files have no part in that.

A job is vacated, which the schedd counts as an eviction, and not as an exit or a hold. A plain
vacate sends SIGTERM first, which a hung job may ignore for minutes. So this is the fast one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from .. import expressions
from ..analysis.jobs.selection import Selection
from ..conventions import LOCAL_UNIVERSE, PAUSE_REASON
from ..errors import PluginError
from ..lookup import constraints, job_ads
from ..pool.schedd import Ad, job_id
from ..rundir.dagman.dagfile import NodeKey
from ..rundir.events.job_records import RUNNING, Outcome
from ..rundir.journal.stopped_tries import record_stopped_tries
from ..rundir.reader import RunReader
from ..rundir.run import Job, Run
from .job_choice import NothingToChange, by_state, matching_jobs, without
from .queue_edits import RETRIES, excuse_interruptions
from .run_queue import RunQueue
from .transaction import Transaction

_REASON = "Stopped by bps-htcondor retry --running"
_SECONDS_TO_STOP = 20.0
_SECONDS_TO_BECOME_IDLE = 5.0

# NumJobStarts reaches the queue minutes late. This count rises as soon as the schedd begins a try.
_TRY = "NumShadowStarts"


@dataclasses.dataclass(frozen=True, slots=True)
class Stopped:
    """What has become of the selected jobs, which are as they were before."""

    run: Run
    jobs: Sequence[Job]
    """Those that were killed, and start again. In a dry run, those that would be."""

    passed_over: Sequence[Job]
    """Those that were not running."""

    local: Sequence[Job]
    """Those that were left alone because they are in the local universe, where each start uses up a retry."""

    ended_first: Sequence[Job] = ()
    """Those whose try ended in another way before it could be killed."""

    unconfirmed: Sequence[Job] = ()
    """Those that the schedd was told to kill, and whose try has not been seen to end."""


def _running(queue: RunQueue | None) -> dict[str, Ad]:
    """Return, by id, the ads of a run's running jobs."""
    is_running = f"JobStatus == {job_ads.RUNNING}"
    attributes = ["ClusterId", "ProcId", "JobUniverse", _TRY, RETRIES]
    return {job_id(ad): ad for ad in queue.query(is_running, attributes)} if queue else {}


def _in_tries(tries: Mapping[int, int]) -> str:
    """Return the condition that some jobs have had no further try, given the count for each cluster."""
    by_count: dict[int, list[int]] = {}
    for cluster, count in sorted(tries.items()):
        by_count.setdefault(count, []).append(cluster)
    return expressions.any_of(
        *(f"{_TRY} =?= {count} && {constraints.among_clusters(each)}" for count, each in by_count.items())
    )


def _kill(queue: RunQueue, run: Run, tries: Mapping[int, int]) -> None:
    chosen = _in_tries(tries)
    is_running = f"JobStatus == {job_ads.RUNNING}"
    queue.act("VacateFast", expressions.all_of(chosen, is_running), _REASON)
    if run.status.is_paused:  # A paused run starts no jobs.
        may_start = f"{is_running} || JobStatus == {job_ads.IDLE}"
        queue.act("Hold", expressions.all_of(chosen, may_start), PAUSE_REASON)


def _await_ends(queue: RunQueue, result: Stopped) -> Stopped:
    """Wait a little until the log shows how each try has ended, and sort the jobs by that."""
    reader = RunReader(queue.root, with_tries=True)
    indices = {job.node.key: len(job.tries) - 1 for job in result.jobs}
    was_killed: dict[NodeKey, bool] = {}

    def have_ended() -> bool:
        for job in reader.read().jobs:
            index = indices.get(job.node.key, len(job.tries))
            if index < len(job.tries) and (ended := job.tries[index]).outcome is not Outcome.RUNNING:
                is_stopped_by_other = job.removal or (ended.hold and not ended.hold.is_pause)
                was_killed[job.node.key] = ended.outcome is Outcome.INTERRUPTED and not is_stopped_by_other
        return len(was_killed) == len(indices)

    with queue.session.off_the_clock():
        queue.wait_until(have_ended, _SECONDS_TO_STOP)
    killed = [job for job in result.jobs if was_killed.get(job.node.key)]
    unconfirmed = [job for job in result.jobs if job.node.key not in was_killed]
    ended_first = [*result.ended_first, *without(list(result.jobs), [*killed, *unconfirmed])]
    return dataclasses.replace(result, jobs=killed, ended_first=ended_first, unconfirmed=unconfirmed)


def _reschedule(transaction: Transaction, queue: RunQueue, tries: Mapping[int, int]) -> None:
    """Have killed jobs matched anew.

    A kill gives up the job's slot, and the schedd tells the negotiator of that idle job only at its next
    update, which by default is up to five minutes later. A job is idle a moment after its kill is logged.
    HTCondor 25.14 takes no notice of the request.
    """
    is_ending = expressions.all_of(_in_tries(tries), f"JobStatus == {job_ads.RUNNING}")
    try:
        queue.wait_until(lambda: not queue.has(is_ending), _SECONDS_TO_BECOME_IDLE)
        queue.reschedule()
    except PluginError as error:
        transaction.warn(f"The killed jobs may wait some minutes for a slot. {error.message}")


def retry_running(transaction: Transaction, selection: Selection) -> Stopped:
    """Kill the present tries of the selected running jobs, at no cost in retries."""
    queue, root = transaction.queue, transaction.layout.root
    # The queue is read before the logs. So a try that is still the newest at the kill is the one selected.
    running = _running(queue)
    transaction.forget_run()
    matched, run = matching_jobs(transaction, selection), transaction.run
    if queue is None:
        raise NothingToChange(
            f"Nothing was changed, because the run in {root} is not under way.", "The run is not under way."
        )

    jobs = [job for job in matched if job.state is RUNNING and job.is_in_queue and job.id in running]
    local = [job for job in jobs if running[job.id]["JobUniverse"] == LOCAL_UNIVERSE]
    result = Stopped(run, without(jobs, local), without(matched, jobs), local)
    if local and not result.jobs:
        raise NothingToChange(
            f"Nothing was changed, because the running jobs that match, such as {local[0].node.name}, are in"
            " the local universe, where each start uses up a retry. Remove them with condor_rm, and then"
            " retry them.",
            "The running jobs that match are in the local universe, where each start uses up a retry.",
        )
    if not result.jobs:
        doubt = " The schedd has those that show as running suspended, or has only just started them."
        raise NothingToChange(
            f"Nothing was changed, because none of the jobs that match is at work: {by_state(matched)}."
            + (doubt if any(job.state is RUNNING for job in matched) else ""),
            "None of the jobs that match is at work.",
        )
    if transaction.is_dry_run:
        return result

    # Selecting can take minutes, and the kill does not say which jobs it has hit.
    still = _running(queue)
    jobs = [
        job for job in result.jobs if job.id in still and still[job.id].get(_TRY) == running[job.id].get(_TRY)
    ]
    result = dataclasses.replace(result, jobs=jobs, ended_first=without(list(result.jobs), jobs))
    if not jobs:
        return result
    record_stopped_tries(root, jobs)
    if not run.top.file.is_ours:
        excuse_interruptions(queue, jobs, running, to_come=1)
    tries = {running[job.id]["ClusterId"]: running[job.id].get(_TRY, 0) for job in jobs}
    _kill(queue, run, tries)
    result = _await_ends(queue, result)
    if not run.status.is_paused:
        _reschedule(transaction, queue, tries)
    return result
