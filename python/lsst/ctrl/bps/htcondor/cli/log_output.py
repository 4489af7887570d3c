"""``show --log`` and ``show --follow``: a job's output on standard output, and notes on standard error."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
from typing import assert_never

import click

from lsst.ctrl.bps import WmsStates

from ..analysis import job_output
from ..analysis.job_submission import Submission
from ..errors import BadInputError, PluginError
from ..pool.job_tail import output_so_far
from ..rundir.job_records import ENDED, Outcome
from ..rundir.run import Job, Run
from ..text import printable
from .notes import print_notes


class _Printer:
    """Prints output as it is into a file or a pipe, and without control codes on a terminal."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def print(self, piece: bytes) -> None:
        """Print a piece, which may end in the middle of a character."""
        if self._is_terminal:
            lines = self._decoder.decode(piece).replace("\r", "").split("\n")
            click.echo("\n".join(printable(line.expandtabs()) for line in lines), nl=False)
        else:
            click.echo(piece, nl=False)


def _writes_in_place(run: Run, job: Job) -> bool:
    try:
        submission = Submission(run, job)
    except BadInputError:  # Without its submit file, a job is taken to be like all that bps makes.
        return False
    return submission.flag("stream_output", default=False) or not submission.has_scratch_directory


def _files_of_last_try(job: Job) -> list[str]:
    path = job.output_file() or (job_output.output_of_try(job, len(job.tries) - 1) if job.tries else None)
    if path is None and not job.tries:
        raise PluginError(f"{job.node.name!r} has no output. It is {job.state.name}, and has not started.")
    if path is None:
        stem = job_output.file_stem(job, job.tries[-1].job_id)
        raise PluginError(f"The output of {job.node.name!r} is missing: there is no {printable(stem)}.out.")
    # Old runs of the published plugin keep standard error apart.
    errors = path.removesuffix(".out") + ".err"
    return [path, errors] if os.path.isfile(errors) else [path]


def print_log(run: Run, job: Job) -> None:
    """Print the output of a job's last try, as far as it goes."""
    printer = _Printer()
    if job.state is WmsStates.RUNNING and not _writes_in_place(run, job):
        try:
            printer.print(output_so_far(job_output.schedd_of(run), job.id))
        except PluginError as error:
            raise type(error)(
                f"The job is running, so its output is on its worker until it ends. {error.message}"
            ) from None
        return
    paths = _files_of_last_try(job)
    last = job.tries[-1] if job.tries else None
    if (
        last
        and last.exit is None
        and last.outcome is not Outcome.RUNNING
        and not (last.hold and last.hold.exit)
    ):
        print_notes(["The last try did not end by itself, so its output may not have come back."])
    for path in paths:
        for piece in job_output.read_pieces(path):
            printer.print(piece)


def _sentence(notice: job_output.Notice) -> str:
    match notice:
        case job_output.TryBegins(number, machine):
            return f"Try {number}, on {machine}:" if machine else f"Try {number}:"
        case job_output.CannotFollow(reason):
            return f"The output is on the worker, and is shown when this try has ended. {reason}"
        case job_output.RestIsLost(number):
            return f"Any further output of try {number} is lost: no file has it."
        case job_output.Waiting(job):
            because = f" {job.hold.reason}" if job.hold and job.state is WmsStates.HELD else ""
            return f"Waiting for the job, which is {job.state.name}.{because}"
        case job_output.Over(job) if job.state not in (*ENDED, WmsStates.PRUNED):
            return f"The job was last {job.state.name}, but its run has stopped or has lost it."
        case job_output.Over(job):
            return f"The job is {job.state.name}."
        case _:
            assert_never(notice)


def follow(run: Run, job: Job) -> None:
    """Print a job's output as it comes, until the job has ended."""
    printer = _Printer()
    follower = job_output.Follower(run, job, _writes_in_place(run, job))
    with contextlib.closing(follower.follow()) as items:
        for item in items:
            if isinstance(item, bytes):
                printer.print(item)
            else:
                print_notes([_sentence(item)])
