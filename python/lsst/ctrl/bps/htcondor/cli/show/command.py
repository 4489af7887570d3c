"""``bps-htcondor show``."""

from __future__ import annotations

import contextlib

import click

from ... import analysis
from ...analysis.jobs.job_rows import job_rows
from ...analysis.jobs.job_submission import Submission
from ...analysis.jobs.selection import Selection, select_in_runs
from ...errors import BadInputError
from ...standard_streams import print_data
from ...text import MASK, mask_passwords
from ..options import about_a_run, json_flag
from ..terminal import print_json, print_notes
from . import log_output, shell_command, show_output
from .follower import Follower


def _print_command(submission: Submission) -> None:
    text = shell_command.shell_command(submission)
    notes = list(map(mask_passwords, shell_command.command_notes(submission)))
    masked = mask_passwords(text)
    if masked != text:
        notes.append(
            f"The password or the query of a URL is shown as {MASK}. Put it in that place before you run the"
            " command, quoted for the shell."
        )
    print_notes(notes)
    print_data(masked + "\n")


@about_a_run
@click.argument("name", metavar="JOB")
@json_flag
@click.option("--command", is_flag=True, help="Print a shell command that runs the job by hand.")
@click.option("--log", is_flag=True, help="Print the output of its last try.")
@click.option(
    "--try", "try_number", type=click.IntRange(min=1), metavar="N", help="With --log, print that of try N."
)
@click.option("--follow", is_flag=True, help="Print its output as it comes, until it has ended.")
def show(
    run: str,
    name: str,
    is_global: bool,
    as_json: bool,
    command: bool,
    log: bool,
    try_number: int | None,
    follow: bool,
) -> None:
    """Show one job: its tries, its requests and its files.

    JOB is the job's name, or its id.

    Example: bps-htcondor show 123.0 456.0 --log
    """
    if as_json + command + (log or follow) > 1:
        raise click.UsageError("Give only one of --json, --command, and --log or --follow.")
    if try_number and (follow or not log):
        raise click.UsageError("Give --try with --log, and without --follow.")
    found = analysis.open_run(run, is_global=is_global)
    try:
        [matches] = select_in_runs([found], Selection(jobs=(name,)))
    except BadInputError:
        print_notes(found.warnings)
        raise
    job = matches.jobs[0]
    if job.id and name not in (job.node.name, job.node.node, job.id, job.id.removesuffix(".0")):
        print_notes([f"{name} is an earlier id of {job.node.name}, which is now job {job.id}."])

    if follow:
        with contextlib.closing(Follower(found, job).follow()) as items:
            log_output.print_output(items)
    elif log:
        log_output.print_output(log_output.output_of_try(found, job, try_number))
    elif command:
        _print_command(Submission(found, job))
    else:
        result = show_output.as_json(found, job_rows(matches)[0])
        if as_json:
            print_json(result)
        else:
            print_notes(result["notes"])
            click.echo(show_output.as_text(result))
