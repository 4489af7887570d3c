"""Pausing a run by holding its DAGMans and its idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.
"""

from __future__ import annotations

import dataclasses
import threading
from collections import Counter

from .. import expressions
from ..conventions import PAUSE_REASON, PAUSED, SERVICE_NODES
from ..edits.run_files import dags_unfit_for_recovery
from ..errors import DeniedError
from ..lookup import constraints, job_ads
from ..memory.recovery_expressions import IS_MARKED_AS_PAUSED, RECOVERS
from ..pool.schedd import job_id
from ..rundir.journal.journal_file import EntryKind, append_entry
from ..rundir.layout import format_version
from ..rundir.reader import RunReader
from ..shell_words import shell_word
from . import dagman_reload, queue_edits
from .job_choice import NothingToChange
from .run_queue import RunQueue
from .transaction import Transaction

_IS_PAUSED = constraints.is_held_by_command(PAUSE_REASON)
_IS_PAUSED_DAGMAN = expressions.all_of(constraints.IS_DAGMAN, _IS_PAUSED)
# An idle job may start, and a running DAGMan may submit more.
_MUST_BE_HELD = f"JobStatus == {job_ads.IDLE} || (JobStatus == {job_ads.RUNNING} && {constraints.IS_DAGMAN})"

_IS_RUNNING_PAYLOAD = expressions.all_of(
    f"JobStatus == {job_ads.RUNNING}",
    f"!({constraints.IS_DAGMAN})",
    *(f'DAGNodeName =!= "{node}"' for node in SERVICE_NODES),
)

_MOST_ROUNDS_OF_HOLDING = 10

_READING = threading.Lock()
"""Keeps all but one of the runs that are being changed out of memory."""


@dataclasses.dataclass(frozen=True, slots=True)
class PauseEffect:
    """What a pause has found."""

    was_paused: bool
    running: Counter[str]
    """By label, the jobs that it leaves to finish."""


def _live_queue(transaction: Transaction) -> RunQueue:
    """Return the queue of a run, or raise if that has ended, is being cancelled, or was never submitted."""
    if transaction.queue is None or transaction.dagman_statuses <= {job_ads.REMOVED}:
        root = transaction.layout.root
        raise NothingToChange(
            f"The run in {root} is not under way. To run it again: bps restart --id {shell_word(root)}",
            "The run is not under way.",
        )
    # The hold of a command that was cut short must not outlast a resume, or pass for a pause.
    transaction.release()
    return transaction.queue


def _denied(queue: RunQueue, verb: str) -> DeniedError:
    return DeniedError(f"Some jobs of the run cannot be {verb} on {queue.schedd}. Is the run yours?")


def _record(transaction: Transaction, kind: EntryKind) -> None:
    """Put a pause or a resume into the journal. No other change depends on that line."""
    try:
        append_entry(transaction.layout.root, kind, {})
    except OSError as error:
        transaction.warn(f"The {kind} is not recorded, because the journal cannot be written: {error}")


def _spare_evicted_jobs(transaction: Transaction, queue: RunQueue) -> str:
    """Keep a hold from removing the jobs of the published plugin that have been evicted too often.

    Return the condition for the jobs that can now be held. One that is evicted meanwhile does not meet it.
    """
    is_beyond = f"JobStatus == {job_ads.IDLE} && NumJobStarts > {queue_edits.RETRIES}"
    is_safe = f"({is_beyond}) =!= true"
    ads = {job_id(ad): ad for ad in queue.query(is_beyond, ["ClusterId", "ProcId", queue_edits.RETRIES])}
    if not ads:
        return is_safe
    with transaction.session.off_the_clock(), _READING:
        run = RunReader(queue.root, with_tries=True).read()
    queue_edits.excuse_interruptions(queue, [job for job in run.jobs if job.id in ads], ads, to_come=0)
    is_excused = constraints.among_clusters(sorted(ad["ClusterId"] for ad in ads.values()))
    return expressions.any_of(is_safe, is_excused)


def _hold(transaction: Transaction, queue: RunQueue) -> None:
    is_ours = format_version(transaction.layout.dag) > 0
    # A DAGMan finishes the batch that it is submitting before it stops, so more jobs may appear.
    for _ in range(_MOST_ROUNDS_OF_HOLDING):
        can_be_held = None if is_ours else _spare_evicted_jobs(transaction, queue)
        queue.act("Hold", expressions.all_of(_MUST_BE_HELD, can_be_held), PAUSE_REASON)
        # These jobs are held between their tries, and one hold cannot be put on top of another.
        queue.edit(expressions.all_of(RECOVERS, f"{PAUSED} =!= true"), PAUSED, "true")
        queue.sleep(1)
        if not queue.has(_MUST_BE_HELD):
            return
    raise _denied(queue, "held")


def pause(transaction: Transaction) -> PauseEffect:
    """Let a run start no new jobs. Those that are running are left to finish."""
    queue = _live_queue(transaction)
    was_paused = queue.has(queue_edits.IS_PAUSED_RUN)
    if not transaction.is_dry_run:
        _hold(transaction, queue)
        if not was_paused:
            _record(transaction, EntryKind.PAUSE)
    running = queue.query(_IS_RUNNING_PAYLOAD, ["bps_job_label"])
    return PauseEffect(was_paused, Counter(str(ad.get("bps_job_label", "")) for ad in running))


def _write_dags_for_next_start(transaction: Transaction) -> None:
    with transaction.session.off_the_clock(), _READING:
        # Few runs need a change. The files tell which, and `Transaction.run` would also ask the schedd.
        if dags_unfit_for_recovery(RunReader(transaction.layout.root).read()):
            transaction.write_dags(dags_unfit_for_recovery(transaction.run), are_stopped=False)
        transaction.forget_run()


def resume(transaction: Transaction) -> bool:
    """Release what `pause` held, and what a command that was cut short left held. Say if there was any."""
    queue = _live_queue(transaction)
    # A shared query fetches all jobs that match, so first ask for the few DAGMans.
    is_paused = queue.has(_IS_PAUSED_DAGMAN) or queue.has(_IS_PAUSED)
    has_work = is_paused or transaction.has_released or queue.has(IS_MARKED_AS_PAUSED)
    if transaction.is_dry_run or not has_work:
        return has_work

    queue.edit(IS_MARKED_AS_PAUSED, PAUSED, "false")
    if is_paused:
        dagman_reload.prepare_release(queue, transaction.layout, _IS_PAUSED_DAGMAN)
        _write_dags_for_next_start(transaction)
        queue_edits.release_tuned_jobs(queue)
        queue.act("Release", _IS_PAUSED, PAUSE_REASON)
        if queue.has(_IS_PAUSED):
            raise _denied(queue, "released")
    _record(transaction, EntryKind.RESUME)
    return True
