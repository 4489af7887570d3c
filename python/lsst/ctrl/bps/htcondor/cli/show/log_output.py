"""``show --log``: a job's output on standard output, and notes on standard error."""

from __future__ import annotations

import codecs
import itertools
import os
import sys
from collections.abc import Iterable, Iterator

import click

from lsst.ctrl.bps import WmsStates

from ...errors import BadInputError, PluginError
from ...pool.job_tail import output_so_far
from ...rundir.output_files import ERROR, OUTPUT, Files, expected_output, outputs_of_tries, written_in_place
from ...rundir.run import Job, Run
from ...text import printable
from ..terminal import print_notes

_PIECE_BYTES = 1 << 16


def output_of_each_try(job: Job) -> list[Files]:
    """Return the files of each of a job's tries in all attempts."""
    by_id = itertools.groupby(job.tries, key=lambda each: each.job)
    found = [files for _, tries in by_id for files in outputs_of_tries(job.node, list(tries))]
    # With a name of the user's, a restart may have overwritten an earlier attempt's file.
    writers = {path: index for index, files in enumerate(found) for path in files.values()}
    return [
        {stream: path for stream, path in files.items() if writers[path] == index}
        for index, files in enumerate(found)
    ]


def files_of_try(job: Job, index: int) -> Files:
    """Return the files of one try."""
    return output_of_each_try(job)[index]


def read_pieces(path: str, start: int = 0) -> Iterator[bytes]:
    """Yield a file of any size in pieces."""
    try:
        with open(path, "rb") as stream:
            stream.seek(start)
            yield from iter(lambda: stream.read(_PIECE_BYTES), b"")
    except OSError as error:
        raise PluginError(printable(f"Cannot read {path}: {error.strerror}.")) from None


def schedd_of(run: Run) -> str:
    """Return the name of a run's schedd. Job ids mean nothing without it, so it is never guessed."""
    if run.status.info is None:
        raise PluginError(f"{run.layout.info} is missing or damaged, so the job's schedd is not known.")
    return run.status.info.schedd


def print_output(items: Iterable[bytes | str]) -> None:
    """Print bytes as they are into a file or a pipe, and without control codes on a terminal.

    An item that is text is a note, and goes to standard error.
    """
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")  # A piece may end in mid-character.
    for item in items:
        if isinstance(item, str):
            print_notes([item])
        elif sys.stdout.isatty():
            lines = decoder.decode(item).replace("\r", "").split("\n")
            click.echo("\n".join(printable(line.expandtabs()) for line in lines), nl=False)
        else:
            click.echo(item, nl=False)


def _index_of_try(job: Job, number: int | None) -> int:
    count = len(job.tries)
    if count == 0:
        raise PluginError(f"{job.node.name!r} has no output. It is {job.state.name}, and has not started.")
    if number is not None and number > count:
        raise BadInputError(f"{job.node.name!r} has no try {number}. Its last is try {count}.")
    return (number or count) - 1


def _no_output_error(job: Job, index: int) -> PluginError:
    this = job.tries[index]
    expected = expected_output(job.node, [each for each in job.tries[: index + 1] if each.job == this.job])
    if expected in (None, os.devnull):
        why = "The command 'output' in its profile.condor names no file that is known to be this job's alone."
    elif this.exit:
        why = f"Its file, {expected}, is missing or was overwritten."
    else:
        why = "It did not end by itself, so HTCondor did not bring any back, and no monitor had copied any."
    others = [number for number, files in enumerate(output_of_each_try(job), start=1) if files]
    hint = f" For the last try that has output, add --try {others[-1]}." if others else ""
    return PluginError(printable(f"There is no output of try {index + 1} of {job.node.name!r}. {why}{hint}"))


def _output_on_worker(run: Run, job: Job, stream: str) -> bytes:
    try:
        return output_so_far(schedd_of(run), job.id, is_error=stream == ERROR)
    except PluginError as error:
        raise type(error)(
            f"The job is running, so its output is on its worker until it ends. {error.message}"
        ) from None


def output_of_try(run: Run, job: Job, number: int | None) -> Iterator[bytes | str]:
    """Yield the output of one try as far as it goes, and then any standard error that is kept apart.

    Tries are numbered from 1. Without a number, it is the last.
    """
    if not job.tries and (paths := job.output_files()):  # A damaged log has lost its starts.
        for path in paths:
            yield from read_pieces(path)
        return
    index = _index_of_try(job, number)
    files = files_of_try(job, index)
    is_running = job.state is WmsStates.RUNNING and index == len(job.tries) - 1
    if not files and not is_running:
        raise _no_output_error(job, index)
    is_in_place = written_in_place(job.node)
    if not is_running and job.tries[index].exit is None and not all(is_in_place.values()):
        yield f"Try {index + 1} did not end by itself, so the end of its output may be missing."

    for stream in (OUTPUT, ERROR):
        if is_running and not is_in_place.get(stream, True):
            yield _output_on_worker(run, job, stream)
        elif stream in files:
            yield from read_pieces(files[stream])
