"""The ``bps-htcondor`` command line."""

from __future__ import annotations

import importlib
import logging
import pkgutil
from typing import Any

import click

from .._version import __version__
from ..standard_streams import checked_streams
from . import commands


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

    RUN is a run directory, a job id such as 123.0, or a global id.

    Example: bps-htcondor why submit/u/me/nightly/20260101T000000Z
    """
    logging.basicConfig(format="%(message)s")


def _add_commands() -> None:
    """Add each command that a module in ``commands/`` defines."""
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        for value in vars(module).values():
            if isinstance(value, click.Command):
                main.add_command(value)


_add_commands()
