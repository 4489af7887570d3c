"""Opening a run for a change, and saying what has become of one that was cut short."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import click

from ...control.job_choice import NothingToChange
from ...control.transaction import Transaction, changing
from ...text import printable


@contextlib.contextmanager
def run_to_change(run: str, everywhere: bool, dry_run: bool = False) -> Iterator[Transaction]:
    """Do as `changing` does. A command that only finishes an earlier one has not failed."""
    try:
        with changing(run, everywhere, dry_run) as transaction:
            if change := transaction.finished or transaction.taken_back:
                fate = "now finished" if transaction.finished else "taken back"
                click.echo(f"An earlier {type(change).__name__.lower()} was cut short. Its change is {fate}.")
            yield transaction
    except NothingToChange as error:
        was_left_held = transaction.has_released and not transaction.has_stopped
        if not (transaction.finished or was_left_held):
            raise
        if was_left_held:
            click.echo("An earlier command was cut short, and had left DAGMan held. It is released now.")
        click.echo(printable(f"This command found no more to do. {error.message}"))
        raise click.exceptions.Exit from None
