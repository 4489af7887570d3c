"""The ``bps-htcondor`` command line."""

from __future__ import annotations

import json
import logging
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from lsst.ctrl.bps import WmsStates

from .. import analysis
from .._version import __version__
from ..analysis.memory_advice import advise as advise_on_memory
from ..control import pause as pausing
from ..control import tune as tuning
from ..errors import PluginError
from ..manage import run_lookup
from ..pool.session import Session
from ..text import printable
from . import advice_output, page, stats_output, why_output
from . import watch as watching
from .units import jobs

_as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the keys that the manual lists."
)


def _about_a_run(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes the argument RUN and the option --global."""
    everywhere = click.option(
        "--global", "everywhere", is_flag=True, help="Look for a job id on all schedds."
    )
    return main.command()(click.argument("run")(everywhere(function)))


def _print_json(data: Any) -> None:
    click.echo(json.dumps(data, indent=2))


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Find out why a bps run is stuck and what it used, and change it.

    RUN is a run directory, a job id such as 123.0, or a global id.

    Example: bps-htcondor why submit/u/me/nightly/20260101T000000Z
    """
    logging.basicConfig(format="%(message)s")


@main.command()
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


@_about_a_run
@_as_json
def why(run: str, everywhere: bool, as_json: bool) -> None:
    """Group the jobs that failed, are held or are idle by cause.

    Example: bps-htcondor why 123.0
    """
    found = analysis.open_run(run, is_global=everywhere)
    diagnosis = analysis.diagnose(found)
    if as_json:
        _print_json(why_output.as_json(found, diagnosis))
    else:
        why_output.show(Console(), found, diagnosis)


@_about_a_run
@_as_json
@click.option("--advise", is_flag=True, help="Print memory requests as YAML, for includeConfigs.")
def stats(run: str, everywhere: bool, as_json: bool, advise: bool) -> None:
    """Show the time, CPU and memory that each label used.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    found = analysis.open_run(run, is_global=everywhere)
    labels = analysis.usage(found)
    if as_json:
        result = stats_output.as_json(found, labels)
        if advise:
            result["advice"] = {
                label: advice_output.as_json(each) for label, each in advise_on_memory(found).items()
            }
        _print_json(result)
        return
    for note in stats_output.notes(found, labels):
        click.echo(f"! {printable(note)}", err=True)
    if advise:
        click.echo(advice_output.as_yaml(found.path, advise_on_memory(found)))
    else:
        stats_output.show(Console(), labels)


@_about_a_run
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


@_about_a_run
@click.option("--label", required=True, help="The task or cluster.")
@click.option(
    "--memory", required=True, type=click.IntRange(1, 2**31 - 1), metavar="MIB", help="Its new request."
)
@click.option("--dry-run", is_flag=True, help="Only say what would change.")
def tune(run: str, everywhere: bool, label: str, memory: int, dry_run: bool) -> None:
    """Change the memory request of a label's unfinished jobs.

    Example: bps-htcondor tune 123.0 --label makeWarp --memory 16384
    """
    effect = tuning.tune(run, label, memory, dry_run, everywhere)
    will = "would" if dry_run else "will"
    click.echo(f"{jobs(effect.unfinished)} of {printable(label)} {will} start from {memory} MiB.")
    click.echo(
        f"Submit files: {effect.files}; queued jobs: {effect.queued}; memory holds to release: {effect.held}."
    )
    if effect.raised_limit:
        click.echo(
            f"The limit of their memory ladder {will} rise from {effect.raised_limit} to {memory} MiB."
        )
    if dry_run:
        return
    restart = f"bps restart --id {printable(shlex.quote(str(effect.root)))}"
    if effect.is_live:
        click.echo(f"Jobs that have already failed need a restart. When the run has ended, run: {restart}")
    else:
        click.echo(f"To go on, run: {restart}")


@_about_a_run
def pause(run: str, everywhere: bool) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """
    running = pausing.pause(run, everywhere)
    click.echo(
        f"Paused, with {jobs(running)} still running. Those will finish, with any retries that they need."
    )
    click.echo(f"To go on, run: bps-htcondor resume {printable(shlex.quote(run))}")


@_about_a_run
def resume(run: str, everywhere: bool) -> None:
    """Go on with a paused run.

    Example: bps-htcondor resume 123.0
    """
    click.echo("Resumed." if pausing.resume(run, everywhere) else "The run was not paused.")


@_about_a_run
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
