"""The ``bps-htcondor`` command line."""

from __future__ import annotations

import dataclasses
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

from .._version import __version__
from ..errors import PluginError
from ..manage import ids
from ..manage import pause as pausing
from ..manage import tune as tuning
from ..pool.session import Session
from ..rundir.attempts import with_attempts
from ..rundir.reader import RunReader
from ..rundir.run import Run
from ..text import printable
from . import advice, causes, page, terminal, usage
from . import watch as watching

_as_json = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the keys that the manual lists."
)


def _about_a_run(function: Callable[..., None]) -> click.Command:
    everywhere = click.option(
        "--global", "everywhere", is_flag=True, help="Look for a job id on all schedds."
    )
    return main.command()(click.argument("run")(everywhere(function)))


def _directory(run: str, everywhere: bool) -> Path:
    with Session() as session:
        return ids.to_directory(session, run, everywhere)


def _read(run: str, everywhere: bool) -> Run:
    return RunReader(_directory(run, everywhere)).read()


def _print_json(data: Any) -> None:
    click.echo(json.dumps(data, default=dataclasses.asdict, indent=2))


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
    diagnosis = causes.diagnose(_read(run, everywhere))
    if as_json:
        _print_json(diagnosis)
    else:
        terminal.show_diagnosis(Console(), diagnosis)


@_about_a_run
@_as_json
@click.option("--advise", is_flag=True, help="Print memory requests as YAML, for includeConfigs.")
def stats(run: str, everywhere: bool, as_json: bool, advise: bool) -> None:
    """Show the time, CPU and memory that each label used.

    Example: bps-htcondor stats 123.0 --advise > memory.yaml
    """
    found = _read(run, everywhere)
    labels = usage.by_label(found, with_attempts(found))
    advised = {label: advice.advise(jobs) for label, jobs in labels.items()} if advise else {}
    if as_json:
        measured = {label: usage.measure(jobs) for label, jobs in labels.items()}
        head = {"run": found.name, "path": str(found.layout.root), "state": found.status.state.name}
        _print_json(
            head | {"labels": measured, "notes": found.warnings} | ({"advice": advised} if advise else {})
        )
        return
    for warning in found.warnings:
        click.echo(f"! {printable(warning)}", err=True)
    if advise:
        click.echo(advice.as_yaml(found.layout.root, advised))
    else:
        terminal.show_usage(Console(), {label: usage.measure(jobs) for label, jobs in labels.items()})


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
        state = watching.watch(Console(), _directory(run, everywhere), interval, linger)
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
    change = tuning.tune(run, label, memory, dry_run, everywhere)
    click.echo(
        f"{terminal.jobs(change.unfinished)} of {printable(label)} {'would' if dry_run else 'will'}"
        f" start from {memory} MiB. Submit files: {change.files}; queued jobs: {change.queued};"
        f" memory holds to release: {change.held}."
    )
    if not dry_run:
        when = (
            "Jobs that have already failed need a restart once the run stops"
            if change.is_live
            else "To go on"
        )
        click.echo(f"{when}: bps restart --id {printable(shlex.quote(str(change.root)))}")


@_about_a_run
def pause(run: str, everywhere: bool) -> None:
    """Start no new jobs, and let the running ones finish.

    Example: bps-htcondor pause 123.0
    """
    click.echo(
        f"Paused, with {terminal.jobs(pausing.pause(run, everywhere))} still running, and free to retry."
    )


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
    text = page.render(_read(run, everywhere))
    try:
        output.write_text(text, encoding="utf-8")
    except OSError as error:
        raise PluginError(f"Cannot write {output}: {error.strerror}.") from None
    click.echo(f"Wrote {output}")
