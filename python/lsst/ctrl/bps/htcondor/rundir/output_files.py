"""Which files hold what each try of a job printed.

A try prints to ``<node>.<cluster>.<starts>.out``, where ``<starts>`` counts the
earlier starts. With ``overwriteJobFiles``, and in older runs, all tries share
``<node>.<cluster>.out``. If standard error is kept apart, it has the same name
with the ending ``.err``. Until a try ends by itself, its file is the monitor's
copy, which may lack the last lines.

Names are worked out and not searched for, as listing a directory could take minutes.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

from ..dag.launch_commands import carries_files, is_true
from .dagman.dagfile import Node
from .events.events import JobKey, cluster_of
from .events.job_records import Try
from .submitfile import read_commands

OUTPUT, ERROR = ".out", ".err"

# Each stream's submit command, and the other ways to write that.
_STREAM_COMMANDS = {
    OUTPUT: ("stream_output", "streamout", "my.streamout"),
    ERROR: ("stream_error", "streamerr", "my.streamerr"),
}


def streamed_endings(commands: Mapping[str, str]) -> set[str]:
    """Return the endings of the files to which HTCondor streams, given a job's submit commands."""
    # An expression or a macro may well be true.
    is_set = {key.lower(): text and is_true(text, default=True) for key, text in commands.items()}
    return {ending for ending, names in _STREAM_COMMANDS.items() if any(map(is_set.get, names))}


def written_in_place(node: Node) -> dict[str, bool]:
    """Say, for the ending of each of a job's output files, whether that file grows while the job runs.

    Any other is on the worker, and the run directory has at most the monitor's copy.
    """
    commands = {key.lower(): text.strip().lower() for key, text in read_commands(node.path).items()}
    if not commands:  # Without its submit file, a job is taken to be like all that bps makes.
        return {OUTPUT: False}
    is_carried = carries_files(commands, default=False)
    streamed = streamed_endings(commands)
    endings = (OUTPUT, ERROR) if commands.get("error", "").endswith(ERROR) else (OUTPUT,)
    return {ending: ending in streamed or not is_carried for ending in endings}


def file_stem(node: Node, key: JobKey) -> str:
    """Return how the paths begin of the output and the log of one of a node's HTCondor jobs."""
    return f"{node.output_directory}/{node.node}.{cluster_of(key)}"


def _first_file(stem: str) -> str | None:
    return next((stem + ending for ending in (OUTPUT, ERROR) if os.path.isfile(stem + ending)), None)


def error_file_beside(path: str) -> str | None:
    """Return the file with the standard error that belongs to an output file, if that is kept apart."""
    errors = path.removesuffix(OUTPUT) + ERROR
    return errors if path.endswith(OUTPUT) and os.path.isfile(errors) else None


def with_error_file(path: str | None) -> list[str]:
    """Return an output file, if there is one, and then any file with its standard error."""
    return list(filter(None, (path, error_file_beside(path)))) if path else []


def _numbers_of_files(tries: Sequence[Try]) -> Iterator[int]:
    """Yield the number in the name of each try's output, as the monitor gave it or else counted on."""
    number = -1
    for each in tries:
        number = each.measurement.earlier_tries if each.measurement else number + 1
        yield number


def outputs_of_tries(node: Node, tries: Sequence[Try]) -> list[str | None]:
    """Return the output file of each try of one HTCondor job, or `None` for a try that has left none."""
    stem = file_stem(node, tries[0].job)
    paths = [_first_file(f"{stem}.{starts}") for starts in range(len(tries))]
    numbered = {starts: path for starts, path in enumerate(paths) if path}
    exited = [index for index, each in enumerate(tries) if each.exit]

    if not numbered:
        is_copied = any(each.measurement and each.measurement.has_copied for each in tries)
        is_last_writer = not exited or tries[-1].exit or is_copied or written_in_place(node)[OUTPUT]
        paths[-1 if is_last_writer else exited[-1]] = _first_file(stem)
        return paths
    # A schedd that is restarted can forget a start, and later numbers are then too low.
    if any(each.measurement for each in tries):
        writers = {number: index for index, number in enumerate(_numbers_of_files(tries))}
        by_try = {index: numbered.get(number) for number, index in writers.items()}
        return [by_try.get(index) for index in range(len(tries))]
    # Each try that exited has left a file, and the files are in the order of the tries.
    if len(numbered) == len(exited) and all(map(int.__le__, numbered, exited)):
        by_try = dict(zip(exited, numbered.values(), strict=True))
        return [by_try.get(index) for index in range(len(tries))]
    return paths


def newest_output(node: Node, key: JobKey) -> str | None:
    """Return the last output file of an HTCondor job whose tries are not known."""
    stem = file_stem(node, key)
    paths = list(itertools.takewhile(bool, (_first_file(f"{stem}.{starts}") for starts in itertools.count())))
    return paths[-1] if paths else _first_file(stem)
