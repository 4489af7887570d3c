"""``bps-htcondor demo``."""

from __future__ import annotations

import sys
from pathlib import Path

import click


@click.command()
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to work. [default: a new temporary one]",
)
@click.option(
    "--htcondor",
    "release",
    type=click.Choice(["stable", "newest"]),
    help="Which of Debian's HTCondor releases to run. [default: this machine's own, or else stable]",
)
def demo(directory: Path | None, release: str | None) -> None:
    """Run a real pipeline on a private HTCondor pool, and check its result.

    Example: bps-htcondor demo --directory ~/bps-demo
    """
    from ..sandbox.demo import run_demo  # The pipeline's imports take seconds.

    sys.exit(run_demo(directory, release))
