"""The arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable

import click

from ..analysis.quanta.butler_contents import PATIENCE

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the keys that the manual lists."
)
global_flag = click.option(
    "--global", "is_global", is_flag=True, help="Look for an id or a name on all schedds."
)
allow_skipped_flag = click.option(
    "--allow-skipped", is_flag=True, help="Exit with 0 also if all that is lacking was skipped."
)
dry_run_flag = click.option("--dry-run", is_flag=True, help="Only say what would change.")
timeout_option = click.option(
    "--timeout",
    type=click.FloatRange(0.1, 86400),
    default=PATIENCE,
    show_default=True,
    help="Seconds to wait for each answer of the Butler.",
)


def about_a_run(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes the argument RUN and the option --global."""
    return click.command()(click.argument("run")(global_flag(function)))
