"""The ``bps-htcondor`` command line."""

from __future__ import annotations

import logging
from typing import Any

import click

from .._version import __version__
from ..standard_streams import checked_streams
from .change.pause import pause, resume
from .change.rescue import rescue
from .change.retry import retry
from .change.skip import skip
from .change.tune import tune
from .demo import demo
from .html.command import html
from .jobs.command import jobs
from .quanta.command import quanta
from .show.command import show
from .stats.command import stats
from .watch.command import watch
from .why.command import why


class _Program(click.Group):
    """All commands, with output that cannot end them in a traceback."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        """Run the command line."""
        with checked_streams():
            return super().main(*args, **kwargs)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Find out why a bps run is stuck and what it used, and change it.

    RUN is a run directory, a job id such as 123.0, a global id, a run name or an output collection.

    Example: bps-htcondor why submit/u/me/nightly/20260101T000000Z
    """
    logging.basicConfig(format="%(message)s")


for _command in (why, quanta, jobs, show, stats, watch, html, retry, rescue, skip, tune, pause, resume, demo):
    main.add_command(_command)
