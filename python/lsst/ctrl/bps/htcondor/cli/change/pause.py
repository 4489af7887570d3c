"""``bps-htcondor pause`` and ``bps-htcondor resume``."""

from __future__ import annotations

import click

from ...control import pause as pausing
from ...shell_words import shell_word
from ..options import about_a_run
from ..units import jobs
from .earlier_changes import run_to_change


@about_a_run
def pause(run: str, everywhere: bool) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """
    with run_to_change(run, everywhere) as transaction:
        running = pausing.pause(transaction)
    click.echo(
        f"Paused, with {jobs(running)} still running. Those will finish, with any retries that they need."
    )
    click.echo(f"To go on, run: bps-htcondor resume {shell_word(run)}")


@about_a_run
def resume(run: str, everywhere: bool) -> None:
    """Go on with a paused run.

    Example: bps-htcondor resume 123.0
    """
    with run_to_change(run, everywhere) as transaction:
        was_held = pausing.resume(transaction)
    click.echo("Resumed." if was_held else "The run was not paused.")
