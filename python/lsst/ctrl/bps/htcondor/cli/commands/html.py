"""``bps-htcondor html``."""

from __future__ import annotations

from pathlib import Path

import click

from ... import analysis
from ...errors import PluginError
from .. import page
from ..options import about_a_run


@about_a_run
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
def html(run: str, everywhere: bool, output: Path) -> None:
    """Write one self-contained page about a run.

    Example: bps-htcondor html 123.0 -o run.html
    """
    text = page.render(analysis.open_run(run, is_global=everywhere))
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise PluginError(f"Cannot write {output}: {error.strerror}.") from None
    click.echo(f"Wrote {output}")
