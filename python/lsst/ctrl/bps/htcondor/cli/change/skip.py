"""``bps-htcondor skip``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from ...analysis.jobs.selection import Selection
from ...control import skip as skipping
from ...control.job_choice import Effect, by_state
from ...control.transaction import Transaction
from ...manage.report.run_messages import restart_command
from ...rundir.run import Job
from ..selection_options import selecting
from . import change_sentences
from .change_sentences import which
from .runner import Request, changes_runs
from .summary import Outcome, Part, of_jobs

_NEEDS_RESTART = "The run has stopped, and goes on only after bps restart."


def _sentences(effect: Effect, run_dependants: bool, dry_run: bool) -> Iterator[str]:
    will = "would" if dry_run else "will"
    is_live = effect.is_live
    if effect.succeeded_first:
        yield f"{which(effect.succeeded_first)} succeeded before the skip took effect, and so will count."
    if not effect.jobs:
        return
    their, them = ("Its", "it") if len(effect.jobs) == 1 else ("Their", "them")
    yield f"{which(effect.jobs)} {will} stay FAILED, and no restart {will} run {them}."
    if removed := [job for job in effect.jobs if job.is_in_queue and is_live]:
        yield f"{'To be removed' if dry_run else 'Removed'} from the queue: {by_state(removed)}."
    if others := [job for job in effect.passed_over if not job.node.is_final]:
        yield f"Left alone: {by_state(others)}. To skip such jobs too, select them with --job or --state."

    if not run_dependants:
        yield f"{their} dependants {will} not run. To let them, add --run-dependants."
        return
    yield f"{their} dependants {will} not wait for {them}."
    yield from change_sentences.about_dependants(effect.dependants, will, "" if is_live else " at a restart")
    if is_live:
        yield from change_sentences.about_holds(effect.run)
    elif not dry_run:
        yield f"To go on, run: {restart_command(effect.run)}"


def _about_note(effect: Effect, note: str, will: str) -> Iterator[tuple[Sequence[Job], str]]:
    yield effect.only_noted, f"{will} stay skipped as before, with the note."
    earlier = effect.run.journal.skip_notes
    jobs = [job for job in (*effect.jobs, *effect.only_noted) if note and job.node.name in earlier]
    yield (
        [job for job in jobs if earlier[job.node.name].text not in ("", note)],
        f"{will} lose an earlier note.",
    )


def _parts(effect: Effect, run_dependants: bool, will: str) -> Iterator[Part]:
    yield of_jobs(effect.succeeded_first, f"succeeded before the skip took effect, and so {will} count.")
    if not effect.jobs:
        return
    dependants = "not wait for them." if run_dependants else "not run, unless you add --run-dependants."
    yield of_jobs(
        effect.jobs,
        f"{will} stay FAILED, and no restart {will} run them. Their dependants {will} {dependants}",
    )
    yield of_jobs(
        (job for job in effect.jobs if job.is_in_queue and effect.is_live), f"{will} leave the queue."
    )
    others = (job for job in effect.passed_over if not job.node.is_final)
    yield of_jobs(others, f"{will} be left alone. To skip such jobs too, select them with --job or --state.")
    if run_dependants:
        when = "" if effect.is_live else ", at a restart"
        yield from change_sentences.parts_about_dependants(effect.dependants, will, when)
        if effect.is_live:
            yield from change_sentences.parts_about_holds(effect.run)
        else:
            yield Part(_NEEDS_RESTART)


@changes_runs
@selecting
@click.option("--run-dependants", is_flag=True, help="Let the jobs that wait for them run all the same.")
@click.option("--note", metavar="TEXT", help="Why, such as a ticket. It is kept with your name and the time.")
def skip(request: Request, selection: Selection, run_dependants: bool, note: str | None) -> None:
    """Give up on jobs, so that no restart runs them.

    Example: bps-htcondor skip 123.0 --where "exposure=102" --run-dependants --note DM-1234
    """
    text = "" if note is None else skipping.checked_note(note)

    def change(transaction: Transaction) -> Outcome:
        effect = skipping.skip(transaction, selection, run_dependants, text)
        sentences = _sentences(effect, run_dependants, request.is_dry_run)
        noted = [each for each in _about_note(effect, text, request.will) if each[0]]
        return Outcome(
            [*sentences, *(f"{which(jobs)} {words}" for jobs, words in noted)],
            [*_parts(effect, run_dependants, request.will), *(of_jobs(*each) for each in noted)],
        )

    request.change_each(change, selection)
