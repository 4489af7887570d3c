"""Pausing a run by holding its DAGMans and its idle jobs.

DAGMan's own halt file will not do: a halted DAGMan ends the run, final job and
all, as soon as its queued jobs are done, and those still start.
"""

from __future__ import annotations

import time

from .. import expressions
from ..conventions import PAUSE_REASON, PAUSED, SERVICE_NODES
from ..edits.run_files import dags_unfit_for_recovery
from ..errors import BadInputError, DeniedError
from ..lookup import constraints, job_ads
from ..memory.recovery_expressions import RECOVERS
from ..pool.schedd import Schedd
from ..shell_words import shell_word
from . import queue_edits
from .dagman_reload import act_as_owner, keep_their_places, restart_dagmans, wait_until_stopped
from .transaction import Transaction

_IS_PAUSED = constraints.is_held_by_command(PAUSE_REASON)
# An idle job may start, and a running DAGMan may submit more.
_MUST_BE_HELD = f"JobStatus == {job_ads.IDLE} || (JobStatus == {job_ads.RUNNING} && {constraints.IS_DAGMAN})"

_IS_RUNNING_PAYLOAD = expressions.all_of(
    f"JobStatus == {job_ads.RUNNING}", *(f'DAGNodeName =!= "{node}"' for node in SERVICE_NODES)
)

_MOST_ROUNDS_OF_HOLDING = 10


def _live_run(transaction: Transaction) -> tuple[Schedd, str]:
    """Return a run's schedd and the condition for its jobs, or raise if it is not under way."""
    schedd, root = transaction.schedd, transaction.layout.root
    ours = constraints.in_directory(root)
    if not (
        schedd and schedd.query(expressions.all_of(ours, constraints.IS_RUN, constraints.IS_ALIVE), ["Iwd"])
    ):
        raise BadInputError(
            f"The run in {root} is not under way. To run it again: bps restart --id {shell_word(root)}"
        )
    # The hold of a command that was cut short must not outlast a resume, or pass for a pause.
    transaction.release()
    return schedd, ours


def pause(transaction: Transaction) -> int:
    """Let a run start no new jobs. Return how many are still running, which are left to finish."""
    schedd, ours = _live_run(transaction)
    must_be_held = expressions.all_of(ours, _MUST_BE_HELD)
    # A DAGMan finishes the batch that it is submitting before it stops, so more jobs may appear.
    for _ in range(_MOST_ROUNDS_OF_HOLDING):
        act_as_owner(schedd, "Hold", must_be_held, PAUSE_REASON)
        # These jobs are held between their tries, and one hold cannot be put on top of another.
        schedd.edit(expressions.all_of(ours, RECOVERS, f"{PAUSED} =!= true"), PAUSED, "true")
        time.sleep(1)
        if not schedd.query(must_be_held, ["ClusterId"], limit=1):
            return len(schedd.query(expressions.all_of(ours, _IS_RUNNING_PAYLOAD), ["ClusterId"]))
    raise DeniedError(f"Some jobs of the run cannot be held on {schedd}. Is the run yours?")


def resume(transaction: Transaction) -> bool:
    """Release what `pause` held, and what a command that was cut short left held. Say if there was any."""
    schedd, ours = _live_run(transaction)
    paused = expressions.all_of(ours, _IS_PAUSED)
    waiting = schedd.edit(expressions.all_of(ours, f"{PAUSED} =?= true"), PAUSED, "false")
    if not schedd.query(paused, ["ClusterId"], limit=1):
        return transaction.has_released or waiting > 0
    dagmans = expressions.all_of(paused, constraints.IS_DAGMAN)
    wait_until_stopped(transaction.session, schedd, dagmans)
    keep_their_places(schedd, transaction.layout, dagmans)
    if dags := dags_unfit_for_recovery(transaction.run):
        transaction.write_dags(dags, are_stopped=False)
    queue_edits.release_tuned_jobs(schedd, ours)
    restart_dagmans(transaction.session, schedd, transaction.layout, paused, PAUSE_REASON)
    if schedd.query(paused, ["ClusterId"], limit=1):
        raise DeniedError(f"Some jobs of the run cannot be released on {schedd}. Is the run yours?")
    return True
