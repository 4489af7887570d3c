"""The arguments and options that several commands share."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import click

from ..analysis.opening import OpenedRuns
from ..rundir.run import Run
from .notes import print_notes
from .run_names import names_of

json_flag = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with the keys that the manual lists."
)
global_flag = click.option("--global", "everywhere", is_flag=True, help="Look for a job id on all schedds.")
dry_run_flag = click.option("--dry-run", is_flag=True, help="Only say what would change.")


def about_a_run(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes the argument RUN and the option --global."""
    return click.command()(click.argument("run")(global_flag(function)))


def about_runs(function: Callable[..., None]) -> click.Command:
    """Make a function a command that takes RUN..., --campaign and --global.

    The function gets ``runs``, ``campaign`` and ``everywhere``, to hand to
    `open_runs`. It should end with `exit_if_unreadable`.
    """

    @functools.wraps(function)
    def checked(runs: tuple[str, ...], campaign: str | None, **others: Any) -> None:
        if not runs and campaign is None:
            raise click.UsageError("Missing argument 'RUN'. Give runs, their directory, or --campaign NAME.")
        function(runs=runs, campaign=campaign, **others)

    runs_argument = click.argument("runs", nargs=-1, metavar="[RUN]...")
    campaign_option = click.option(
        "--campaign",
        metavar="NAME",
        help="Take the runs of this campaign: from the schedd, or from among the runs that are given.",
    )
    everywhere_flag = click.option(
        "--global", "everywhere", is_flag=True, help="Look for job ids and the campaign on all schedds."
    )
    return click.command()(runs_argument(campaign_option(everywhere_flag(checked))))


def runs_as_json(opened: OpenedRuns, by_run: Mapping[Run, dict[str, Any]]) -> dict[str, Any]:
    """Return the JSON of one run or of several, given the keys that the command has for each run."""
    runs = [
        {"run": run.name, "path": str(run.path), "state": run.state.name} | own for run, own in by_run.items()
    ]
    if opened.is_single:
        return runs[0]
    unreadable = [each._asdict() for each in opened.unreadable]
    return {"runs": runs, "unreadable": unreadable, "notes": list(opened.notes)}


def print_notes_by_run(opened: OpenedRuns, notes: Mapping[Run, Iterable[str]]) -> None:
    """Print the notes of each run on standard error, with its name unless just one run was given."""
    names = names_of(notes)
    for run, texts in notes.items():
        print_notes(text if opened.is_single else f"{names[run.path]}: {text}" for text in texts)


def note_missing_runs(opened: OpenedRuns) -> None:
    """Say on standard error which runs are or may be missing."""
    print_notes((*opened.notes, *(each.message for each in opened.unreadable)))


def exit_if_unreadable(opened: OpenedRuns) -> None:
    """Do as `note_missing_runs` does, and exit with 1 if any run could not be read."""
    note_missing_runs(opened)
    if opened.unreadable:
        raise click.exceptions.Exit(1)


def print_json(data: Any) -> None:
    """Print a result as JSON."""
    click.echo(json.dumps(data, indent=2))
