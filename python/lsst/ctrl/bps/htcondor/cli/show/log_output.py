"""``show --log`` and ``show --follow``: a job's output on standard output, and notes on standard error."""

from __future__ import annotations

import codecs
import contextlib
import sys
from typing import assert_never

import click

from lsst.ctrl.bps import WmsStates

from ...analysis.output import job_output
from ...errors import BadInputError, PluginError
from ...pool.job_tail import output_so_far
from ...rundir.events.job_records import ENDED
from ...rundir.output_files import ERROR, OUTPUT, file_stem, with_error_file, written_in_place
from ...rundir.run import Job, Run
from ...text import printable
from ..terminal import print_notes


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

    def print_file(self, path: str) -> None:
        """Print a file of any size."""
        for piece in job_output.read_pieces(path):
            self.print(piece)


def _index_of_try(job: Job, number: int | None) -> int:
    count = len(job.tries)
    if count == 0:
        raise PluginError(f"{job.node.name!r} has no output. It is {job.state.name}, and has not started.")
    if number is not None and number > count:
        raise BadInputError(f"{job.node.name!r} has no try {number}. Its last is try {count}.")
    return (number or count) - 1


def _no_output_error(job: Job, index: int) -> PluginError:
    this = job.tries[index]
    if this.exit:
        why = f"Its file, {file_stem(job.node, this.job)}*{OUTPUT}, is missing or was overwritten."
    else:
        why = "It did not end by itself, and HTCondor then does not bring the output back."
    others = [number for number, path in enumerate(job_output.output_of_each_try(job), start=1) if path]
    hint = f" For the last try that has output, add --try {others[-1]}." if others else ""
    return PluginError(printable(f"There is no output of try {index + 1} of {job.node.name!r}. {why}{hint}"))


def _output_on_worker(run: Run, job: Job, ending: str) -> bytes:
    try:
        return output_so_far(job_output.schedd_of(run), job.id, is_error=ending == ERROR)
    except PluginError as error:
        raise type(error)(
            f"The job is running, so its output is on its worker until it ends. {error.message}"
        ) from None


def print_log(run: Run, job: Job, number: int | None) -> None:
    """Print the output of one try as far as it goes, and then any standard error that is kept apart.

    Tries are numbered from 1. Without a number, it is the last.
    """
    printer = _Printer()
    if not job.tries and (paths := with_error_file(job.output_file())):  # A damaged log has lost its starts.
        for path in paths:
            printer.print_file(path)
        return
    index = _index_of_try(job, number)
    files = job_output.files_of_try(job, index)
    is_running = job.state is WmsStates.RUNNING and index == len(job.tries) - 1
    if not files and not is_running:
        raise _no_output_error(job, index)
    is_in_place = written_in_place(job.node)
    if not is_running and job.tries[index].exit is None and not all(is_in_place.values()):
        print_notes([f"Try {index + 1} did not end by itself, so some of its output may not have come back."])

    for ending in (OUTPUT, ERROR):
        if is_running and not is_in_place.get(ending, True):
            printer.print(_output_on_worker(run, job, ending))
        elif ending in files:
            printer.print_file(files[ending])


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
    follower = job_output.Follower(run, job)
    with contextlib.closing(follower.follow()) as items:
        for item in items:
            if isinstance(item, bytes):
                printer.print(item)
            else:
                print_notes([_sentence(item)])
