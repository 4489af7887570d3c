"""Changing or removing queued jobs, in a number of calls that does not grow with theirs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .. import expressions
from ..conventions import (
    MEMORY_AT_START,
    MEMORY_MULTIPLIER,
    MEMORY_REACHED,
    MEMORY_SLOT_AT_START,
    MEMORY_TUNED,
    PAUSE_REASON,
)
from ..edits.tuned_settings import cured_holds, job_attributes
from ..lookup import constraints, job_ads
from ..memory.ladder import Ladder
from ..pool.schedd import Ad
from ..rundir.dagman.dagfile import submit_paths
from ..rundir.events.job_records import Outcome
from ..rundir.journal.changes import Tune
from ..rundir.run import Job
from ..rundir.submitfile import read_commands
from .queue_throttle import can_throttle, throttle_queued_jobs
from .run_queue import RunQueue

IS_PAUSED_RUN = expressions.all_of(constraints.IS_RUN, constraints.is_held_by_command(PAUSE_REASON))
RETRIES = "JobMaxRetries"

_RELEASE_AT_RESUME = "bps_release_at_resume"
_RELEASE_REASON = "Tuned by bps-htcondor"

_SECONDS_TO_LEAVE = 10.0


def excuse_interruptions(queue: RunQueue, jobs: Sequence[Job], ads: Mapping[str, Ad], to_come: int) -> None:
    """Keep the rules of the published plugin from counting the evictions of some jobs as retries.

    The ad of such a job shows that it is removed from any hold, even that of a pause, once its starts
    exceed ``JobMaxRetries``. An exit is judged by the number of exits, which an eviction leaves alone. So the
    limit is raised only while the job is held: 5 becomes ``5 + (JobStatus =?= 5 ? 1 : 0)``.

    ``ads`` has each job's `RETRIES` by its id, and ``to_come`` counts the evictions that are not yet logged.
    """
    by_limit: dict[str, list[int]] = {}
    for job in jobs:
        if job.record and isinstance(retries := ads[job.id].get(RETRIES), int):
            excused = to_come + sum(each.outcome is Outcome.INTERRUPTED for each in job.record.tries)
            limit = f"{retries} + (JobStatus =?= {job_ads.HELD} ? {excused} : 0)"
            by_limit.setdefault(limit, []).append(job.record.cluster)
    for limit, clusters in by_limit.items():
        queue.edit(constraints.among_clusters(sorted(clusters)), RETRIES, limit)


def remove_jobs(queue: RunQueue, jobs: Sequence[Job]) -> None:
    """Remove those of some jobs that are queued, and wait a little until the log shows how each has ended."""
    chosen = constraints.among_clusters(
        sorted(job.record.cluster for job in jobs if job.record and job.is_in_queue)
    )
    queue.act("Remove", expressions.all_of(chosen, constraints.IS_ALIVE), "Skipped with bps-htcondor")
    queue.wait_until(lambda: not queue.has(chosen), min(_SECONDS_TO_LEAVE, queue.session.remaining() / 3))


def of_label(label: str) -> str:
    """Return the condition for a label's jobs in the queue."""
    return expressions.all_of(constraints.has_label(label), constraints.IS_ALIVE)


def held_for_lack(tune: Tune) -> str:
    """Return the condition for the jobs whose hold a tune may cure."""
    return expressions.all_of(of_label(tune.label), f"JobStatus == {job_ads.HELD}", cured_holds(tune))


def _set_attributes(queue: RunQueue, condition: str, attributes: Mapping[str, str]) -> list[str]:
    """Set attributes of some jobs. Return the names of those that the schedd does not let us set."""
    is_stale = {name: f"{name} =!= {value}" for name, value in attributes.items()}

    def has_any(stale: str) -> bool:
        return queue.has(expressions.all_of(condition, stale))

    for _ in range(2):  # DAGMan may just have submitted a job from the file as it was.
        for name, value in attributes.items():
            queue.edit(condition, name, value)
        if not has_any(expressions.any_of(*is_stale.values())):
            return []
    return [name for name, stale in is_stale.items() if has_any(stale)]


def _start_ladders_anew(queue: RunQueue, condition: str, memory: int, files: list[dict[str, str]]) -> None:
    """Bring the jobs that ask for more than a new base down to it. ``files`` are their submit files."""
    # Give RequestMemory its expression back where condor_qedit has put a number there.
    is_replaced = expressions.all_of(condition, f'!regexp("{MEMORY_TUNED}", unparse(RequestMemory))')
    if queue.has(is_replaced):
        # There are two such expressions at most: one for jobs with a ladder, and one for those without.
        by_ladder = {Ladder.from_commands(each) is not None: each["request_memory"] for each in files}
        for has_ladder, expression in by_ladder.items():
            alike = f"{MEMORY_MULTIPLIER} {'isnt' if has_ladder else 'is'} undefined"
            queue.edit(expressions.all_of(is_replaced, alike), "RequestMemory", expression)

    is_above = expressions.all_of(condition, f"JobStatus != {job_ads.RUNNING}", f"RequestMemory > {memory}")
    for name in (MEMORY_REACHED, f"MATCH_EXP_{MEMORY_AT_START}", f"MATCH_EXP_{MEMORY_SLOT_AT_START}"):
        queue.edit(is_above, name, "0")


def tune_queued_jobs(queue: RunQueue, tune: Tune, jobs: Sequence[Job]) -> tuple[bool, list[str]]:
    """Change a label's queued jobs.

    Returns whether they are held back as far as ``max_running`` asks, and the attributes that the schedd
    does not let us set. If there are any, no job is released.
    """
    queued = of_label(tune.label)
    files = [each for each in map(read_commands, submit_paths(job.node for job in jobs)) if each]
    is_throttled = True
    if most := tune.settings.get("max_running"):
        is_throttled = all(map(can_throttle, files)) and throttle_queued_jobs(queue, queued, tune.label, most)
    # The requests come after the limit, because a smaller one may let all of the jobs start at once.
    refused = _set_attributes(queue, queued, job_attributes(tune))
    if memory := tune.settings.get("memory"):
        _start_ladders_anew(queue, queued, memory, files)
    if refused:
        return is_throttled, refused

    if queue.has(IS_PAUSED_RUN):
        queue.edit(held_for_lack(tune), _RELEASE_AT_RESUME, "true")
    else:
        queue.act("Release", held_for_lack(tune), _RELEASE_REASON)
    return is_throttled, []


def release_tuned_jobs(queue: RunQueue) -> None:
    """Release the jobs that a tune would have released, had their run not been paused."""
    is_marked = f"{_RELEASE_AT_RESUME} =?= true"
    is_held = f"JobStatus == {job_ads.HELD} && HoldReasonCode =!= 1"  # A person may have held it since.
    queue.act("Release", expressions.all_of(is_marked, is_held), _RELEASE_REASON)
    queue.edit(is_marked, _RELEASE_AT_RESUME, "false")
