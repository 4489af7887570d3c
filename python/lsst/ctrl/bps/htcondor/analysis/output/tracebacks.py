"""Python's tracebacks, among the log records of an LSST program."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator

from ...monitor.error_line import START_OF_TRACEBACK

START_OF_PROCESS = "Process task-"
"""With ``pipetask -j``, a line of this and a data id comes before the traceback of a quantum."""

_LEVELS = "TRACE|DEBUG|VERBOSE|INFO|WARNING|ERROR|CRITICAL"
# A record starts with "INFO 2026-01-02T..." under --long-log, and otherwise with "lsst.isr INFO: ".
_RECORD = re.compile(rf"({_LEVELS}) \d{{4}}-|[\w.]+ ({_LEVELS}): ")
_LONG_PREFIX = re.compile(rf"({_LEVELS}) \d{{4}}-\S+ (\S+) \(.*?\)\([\w.]{{1,100}}:\d{{1,9}}\) - ")
_EXCEPTION = re.compile(r"([\w.<>]+)(?::|$)")
_WHILE_HANDLING = "During handling of the above exception, another exception occurred:"
LINKS = ("The above exception was the direct cause of the following exception:", _WHILE_HANDLING)
"""Python's sentences between the tracebacks of a chain."""

# An exception group is printed with a margin. Its members follow it, with a wider one and rules between them.
GROUP_MARGIN = "  | "
MEMBER_MARGIN = "    | "
MEMBER_RULES = ("  +-+-", "    +--")

_GIVES_A_REASON = re.compile(
    r"(?:\w{0,60}(?:Error|Exception)|ERROR|FATAL|Reason|Cause|Caused by|Original error was): "
)
_PYDANTIC_HEADING = re.compile(r"\d{1,9} validation errors? for \S{1,200}")
_MOST_GIST_LINES = 3
_FRAMES_SHOWN = 2
_MESSAGE_LINES_SHOWN = 4
_MOST_MESSAGE_LINES = 200


def level_of(line: str) -> str | None:
    """Return the level of the log record that a line starts, or `None` if it starts none."""
    record = _RECORD.match(line)
    return record[1] or record[2] if record else None


def without_long_prefix(line: str) -> str:
    """Return a record without the prefix of ``pipetask --long-log``, which can be wider than a screen."""
    prefix = _LONG_PREFIX.match(line)
    return f"{prefix[2]} {prefix[1]}: {line[prefix.end() :]}" if prefix else line


def _ends_message(line: str) -> bool:
    return line in LINKS or line.startswith((START_OF_PROCESS, START_OF_TRACEBACK)) or bool(level_of(line))


def _goes_on(previous: str, line: str) -> bool:
    """Say whether a line of a message carries on what the one before it says."""
    is_announced = previous.endswith(":") or _PYDANTIC_HEADING.fullmatch(previous)
    return bool(is_announced or line[0].isspace() or _GIVES_A_REASON.match(line))


def gist(first: str, later: Iterable[str]) -> str:
    """Return the first line of a message that says something, joined with the lines that carry it on.

    Other lines are left out, because they hold one job's data, such as its SQL
    or cfitsio's error stack, or are no part of the message at all.

    ``later`` are the lines after the first, and may go on past the message.
    """
    kept = [first.strip()] if first.strip() else []
    for line in itertools.islice(later, _MOST_MESSAGE_LINES):
        if not line.strip() or line.startswith('  File "'):  # C++ code gives the place of each message.
            continue
        is_over = _ends_message(line) or line.startswith(MEMBER_RULES) or len(kept) == _MOST_GIST_LINES
        if is_over or (kept and not _goes_on(kept[-1], line)):
            break
        kept.append(line.strip())
    return " ".join(kept)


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

    heading: str = ""
    """The line before its chain that names a quantum's process, under ``pipetask -j``."""

    @property
    def message(self) -> str:
        """The `gist` of the message."""
        return gist(self.ending[0].partition(":")[2], self.ending[1:])

    @property
    def came_while_handling(self) -> bool:
        """Whether it was raised while `earlier` was handled, and does not name that as its cause."""
        return self.link == _WHILE_HANDLING

    def inner(self) -> Traceback | None:
        """Return the exception inside this one: the first member of a group, or else `earlier`."""
        if self.exception.endswith("Group"):
            lines = itertools.dropwhile(lambda line: not line.startswith(MEMBER_MARGIN), self.ending)
            first = itertools.takewhile(lambda line: line.startswith(MEMBER_MARGIN), lines)
            if chain := first_chain(line.removeprefix(MEMBER_MARGIN) for line in first):
                return chain[-1]
        return self.earlier

    def last_lines(self) -> list[str]:
        """Return the innermost frames and the exception, after the exception that led to it."""
        frames = [line for line in self.frames if line.strip(" ^~")]
        starts = [index for index, line in enumerate(frames) if line.startswith('  File "')]
        innermost = frames[starts[-_FRAMES_SHOWN:][0] :] if starts else []
        message = [line for line in self.ending if line.strip()][:_MESSAGE_LINES_SHOWN]
        earlier = self.earlier
        chain = [f"{earlier.name}: {earlier.message}".removesuffix(": "), self.link] if earlier else []
        return [*chain, *innermost, *message]

    @property
    def name(self) -> str:
        """The exception's class, as it was printed."""
        return self.ending[0].partition(":")[0]


def chain_of_two(inner: list[str], link: str, outer: str) -> Traceback | None:
    """Return a traceback without its frames, given the lines of the exception inside it and its own line."""
    first, last = _EXCEPTION.match(inner[0]), _EXCEPTION.match(outer)
    if not first or not last or link not in LINKS:
        return None
    earlier = Traceback([], inner, first[1].rpartition(".")[2])
    return Traceback([], [outer], last[1].rpartition(".")[2], earlier, link)


def read_tracebacks(lines: Iterable[str]) -> Iterator[Traceback]:
    """Yield the tracebacks in some lines, each as soon as its end is known.

    Log records in the middle of a traceback are passed over. Other processes
    write them, under ``pipetask -j``.
    """
    frames: list[str] | None = None
    unfinished: Traceback | None = None
    last: Traceback | None = None
    link = heading = ""
    for each in lines:
        line = each.removeprefix(GROUP_MARGIN)
        if unfinished:
            if not _ends_message(line) and len(unfinished.ending) < _MOST_MESSAGE_LINES:
                unfinished.ending.append(line)
                continue
            yield unfinished
            last, unfinished = unfinished, None
        if line in LINKS:
            link = line
        elif line.startswith(START_OF_PROCESS):
            heading = line
        elif line.startswith(MEMBER_MARGIN):
            continue
        elif line.endswith(START_OF_TRACEBACK):
            frames = []
        elif frames is not None and line.startswith(" "):
            frames.append(line)
        elif frames and not level_of(line) and (named := _EXCEPTION.match(line)):
            earlier = last if link else None
            heading = earlier.heading if earlier else heading
            unfinished = Traceback(frames, [line], named[1].rpartition(".")[2], earlier, link, heading)
            frames, link, heading = None, "", ""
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
