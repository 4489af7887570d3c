"""``bps-htcondor watch``."""

from __future__ import annotations

import sys

import click
from rich.console import Console

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ...manage import run_lookup
from ...pool.session import Session
from .. import watch as watching
from ..options import about_a_run


@about_a_run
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
def watch(run: str, everywhere: bool, interval: float, linger: float) -> None:
    """Follow a run until it ends, and exit as 'bps status' would.

    Example: bps-htcondor watch 123.0 && echo succeeded
    """
    try:
        with Session() as session:
            directory = run_lookup.to_directory(session, run, everywhere)
        state = watching.watch(Console(), directory, interval, linger)
    except PluginError as error:
        error.show()
        state = WmsStates.UNKNOWN
    sys.exit(state.value)
