"""``bps-htcondor tune``."""

from __future__ import annotations

import shlex

import click

from ...control import tune as tuning
from ...text import printable
from ..options import about_a_run, dry_run_flag
from ..units import jobs


@about_a_run
@click.option("--label", required=True, help="The task or cluster.")
@click.option(
    "--memory", required=True, type=click.IntRange(1, 2**31 - 1), metavar="MIB", help="Its new request."
)
@dry_run_flag
def tune(run: str, everywhere: bool, label: str, memory: int, dry_run: bool) -> None:
    """Change the memory request of a label's unfinished jobs.

    Example: bps-htcondor tune 123.0 --label makeWarp --memory 16384
    """
    effect = tuning.tune(run, label, memory, dry_run, everywhere)
    will = "would" if dry_run else "will"
    click.echo(f"{jobs(effect.unfinished)} of {printable(label)} {will} start from {memory} MiB.")
    click.echo(
        f"Submit files: {effect.files}; queued jobs: {effect.queued}; memory holds to release: {effect.held}."
    )
    if effect.raised_limit:
        click.echo(
            f"The limit of their memory ladder {will} rise from {effect.raised_limit} to {memory} MiB."
        )
    if dry_run:
        return
    restart = f"bps restart --id {printable(shlex.quote(str(effect.root)))}"
    if effect.is_live:
        click.echo(f"Jobs that have already failed need a restart. When the run has ended, run: {restart}")
    else:
        click.echo(f"To go on, run: {restart}")
