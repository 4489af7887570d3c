"""``bps-htcondor skip``."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ...analysis.jobs.selection import Selection
from ...control import skip as skipping
from ...control.job_choice import Effect
from ...control.transaction import Transaction
from ...manage.report.run_messages import restart_command
from ..selection_options import selecting
from .change_sentences import about_dependants, about_holds, of_jobs, of_states
from .runner import ChangeRequest, changes_runs
from .summary import Part, RunFate, RunOutcome


def _about_jobs(effect: Effect, is_dry_run: bool) -> Iterator[Part]:
    yield of_jobs(effect.succeeded_first, "{jobs} succeeded before the skip took effect, and so will count.")
    yield of_jobs(effect.jobs, "{jobs} {will} stay FAILED, and no restart {will} run {them}.")
    removed = [job for job in effect.jobs if job.is_in_queue and effect.is_live]
    yield of_states(removed, ("To be removed" if is_dry_run else "Removed") + " from the queue: {jobs}.")
    earlier = [job for job in effect.passed_over if job.node.is_skipped]
    yield of_jobs(
        earlier, "{jobs} {will} stay skipped as before. To change that, name such a job with --job."
    )
    others = [job for job in effect.passed_over if not (job.node.is_final or job.node.is_skipped)]
    yield of_states(others, "Left alone: {jobs}. To skip such jobs too, select them with --job or --state.")


def _about_what_follows(effect: Effect, run_dependants: bool, is_dry_run: bool) -> Iterator[Part]:
    if not run_dependants:
        yield of_jobs(effect.jobs, "{Their} dependants {will} not run. To let them, add --run-dependants.")
        bypassed = [job for job in effect.jobs if effect.run.journal.skips.get(job.node.name)]
        yield of_jobs(bypassed, "That {will} take back the earlier --run-dependants of {jobs}.")
    elif effect.jobs:
        yield of_jobs(effect.jobs, "{Their} dependants {will} not wait for {them}.")
        yield from about_dependants(effect.dependants, "" if effect.is_live else " at a restart")
        if effect.is_live:
            yield from about_holds(effect.run)
        elif effect.dependants.to_run:
            next_step = "" if is_dry_run else f"To go on, run: {restart_command(effect.run)}"
            yield Part("The run has stopped, and this does not restart it.", detail=next_step)


def _about_note(effect: Effect, note: str) -> Iterator[Part]:
    yield of_jobs(effect.only_noted, "{jobs} {will} stay skipped as before, with the note.")
    others = {name for name, each in effect.run.journal.skip_notes.items() if each.text not in ("", note)}
    replaced = [job for job in (*effect.jobs, *effect.only_noted) if note and job.node.name in others]
    yield of_jobs(replaced, "{jobs} {will} lose an earlier note.")


@changes_runs
@selecting
@click.option("--run-dependants", is_flag=True, help="Let the jobs that wait for them run all the same.")
@click.option("--note", metavar="TEXT", help="Why, such as a ticket. It is kept with your name and the time.")
def skip(request: ChangeRequest, selection: Selection, run_dependants: bool, note: str | None) -> None:
    """Give up on jobs, so that no restart runs them.

    Example: bps-htcondor skip 123.0 --where "exposure=102" --run-dependants --note DM-1234
    """
    text = "" if note is None else skipping.checked_note(note)

    def change(transaction: Transaction) -> RunOutcome:
        effect = skipping.skip(transaction, selection, run_dependants, text)
        what_follows = _about_what_follows(effect, run_dependants, request.is_dry_run)
        parts = [*_about_jobs(effect, request.is_dry_run), *what_follows, *_about_note(effect, text)]
        if effect.jobs or effect.only_noted or effect.succeeded_first:
            return RunOutcome(parts)
        return RunOutcome(parts, RunFate.NOTHING_TO_DO, "The jobs that match are skipped already.")

    request.change_each(change, selection)
