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
from ...text import printable
from ..selection_options import selecting
from .change_sentences import about_dependants, about_holds, about_partial_results, of_jobs
from .retry_running import about_stopped
from .runner import ChangeRequest, changes_runs
from .summary import Part, RunOutcome


def _about_retry(effect: Effect, is_one_of_many: bool) -> Iterator[Part]:
    held_up = effect.dependants.held_up
    yield of_jobs(without(effect.jobs, held_up), "{jobs} {will} run again.")
    yield of_jobs(
        held_up, "{jobs} {will} be PRUNED, and not skipped, for want of failed jobs that were not selected."
    )
    yield from about_dependants(effect.dependants)
    skipped = [job for job in effect.passed_over if job.node.is_skipped]
    yield of_jobs(skipped, "{jobs} {will} stay skipped. To run such a job again, name it with --job.")
    held = list(filter(is_held_for_trouble, effect.passed_over))
    yield of_jobs(held, "{jobs} {will} stay held. Release such jobs with condor_release, or skip them.")
    if effect.new_id:
        as_id = "" if is_one_of_many else f" as {effect.new_id}"
        yield Part(f"The run had stopped, and was restarted{as_id}.")
    elif not effect.is_live:
        yield Part("The run has stopped, and would be restarted.")
    yield from about_holds(effect.run)


@changes_runs
@selecting
@click.option("--running", is_flag=True, help="Kill the selected running jobs, so that they start again.")
def retry(request: ChangeRequest, selection: Selection, running: bool) -> None:
    """Run failed jobs again, with what they pruned, even in a live run.

    Example: bps-htcondor retry 123.0 --label makeWarp
    """

    def change(transaction: Transaction) -> RunOutcome:
        if running:
            return RunOutcome([*about_stopped(retry_running(transaction, selection))])
        try:
            effect = retrying.retry(transaction, selection)
        except retrying.WouldLeavePartialResults as refusal:
            results = about_partial_results(refusal.run, refusal.skipped, refusal.dependants)
            raise BadInputError(
                printable(
                    f"Nothing was changed, because a retry cannot replace outputs that exist. {results}"
                )
            ) from None
        return RunOutcome([*_about_retry(effect, transaction.is_one_of_many)], warnings=effect.warnings)

    request.change_each(change, selection)
