"""``bps-htcondor jobs``."""

from __future__ import annotations

import json
from collections.abc import Iterable

import click

from ...analysis.jobs.job_rows import JobRow, job_rows
from ...analysis.jobs.selection import Matches, Selection, select_in_runs
from ...analysis.opening import OpenedRuns
from ...analysis.output.job_errors import warnings_about_unreadable
from ...analysis.quanta.rescue_query import rescue_query
from ...errors import PluginError
from ...garbage_collection import in_bulk
from ...standard_streams import print_data
from ..many_runs import about_runs, opening, print_notes_by_run, runs_as_json
from ..selection_options import selecting
from ..terminal import print_notes
from . import jobs_output


def _notes(matches: Matches, rows: list[JobRow]) -> list[str]:
    unreadable = [(row.job, row.errors.read_error) for row in rows if row.errors.read_error]
    return list(
        dict.fromkeys([*matches.warnings, *warnings_about_unreadable(unreadable), *matches.run.warnings])
    )


def _print_query(opened: OpenedRuns, matches_by_run: list[Matches]) -> None:
    print_notes_by_run(opened, {each.run: _notes(each, []) for each in matches_by_run})
    if opened.unreadable:
        raise PluginError("There is no query, because it would leave out the runs that cannot be read.")
    query = rescue_query(matches_by_run)
    print_notes(jobs_output.query_notes(query))
    print_data(query.text + "\n")


@in_bulk()
def _print_list(opened: OpenedRuns, matches_by_run: list[Matches], form: str) -> None:
    rows = {matches.run: job_rows(matches) for matches in matches_by_run}
    notes = {each.run: _notes(each, rows[each.run]) for each in matches_by_run}
    print_notes_by_run(opened, notes)  # They come first, because a reader such as head may close the pipe.
    pieces: Iterable[str] = ()
    if form == "json":
        by_run = {run: jobs_output.as_json(run, rows[run], notes[run]) for run in rows}
        # With indentation, Python takes several times as long.
        pieces = (json.dumps(runs_as_json(opened, by_run)), "\n")
    elif form == "csv":
        pieces = jobs_output.as_csv(rows)
    elif any(rows.values()):
        print_notes(jobs_output.table_notes(rows))
        pieces = jobs_output.as_table(rows, with_run=not opened.is_single)
    elif opened.runs:  # Without any, "no job matches" would be a guess.
        print_notes(["No job matches."])
    for piece in pieces:
        if form == "table":
            click.echo(piece, nl=False)
        else:
            print_data(piece)


@about_runs
@selecting
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json", "query"]),
    default="table",
    help="How to print them. 'query' is a Butler data query for the work that they left undone.",
)
@opening
def jobs(opened: OpenedRuns, selection: Selection, form: str) -> None:
    """List the jobs that match, with their tries, memory, exception and log.

    Each option that selects may be repeated. A job must match one value of each.

    Example: bps-htcondor jobs 123.0 --state failed --where "detector=2"
    """
    matches_by_run = select_in_runs(opened.runs, selection)
    if form == "query":
        _print_query(opened, matches_by_run)
    else:
        _print_list(opened, matches_by_run, form)
