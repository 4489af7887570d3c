"""Run a command against a fresh private pool: ``python -m lsst.ctrl.bps.htcondor.sandbox COMMAND...``."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from ..errors import PluginError
from .daemons import RELEASES, find_daemons
from .ordinary_user import become_ordinary_user
from .pool import PrivatePool


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--htcondor",
    "release",
    type=click.Choice(list(RELEASES)),
    help="Which of Debian's HTCondor releases to run. [default: this machine's own, or else stable]",
)
@click.argument("command", nargs=-1, required=True)
def main(release: str | None, command: tuple[str, ...]) -> None:
    """Start a private HTCondor pool, run COMMAND against it, and remove the pool."""
    become_ordinary_user()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    daemons = find_daemons(release)
    with (
        tempfile.TemporaryDirectory(prefix="bps-htcondor-") as name,
        PrivatePool(Path(name), daemons=daemons) as pool,
    ):
        try:
            code = subprocess.call(command, env=os.environ | pool.env)
        except OSError as error:
            raise PluginError(f"Cannot run {command[0]}: {error.strerror}.") from error
    sys.exit(code if code >= 0 else 128 - code)


if __name__ == "__main__":
    main()
