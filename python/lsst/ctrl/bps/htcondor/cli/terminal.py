"""Text for a terminal. Nothing from a run is read as markup or as a control code."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..text import printable


def plain(text: object, style: str = "") -> Text:
    """Return text that is shown as it is."""
    return Text(printable(str(text)), style)


def warning_lines(notes: Iterable[str]) -> list[Text]:
    """Return notes as lines that stand out."""
    return [plain(f"! {note}", "yellow") for note in notes]


def print_notes(notes: Iterable[str]) -> None:
    """Print each note as a line on standard error, apart from output that may go into a file or a program."""
    for note in notes:
        click.echo(f"! {printable(note)}", err=True)


def print_json(data: object) -> None:
    """Print a result as JSON."""
    click.echo(json.dumps(data, indent=2))


def print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose first column has names, and whose others have figures."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    table.add_column(headings[0])
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(plain, row))
    # A narrow terminal may fold a row, but no figure is cut.
    natural_width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.width = max(console.width, natural_width)
    console.print(table)
