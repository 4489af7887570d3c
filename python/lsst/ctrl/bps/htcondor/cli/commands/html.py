"""``bps-htcondor html``."""

from __future__ import annotations

from pathlib import Path

import click

from ...analysis.opening import open_runs
from ...errors import PluginError
from ...text import printable
from .. import campaign_page, page
from ..options import about_runs, exit_if_unreadable


@about_runs
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
def html(runs: tuple[str, ...], campaign: str | None, everywhere: bool, output: Path) -> None:
    """Write one self-contained page about a run, or about several.

    Example: bps-htcondor html 123.0 -o run.html
    """
    opened = open_runs(runs, campaign=campaign, is_global=everywhere)
    text = page.render(opened.runs[0]) if opened.is_single else campaign_page.render(opened)
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise PluginError(printable(f"Cannot write {output}: {error.strerror}.")) from None
    click.echo(printable(f"Wrote {output}"))
    exit_if_unreadable(opened)
