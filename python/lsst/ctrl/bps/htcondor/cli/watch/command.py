"""``bps-htcondor watch``."""

from __future__ import annotations

import sys

import click
from rich.console import Console

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...lookup.run_search import find_runs
from ..options import about_runs
from . import many_runs
from . import one_run as watching


@about_runs
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 86400),
    default=5,
    show_default=True,
    help="Seconds between looks.",
)
@click.option(
    "--linger", type=click.FloatRange(0), default=0, help="Seconds to wait for a restart after a failure."
)
def watch(
    runs: tuple[str, ...], campaign: str | None, everywhere: bool, interval: float, linger: float
) -> None:
    """Follow runs until they end, and exit as 'bps status' would for the worst.

    Example: bps-htcondor watch 123.0 && echo succeeded
    """
    try:
        found = find_runs(runs, campaign, everywhere)
        if found.is_single:
            code = watching.watch(Console(), found.roots[0], interval, linger).value
        else:
            code = many_runs.watch(Console(), found, interval, linger)
    except PluginError as error:
        error.show()
        is_about_one_run = len(runs) == 1 and campaign is None
        code = WmsStates.UNKNOWN.value if is_about_one_run else many_runs.UNREADABLE_EXIT
    sys.exit(code)
