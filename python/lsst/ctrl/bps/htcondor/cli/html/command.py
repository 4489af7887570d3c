"""``bps-htcondor html``."""

from __future__ import annotations

import os
from pathlib import Path

import click

from ...analysis.opening import OpenedRuns
from ...errors import PluginError
from ...files import write_text
from ...standard_streams import print_data
from ...text import printable
from ..many_runs import about_runs, opening, words_for_runs
from .since_option import since_option


def _is_standard_output(path: Path) -> bool:
    return os.path.abspath(path) in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def _write(path: Path, text: str) -> None:
    """Replace a file in one step, so that a failure leaves the old page. Write into a device or a pipe."""
    is_open_file = os.path.realpath(path.parent).startswith(("/dev/fd", "/proc/"))
    if is_open_file or path == Path("/dev/stderr") or (path.exists() and not path.is_file()):
        path.write_text(text, encoding="utf-8")
    else:
        write_text(Path(os.path.realpath(path)), text)


@about_runs
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, readable=False, writable=True, path_type=Path),
    help="The file to write.",
)
@since_option
@opening
def html(opened: OpenedRuns, output: Path, since: float | None) -> None:
    """Write one self-contained page about a run, or about several.

    Example: bps-htcondor html 123.0 -o run.html
    """
    from .page import render  # No other command needs Jinja2, so none waits for its import.

    text = render(opened, since, words_for_runs())
    if _is_standard_output(output):
        print_data(text)
    else:
        try:
            _write(output, text)
        except OSError as error:
            raise PluginError(printable(f"Cannot write {output}: {error.strerror}.")) from None
        click.echo(printable(f"Wrote {output}"))
