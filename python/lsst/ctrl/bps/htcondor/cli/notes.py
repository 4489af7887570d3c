"""Notes for the user, kept apart from output that may go into a file or another program."""

from __future__ import annotations

from collections.abc import Iterable

import click

from ..text import printable


def print_notes(notes: Iterable[str]) -> None:
    """Print each note as a line on standard error."""
    for note in notes:
        click.echo(f"! {printable(note)}", err=True)
