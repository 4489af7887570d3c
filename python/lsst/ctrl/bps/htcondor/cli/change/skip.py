"""``bps-htcondor skip``."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ...analysis.jobs.selection import Selection
from ...control import skip as skipping
from ...control.job_choice import OnlyReleased, by_state
from ...manage.report.run_messages import restart_command
from ...text import printable
from ..options import about_a_run, dry_run_flag
from ..selection_options import selecting
from . import change_sentences
from .change_sentences import which


def _sentences(effect: skipping.Effect, run_dependants: bool, dry_run: bool) -> Iterator[str]:
    will = "would" if dry_run else "will"
    is_live = effect.run.status.is_live
    their, them = ("Its", "it") if len(effect.jobs) == 1 else ("Their", "them")
    yield f"{which(effect.jobs)} {will} stay FAILED, and no restart {will} run {them}."
    if effect.removed:
        yield f"{'To be removed' if dry_run else 'Removed'} from the queue: {by_state(effect.removed)}."
    if others := [job for job in effect.passed_over if not job.node.is_final]:
        yield f"Left alone: {by_state(others)}. To skip such jobs too, select them with --job or --state."

    if not run_dependants:
        yield f"{their} dependants {will} not run. To let them, add --run-dependants."
        return
    yield f"{their} dependants {will} not wait for {them}."
    yield from change_sentences.about_dependants(effect.outlook, will, "" if is_live else " at a restart")
    if is_live:
        yield from change_sentences.about_holds(effect.run)
    elif not dry_run:
        yield f"To go on, run: {restart_command(effect.run)}"


@about_a_run
@selecting
@click.option("--run-dependants", is_flag=True, help="Let the jobs that wait for them run all the same.")
@dry_run_flag
def skip(run: str, everywhere: bool, selection: Selection, run_dependants: bool, dry_run: bool) -> None:
    """Give up on jobs, so that no restart runs them.

    Example: bps-htcondor skip 123.0 --where "exposure=102" --run-dependants
    """
    try:
        effect = skipping.skip(run, selection, run_dependants, dry_run, everywhere)
    except OnlyReleased:
        click.echo(change_sentences.ONLY_RELEASED)
        return
    for sentence in _sentences(effect, run_dependants, dry_run):
        click.echo(printable(sentence))
