"""``bps-htcondor retry``."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ...analysis.jobs.selection import Selection
from ...control import retry as retrying
from ...control.job_choice import Effect, is_held_for_trouble
from ...control.retry_running import retry_running
from ...text import printable
from ..options import about_a_run, dry_run_flag
from ..selection_options import selecting
from . import change_sentences
from .change_sentences import which
from .earlier_changes import run_to_change
from .retry_running import about_stopped


def _sentences(effect: Effect, dry_run: bool) -> Iterator[str]:
    will = "would" if dry_run else "will"
    held_up = {job.node.key for job in effect.dependants.held_up}
    if to_run := [job for job in effect.jobs if job.node.key not in held_up]:
        yield f"{which(to_run)} {will} run again."
    if held_up:
        yield (
            f"{which(effect.dependants.held_up)} {will} be PRUNED, and not skipped, for want of failed jobs"
            " that were not selected."
        )
    yield from change_sentences.about_dependants(effect.dependants, will)
    if skipped := [job for job in effect.passed_over if job.node.is_skipped]:
        yield f"{which(skipped)} {will} stay skipped. To run such a job again, name it with --job."
    if held := list(filter(is_held_for_trouble, effect.passed_over)):
        yield f"{which(held)} {will} stay held. Release such jobs with condor_release, or skip them."

    if effect.new_id:
        yield f"The run had stopped, and was restarted as {effect.new_id}."
    elif not effect.is_live:
        yield "The run has stopped, and would be restarted."
    yield from change_sentences.about_holds(effect.run)


@about_a_run
@selecting
@click.option("--running", is_flag=True, help="Kill the selected running jobs, so that they start again.")
@dry_run_flag
def retry(run: str, everywhere: bool, selection: Selection, running: bool, dry_run: bool) -> None:
    """Run failed jobs again, with what they pruned, even in a live run.

    Example: bps-htcondor retry 123.0 --label makeWarp
    """
    if running:
        with run_to_change(run, everywhere, dry_run) as transaction:
            stopped = retry_running(transaction, selection)
        click.echo("\n".join(map(printable, about_stopped(stopped, dry_run))))
        return
    try:
        with run_to_change(run, everywhere, dry_run) as transaction:
            effect = retrying.retry(transaction, selection)
    except retrying.WouldLeavePartialResults as refusal:
        results = change_sentences.about_partial_results(refusal.run, refusal.skipped, refusal.dependants)
        raise click.ClickException(
            printable(f"Nothing was changed, because a retry cannot replace outputs that exist. {results}")
        ) from None
    for warning in effect.warnings:
        click.echo(printable(warning), err=True)
    for sentence in _sentences(effect, dry_run):
        click.echo(printable(sentence))
