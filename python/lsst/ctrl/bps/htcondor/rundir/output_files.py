"""Which files hold what each try of a job printed.

A try prints to ``<node>.<cluster>.<starts>.out``, where ``<starts>`` counts the
earlier starts. With ``overwriteJobFiles``, and in older runs, all tries share
``<node>.<cluster>.out``. If standard error is kept apart, it has the same name
with the suffix ``.err``. Until a try ends by itself, its file is the monitor's
copy, which may lack the last lines. ``output`` and ``error`` in ``profile.condor``
replace those names.

Names are worked out and not searched for, as listing a directory could take minutes.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .. import conventions
from ..dag import unquoting
from ..dag.launch_commands import carries_files, is_true
from ..errors import BadInputError
from .dagman.dagfile import Node
from .events.events import JobKey, cluster_of
from .events.job_records import Try
from .submitfile import predefined_macros, read_lower_case_commands

OUTPUT, ERROR = ".out", ".err"

COMMANDS = {OUTPUT: "output", ERROR: "error"}
"""The submit command that names each stream's file. A stream goes by the usual suffix of that name."""

Files = dict[str, str]
"""Those files of one try that exist, by stream. Standard error is there only if it is kept apart."""

_Name = Callable[[int | None], str | None]
"""Gives the path of one stream's file after a number of earlier starts, or with `None` that of all tries."""

# The names that this plugin and the published one have given, in any format.
_USUAL_NAME = re.compile(r"(?:\$\(JOB\)|[^$/]++)\.?\$\(Cluster\)(?:\.\$\$\(\[[^]]*+\]\))?\.(?:out|err)")
_NUMBER_OF_TRY = re.compile(
    r"\$\$\(\[?(?:max\(\{NumJobStarts[^()]*+\)|NumJobStarts[ ?:0]*+)\]?\)", re.IGNORECASE
)

# The command that has HTCondor stream each, and the other ways to write that.
_STREAM_COMMANDS = {
    OUTPUT: ("stream_output", "streamout", "my.streamout"),
    ERROR: ("stream_error", "streamerr", "my.streamerr"),
}


def streamed_outputs(commands: Mapping[str, str]) -> set[str]:
    """Return the streams that HTCondor sends as they are written, given a job's submit commands."""
    # An expression or a macro may well be true.
    is_set = {key.lower(): text and is_true(text, default=True) for key, text in commands.items()}
    return {stream for stream, names in _STREAM_COMMANDS.items() if any(map(is_set.get, names))}


@functools.lru_cache(maxsize=256)
def _commands_in(path: Path, changed: int) -> Mapping[str, str]:
    """Return a file's commands. The time at which it was ``changed`` only keeps the cache fresh."""
    return read_lower_case_commands(path)


def _commands(node: Node) -> Mapping[str, str]:
    """Return a job's submit commands. Many jobs share a file, which is read once."""
    try:
        return _commands_in(node.path, os.stat(node.path).st_mtime_ns)
    except OSError:
        return {}


def keeps_errors_apart(commands: Mapping[str, str]) -> bool:
    """Say whether a job's standard error has a file of its own."""
    return commands.get("error", "") not in ("", os.devnull, commands.get("output"), "$(output)")


def _streams(commands: Mapping[str, str]) -> tuple[str, ...]:
    """Return the streams of a job that have a file of their own."""
    return (OUTPUT, ERROR) if keeps_errors_apart(commands) else (OUTPUT,)


def written_in_place(node: Node) -> dict[str, bool]:
    """Say, for each stream of a job that has a file, whether that file grows while the job runs.

    Any other is on the worker, and the run directory has at most the monitor's copy.
    """
    commands = _commands(node)
    if not commands:  # Without its submit file, a job is taken to be like all that bps makes.
        return {OUTPUT: False}
    is_carried = carries_files(commands, default=False)
    streamed = streamed_outputs(commands)
    return {stream: stream in streamed or not is_carried for stream in _streams(commands)}


def file_stem(node: Node, key: JobKey) -> str:
    """Return how the paths begin of the usual output and the log of one of a node's HTCondor jobs."""
    return f"{node.output_directory}/{node.node}.{cluster_of(key)}"


def _usual_name(stem: str, stream: str, starts: int | None) -> str:
    return stem + stream if starts is None else f"{stem}.{starts}{stream}"


def _own_name(node: Node, key: JobKey, commands: Mapping[str, str], command: str) -> _Name:
    """Return the name that a command gives, unless it is no file of this job alone, or cannot be known."""
    macros = {**predefined_macros(node, key), **commands}
    unknown: list[str] = []
    expand = functools.partial(
        unquoting.expand, macros=macros, directory=node.directory, on_unknown=unknown.append
    )
    try:
        directory = expand(commands.get("initialdir") or commands.get("initial_dir", ""))
        name = expand(commands.get(command, ""))
    except BadInputError:
        return lambda starts: None
    is_shared = command in commands.get(conventions.SHARED_OUTPUT_MACRO, "").split()
    if not name or unknown or is_shared or unquoting.VARIABLE_MARK in directory + name:
        return lambda starts: None
    pieces = _NUMBER_OF_TRY.split(os.path.normpath(os.path.join(node.directory, directory, name)))
    return lambda starts: str(starts).join(pieces) if (starts is None) == (len(pieces) == 1) else None


def _names(node: Node, key: JobKey) -> dict[str, _Name]:
    """Return the name of each stream's file."""
    commands = _commands(node)
    written = [commands[command] for command in COMMANDS.values() if command in commands]
    if all(map(_USUAL_NAME.fullmatch, written)) and commands.keys().isdisjoint(("initialdir", "initial_dir")):
        return {stream: functools.partial(_usual_name, file_stem(node, key), stream) for stream in COMMANDS}
    return {stream: _own_name(node, key, commands, COMMANDS[stream]) for stream in _streams(commands)}


def expected_output(node: Node, tries: Sequence[Try]) -> str | None:
    """Return where the last of one HTCondor job's tries should have left its output, if it has a file."""
    name = _names(node, tries[0].job)[OUTPUT]
    is_numbered = _NUMBER_OF_TRY.search(_commands(node).get("output", ""))
    return name(len(tries) - 1 if is_numbered else None)


def _if_file(path: str | None) -> str | None:
    return path if path and os.path.isfile(path) else None


def _numbers_of_files(tries: Sequence[Try]) -> Iterator[int]:
    """Yield the number in the name of each try's output, as the monitor gave it or else counted on."""
    number = -1
    for each in tries:
        number = each.measurement.earlier_tries if each.measurement else number + 1
        yield number


def _file_of_each_try(node: Node, stream: str, name: _Name, tries: Sequence[Try]) -> list[str | None]:
    """Return one stream's file for each try of one HTCondor job, or `None` for a try that has left none."""
    paths = [_if_file(name(starts)) for starts in range(len(tries))]
    numbered = {starts: path for starts, path in enumerate(paths) if path}
    exited = [index for index, each in enumerate(tries) if each.exit]

    if not numbered:
        is_copied = any(each.measurement and each.measurement.has_copied for each in tries)
        is_last_writer = not exited or tries[-1].exit or is_copied or written_in_place(node).get(stream)
        paths[-1 if is_last_writer else exited[-1]] = _if_file(name(None))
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


def outputs_of_tries(node: Node, tries: Sequence[Try]) -> list[Files]:
    """Return the files of each try of one HTCondor job."""
    found: list[Files] = [{} for _ in tries]
    for stream, name in _names(node, tries[0].job).items():
        for files, path in zip(found, _file_of_each_try(node, stream, name, tries), strict=True):
            if path:
                files[stream] = path
    return found


def newest_output(node: Node, key: JobKey) -> Files:
    """Return the last files of an HTCondor job whose tries are not known."""
    files = {}
    for stream, name in _names(node, key).items():
        numbered = list(itertools.takewhile(_if_file, map(name, itertools.count())))
        if path := numbered[-1] if numbered else _if_file(name(None)):
            files[stream] = path
    return files
