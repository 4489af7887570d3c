"""Giving up on jobs, in a live or a stopped run."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

from lsst.ctrl.bps import WmsStates

from ..analysis.jobs.selection import Selection
from ..edits.dependants import dependants_of_change
from ..edits.final_script import add_transfer
from ..errors import BadInputError
from ..rundir.journal.changes import Skip, record_change, record_end
from ..rundir.run import Job, Run
from ..text import mask_passwords
from .job_choice import (
    Effect,
    NothingToChange,
    by_state,
    is_held_for_trouble,
    job_names,
    matches_of,
    without,
)
from .transaction import Transaction

_HAS_FAILED = (WmsStates.FAILED, WmsStates.DELETED)
_LONGEST_NOTE = 500


def checked_note(text: str) -> str:
    """Return a note as one line without passwords, or raise if it is empty or too long."""
    note = " ".join(text.split())
    if not note:
        raise BadInputError("The note is empty. Give the reason, such as a ticket, or leave out --note.")
    if len(note) > _LONGEST_NOTE:
        raise BadInputError(
            f"The note has {len(note):,} characters, and may have {_LONGEST_NOTE}. Put the details into a"
            " ticket, and name that."
        )
    return mask_passwords(note)


def _to_skip(selection: Selection, matched: list[Job], doing_badly: Set[str]) -> list[Job]:
    """Return the jobs to give up on. One that is doing well must have been asked for by name or by state."""
    unfinished = [job for job in matched if job.state is not WmsStates.SUCCEEDED]
    if unfinished and all(job.node.is_final for job in unfinished):
        raise BadInputError("The final job cannot be skipped: it brings the results to the Butler.")
    is_explicit = bool(selection.jobs or selection.states)
    in_trouble = [
        job
        for job in unfinished
        if is_explicit or job.state in _HAS_FAILED or is_held_for_trouble(job) or job.node.name in doing_badly
    ]
    if jobs := [job for job in in_trouble if not job.node.is_final]:
        return jobs
    hint = " To skip such jobs too, select them with --job or --state." if unfinished else ""
    raise NothingToChange(
        "Nothing was changed, because none of the jobs that match has failed or is held:"
        f" {by_state(matched)}.{hint}",
        f"None of the jobs that match has failed or is held.{hint}",
    )


def _needs_dagman(run: Run, jobs: list[Job], run_dependants: bool) -> bool:
    """Say whether a live DAGMan has to learn of a skip. It needs no telling that a job has failed or gone."""
    must_wait_again = any(run.journal.skips.get(job.node.name) for job in jobs)
    has_unsubmitted = not all(job.is_in_queue or job.state in _HAS_FAILED for job in jobs)
    return run_dependants or must_wait_again or has_unsubmitted


def _is_done_already(run: Run, job: Job, run_dependants: bool) -> bool:
    """Say whether an earlier skip has done to a job at least what this one asks for, a note aside."""
    if not job.node.is_skipped or job.is_in_queue:
        return False
    return run.journal.skips[job.node.name] or not run_dependants


def _record_note(run: Run, jobs: list[Job], note: str) -> None:
    """Give skipped jobs a note. Their dependants go on as they were, so DAGMan need not be told."""
    for run_dependants in (False, True):
        if alike := [job for job in jobs if run.journal.skips[job.node.name] is run_dependants]:
            record_change(run.path, Skip(job_names(alike), run_dependants, note))
            record_end(run.path)


def skip(transaction: Transaction, selection: Selection, run_dependants: bool, note: str = "") -> Effect:
    """Give up on the selected jobs of a run, so that no restart runs them. ``note`` is a `checked_note`."""
    matches = matches_of(transaction, selection)
    matched, doing_badly = matches.jobs, matches.in_live_trouble
    jobs = _to_skip(selection, matched, doing_badly)
    # A selection for today's failures also matches those skipped earlier. Only --job undoes what they have.
    run, are_named = transaction.run, bool(selection.jobs)
    earlier = [job for job in jobs if (note or not are_named) and _is_done_already(run, job, run_dependants)]
    notes = run.journal.skip_notes
    only_noted = [job for job in earlier if note and (are_named or not notes[job.node.name].text)]
    jobs = without(jobs, earlier)
    if transaction.queue is None or (jobs and _needs_dagman(transaction.run, jobs, run_dependants)):
        transaction.stop_around(jobs)
        again = transaction.run.jobs_named(job_names([*jobs, *earlier]))
        jobs = without(_to_skip(selection, again, doing_badly), earlier)

    run, change = transaction.run, Skip(job_names(jobs), run_dependants, note)
    with transaction.session.off_the_clock():
        dependants = dependants_of_change(run, run.journal.with_change(change))
    others = [job for job in without(matched, jobs + only_noted) if job.state is not WmsStates.SUCCEEDED]
    is_live = transaction.queue is not None
    effect = Effect(run, is_live, jobs, dependants, others, only_noted=tuple(only_noted))
    if transaction.is_dry_run:
        return effect
    if run_dependants:
        add_transfer(run.path)  # This does no harm if the rest fails.
    if jobs:
        transaction.make(change)
    _record_note(run, only_noted, note)

    removed = transaction.run.jobs_named(job_names([job for job in jobs if job.is_in_queue]))
    succeeded = [job for job in removed if job.record and job.record.state is WmsStates.SUCCEEDED]
    succeeded = [job for job in succeeded if job.state is WmsStates.SUCCEEDED or not transaction.has_stopped]
    return dataclasses.replace(effect, jobs=without(jobs, succeeded), succeeded_first=tuple(succeeded))
