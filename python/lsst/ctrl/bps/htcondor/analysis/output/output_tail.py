"""The lines at the end of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

from ...monitor.monitor import index_of_error
from ...text import printable, without_ids
from .tracebacks import level_of, without_long_prefix

_MOST_LINES = 200
_WIDEST_LINE = 300
_LINES_BEFORE_ERROR = 3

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


def showable(lines: Iterable[str]) -> tuple[str, ...]:
    """Return lines of an output so that they can be shown."""
    return tuple(printable(without_long_prefix(line)[:_WIDEST_LINE]) for line in lines)


def decisive_lines(text: str) -> Tail:
    """Return the decisive lines in the end of an output."""
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",))
    lines = [line[:_WIDEST_LINE] for line in text.splitlines()[-_MOST_LINES:] if line.strip()]
    index = index_of_error(lines)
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
