"""A table of figures for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from .terminal import plain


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
