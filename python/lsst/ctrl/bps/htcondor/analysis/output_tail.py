"""The lines at the end of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from ..files import read_tail
from ..text import printable, without_ids

_TAIL_BYTES = 1 << 14
_MOST_LINES = 200
_WIDEST_LINE = 300
_LINES_BEFORE_ERROR = 3

_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception|Exit|Interrupt)(?::|$)")
# pipetask raises this after it has logged the task's own exception. It is the same for every failure.
_SUMMARY_EXCEPTION = "MPGraphExecutorError: One or more tasks failed"
_ERROR_WORDS = ("error", "fatal", "exception", "killed", " fault", "abort", "not found", "denied", "no such")
_QUOTED = re.compile(r"""\{[^{}]*\}|'[^']*'|"[^"]*\"""")


@dataclasses.dataclass(frozen=True, slots=True)
class Tail:
    """The decisive lines of a job's output."""

    lines: tuple[str, ...] = ()
    error: str = ""
    """The line that names an error, if there is one."""

    @property
    def signature(self) -> str:
        """The error without the data ids, paths, numbers and quoted names of this one job."""
        return without_ids(_QUOTED.sub("*", self.error))


def _index_of_error(lines: list[str]) -> int | None:
    """Find the last Python exception or, failing that, the last line that sounds like an error."""
    # Logging often goes on after the line that matters.
    summary = None
    for index in reversed(range(len(lines))):
        if _EXCEPTION.match(lines[index]):
            if _SUMMARY_EXCEPTION not in lines[index]:
                return index
            summary = index
    if summary is not None:
        return summary
    lowered = "\n".join(lines).lower()
    position = max(map(lowered.rfind, _ERROR_WORDS))
    return lowered.count("\n", 0, position) if position >= 0 else None


def read_output_tail(path: str | None) -> Tail:
    """Return the decisive lines of an output file of any size and content."""
    text = read_tail(Path(path), _TAIL_BYTES) if path else ""
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",))
    lines = [line[:_WIDEST_LINE] for line in text.splitlines()[-_MOST_LINES:] if line.strip()]
    index = _index_of_error(lines)
    if index is None:
        return Tail(tuple(map(printable, lines[-_LINES_BEFORE_ERROR:])))
    shown = tuple(map(printable, lines[max(0, index - _LINES_BEFORE_ERROR) : index + 1]))
    return Tail(shown, shown[-1].strip())
