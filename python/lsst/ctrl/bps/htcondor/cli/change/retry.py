"""``bps-htcondor retry``."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ...analysis.jobs.selection import Selection
from ...control import retry as retrying
from ...control.job_choice import Effect, is_held_for_trouble, without
from ...control.retry_running import retry_running
from ...control.transaction import Transaction
from ...errors import BadInputError
from ...rundir.run import Job
from ...text import printable
from ..selection_options import selecting
from . import change_sentences
from .change_sentences import which
from .retry_running import about_stopped, parts_about_stopped
from .runner import Request, changes_runs
from .summary import Outcome, Part, of_jobs

_WOULD_RESTART = "The run has stopped, and would be restarted."


def _about_jobs(effect: Effect, will: str) -> tuple[list[tuple[list[Job], str]], list[tuple[list[Job], str]]]:
    """Return what becomes of the jobs that are retried, and of those that are passed over."""
    held_up = effect.dependants.held_up
    skipped = [job for job in effect.passed_over if job.node.is_skipped]
    held = list(filter(is_held_for_trouble, effect.passed_over))
    retried = [
        (without(effect.jobs, list(held_up)), f"{will} run again."),
        (
            list(held_up),
            f"{will} be PRUNED, and not skipped, for want of failed jobs that were not selected.",
        ),
    ]
    return retried, [
        (skipped, f"{will} stay skipped. To run such a job again, name it with --job."),
        (held, f"{will} stay held. Release such jobs with condor_release, or skip them."),
    ]


def _sentences(effect: Effect, will: str) -> Iterator[str]:
    retried, passed_over = _about_jobs(effect, will)
    yield from (f"{which(jobs)} {words}" for jobs, words in retried if jobs)
    yield from change_sentences.about_dependants(effect.dependants, will)
    yield from (f"{which(jobs)} {words}" for jobs, words in passed_over if jobs)
    if effect.new_id:
        yield f"The run had stopped, and was restarted as {effect.new_id}."
    elif not effect.is_live:
        yield _WOULD_RESTART
    yield from change_sentences.about_holds(effect.run)


def _parts(effect: Effect, will: str) -> Iterator[Part]:
    retried, passed_over = _about_jobs(effect, will)
    yield from (of_jobs(*each) for each in retried)
    yield from change_sentences.parts_about_dependants(effect.dependants, will)
    yield from (of_jobs(*each) for each in passed_over)
    if not effect.is_live:
        yield Part("The run had stopped, and was restarted." if effect.new_id else _WOULD_RESTART)
    yield from change_sentences.parts_about_holds(effect.run)


@changes_runs
@selecting
@click.option("--running", is_flag=True, help="Kill the selected running jobs, so that they start again.")
def retry(request: Request, selection: Selection, running: bool) -> None:
    """Run failed jobs again, with what they pruned, even in a live run.

    Example: bps-htcondor retry 123.0 --label makeWarp
    """

    def change(transaction: Transaction) -> Outcome:
        if running:
            stopped = retry_running(transaction, selection)
            parts = parts_about_stopped(stopped, request.is_dry_run)
            return Outcome([*about_stopped(stopped, request.is_dry_run)], [*parts])
        try:
            effect = retrying.retry(transaction, selection)
        except retrying.WouldLeavePartialResults as refusal:
            results = change_sentences.about_partial_results(refusal.run, refusal.skipped, refusal.dependants)
            raise BadInputError(
                printable(
                    f"Nothing was changed, because a retry cannot replace outputs that exist. {results}"
                )
            ) from None
        will = request.will
        return Outcome([*_sentences(effect, will)], [*_parts(effect, will)], warnings=effect.warnings)

    request.change_each(change, selection)
