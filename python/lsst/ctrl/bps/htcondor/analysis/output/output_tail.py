"""The lines at the end of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

from ...text import printable, without_ids
from .tracebacks import START_OF_TRACEBACK, level_of, without_long_prefix

_MOST_LINES = 200
_WIDEST_LINE = 300
_LINES_BEFORE_ERROR = 3

_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception|Exit|Interrupt)(?::|$)")
# pipetask raises this after it has logged the task's own exception. It is the same for every failure.
_SUMMARY_EXCEPTION = "MPGraphExecutorError: One or more tasks failed"
_ERROR_WORDS = (
    *("error", "fatal", "exception", "killed", " fault", "abort", "failed", "cannot", "unable to"),
    *("not found", "no such", "denied", "refused", "timed out", "no space", "disk full", "quota"),
)
_QUOTED = re.compile(r"""\{[^{}]*\}|'[^']*'|"[^"]*\"""")


@dataclasses.dataclass(frozen=True, slots=True)
class Tail:
    """The decisive lines of a job's output."""

    lines: tuple[str, ...] = ()
    error: str = ""
    """The line that names an error, if there is one."""

    @property
    def signature(self) -> str:
        """The error or, failing that, the last line, without the ids, paths and names of this one job."""
        line = self.error or (self.lines[-1].strip() if self.lines else "")
        return without_ids(_QUOTED.sub("*", line))


def _indexes_of_exceptions(lines: list[str]) -> list[int]:
    """Find the lines that end a Python traceback, or that start with the usual name of an exception."""
    found = []
    is_in_traceback = False
    for index, line in enumerate(lines):
        if line.endswith(START_OF_TRACEBACK):
            is_in_traceback = True
        elif not line[0].isspace():
            if is_in_traceback or _EXCEPTION.match(line):
                found.append(index)
            is_in_traceback = False
    return found


def _index_of_error(lines: list[str]) -> int | None:
    """Find the last Python exception or, failing that, the last line that sounds like an error."""
    # Logging often goes on after the line that matters.
    exceptions = _indexes_of_exceptions(lines)
    if exceptions:
        tasks_own = [index for index in exceptions if _SUMMARY_EXCEPTION not in lines[index]]
        # A program may survive an exception, and then die of something else.
        fatal = [index for index in range(exceptions[-1] + 1, len(lines)) if "fatal" in lines[index].lower()]
        return (fatal or tasks_own or exceptions)[-1]
    lowered = "\n".join(lines).lower()
    position = max(map(lowered.rfind, _ERROR_WORDS))
    return lowered.count("\n", 0, position) if position >= 0 else None


def showable(lines: Iterable[str]) -> tuple[str, ...]:
    """Return lines of an output so that they can be shown."""
    return tuple(printable(without_long_prefix(line)[:_WIDEST_LINE]) for line in lines)


def decisive_lines(text: str) -> Tail:
    """Return the decisive lines in the end of an output."""
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",))
    lines = [line[:_WIDEST_LINE] for line in text.splitlines()[-_MOST_LINES:] if line.strip()]
    index = _index_of_error(lines)
    if index is None:
        return Tail(tuple(map(printable, lines[-_LINES_BEFORE_ERROR:])))
    shown = tuple(map(printable, lines[max(0, index - _LINES_BEFORE_ERROR) : index + 1]))
    return Tail(shown, shown[-1].strip())


def last_words(tail: str) -> Tail:
    """Return the decisive lines after pipetask's last ordinary record. It survived all before that."""
    lines: list[str] = []
    for line in reversed(tail.splitlines()):
        if level_of(line) not in (None, "ERROR", "CRITICAL"):
            break
        lines.append(without_long_prefix(line))
    return decisive_lines("\n".join(reversed(lines)))
