"""Python's tracebacks, among the log records of an LSST program."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from ...monitor.monitor import START_OF_TRACEBACK

START_OF_PROCESS = "Process task-"
"""With ``pipetask -j``, a line of this and a data id comes before the traceback of a quantum."""

_LEVELS = "TRACE|DEBUG|VERBOSE|INFO|WARNING|ERROR|CRITICAL"
# A record starts with "INFO 2026-01-02T..." under --long-log, and otherwise with "lsst.isr INFO: ".
_RECORD = re.compile(rf"({_LEVELS}) \d{{4}}-|[\w.]+ ({_LEVELS}): ")
_LONG_PREFIX = re.compile(rf"({_LEVELS}) \d{{4}}-\S+ (\S+) \(.*?\)\([\w.]{{1,100}}:\d{{1,9}}\) - ")
_EXCEPTION = re.compile(r"([\w.<>]+)(?::|$)")
_LINKS = (
    "The above exception was the direct cause of the following exception:",
    "During handling of the above exception, another exception occurred:",
)
_FRAMES_SHOWN = 2
_MESSAGE_LINES_SHOWN = 4
_MOST_MESSAGE_LINES = 50


def level_of(line: str) -> str | None:
    """Return the level of the log record that a line starts, or `None` if it starts none."""
    record = _RECORD.match(line)
    return record[1] or record[2] if record else None


def without_long_prefix(line: str) -> str:
    """Return a record without the prefix of ``pipetask --long-log``, which can be wider than a screen."""
    prefix = _LONG_PREFIX.match(line)
    return f"{prefix[2]} {prefix[1]}: {line[prefix.end() :]}" if prefix else line


def _ends_message(line: str) -> bool:
    return line in _LINKS or line.startswith((START_OF_PROCESS, START_OF_TRACEBACK)) or bool(level_of(line))


def gist(first: str, later: Iterable[str]) -> str:
    """Return the first line of a message that says something.

    ``later`` are the lines after the first, and may go on past the message.
    """
    if first.strip():
        return first.strip()
    for line in itertools.islice(later, _MOST_MESSAGE_LINES):
        if _ends_message(line):
            break
        if line.strip() and not line.startswith('  File "'):
            return line.strip()
    return ""


@dataclasses.dataclass(slots=True)
class Traceback:
    """The traceback of one exception."""

    frames: list[str]
    ending: list[str]
    """The line that names the exception, and the other lines of its message."""

    exception: str
    """The exception's class, without its module."""

    earlier: Traceback | None = None
    """The exception that this one is chained to."""

    link: str = ""
    """Python's sentence between the two."""

    @property
    def message(self) -> str:
        """The first line of the message that says something."""
        return gist(self.ending[0].partition(":")[2], self.ending[1:])

    def last_lines(self) -> list[str]:
        """Return the innermost frames and the exception, after the exception that led to it."""
        frames = [line for line in self.frames if line.strip(" ^~")]
        starts = [index for index, line in enumerate(frames) if line.startswith('  File "')]
        innermost = frames[starts[-_FRAMES_SHOWN:][0] :] if starts else []
        message = [line for line in self.ending if line.strip()][:_MESSAGE_LINES_SHOWN]
        chain = [self.earlier.ending[0], self.link] if self.earlier else []
        return [*chain, *innermost, *message]


def read_tracebacks(lines: Iterable[str]) -> Iterator[Traceback]:
    """Yield the tracebacks in some lines, each as soon as its end is known.

    Log records in the middle of a traceback are passed over. Other processes
    write them, under ``pipetask -j``.
    """
    frames: list[str] | None = None
    unfinished: Traceback | None = None
    last: Traceback | None = None
    link = ""
    for each in lines:
        line = each.removeprefix("  | ")  # The traceback of an exception group has this margin.
        if unfinished:
            if not _ends_message(line) and len(unfinished.ending) < _MOST_MESSAGE_LINES:
                unfinished.ending.append(line)
                continue
            yield unfinished
            last, unfinished = unfinished, None
        if line in _LINKS:
            link = line
        elif line.endswith(START_OF_TRACEBACK):
            frames = []
        elif frames is not None and line.startswith(" "):
            frames.append(line)
        elif frames and not level_of(line) and (named := _EXCEPTION.match(line)):
            unfinished = Traceback(frames, [line], named[1].rpartition(".")[2], last if link else None, link)
            frames, link = None, ""
    if unfinished:
        yield unfinished


def first_chain(lines: Iterable[str]) -> list[Traceback]:
    """Return the first traceback in some lines, and those that are chained to it, in their order."""
    chain: list[Traceback] = []
    for traceback in read_tracebacks(lines):
        if chain and traceback.earlier is None:
            break
        chain.append(traceback)
    return chain
