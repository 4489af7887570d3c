"""The lines of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from ..files import read_tail
from ..text import printable

_TAIL = 1 << 14
_WIDTH = 300
# In order of preference. Logging often goes on after the line that matters.
_DECISIVE = (
    re.compile(r"[\w.]{0,200}(?:Error|Exception|Exit|Interrupt)(?::|$)").match,
    re.compile(r"error|fatal|exception|killed|fault|abort|not found|denied|no such", re.IGNORECASE).search,
)
_PARTICULARS = re.compile(r"""\{[^{}]*\}|'[^']*'|"[^"]*"|\S*[\d/]\S*""")


@dataclasses.dataclass(frozen=True, slots=True)
class Tail:
    """The end of a log."""

    lines: tuple[str, ...] = ()
    error: str = ""
    """The line that names an error, if there is one."""

    @property
    def signature(self) -> str:
        """The error without the ids, paths and numbers of this one job."""
        return _PARTICULARS.sub("*", self.error)


def read_log_tail(path: Path | None) -> Tail:
    """Return the decisive lines of a log of any size and content."""
    text = read_tail(path, _TAIL) if path else ""
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",))
    lines = [line[:_WIDTH] for line in text.splitlines()[-200:] if line.strip()]
    for is_decisive in _DECISIVE:
        for index in reversed(range(len(lines))):
            if is_decisive(lines[index]):
                shown = tuple(map(printable, lines[max(0, index - 3) : index + 1]))
                return Tail(shown, shown[-1].strip())
    return Tail(tuple(map(printable, lines[-3:])))
