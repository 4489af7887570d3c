"""The lines of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import functools
import re
from pathlib import Path

from ..files import read_tail
from ..rundir.run import Job
from ..text import printable

_TAIL = 1 << 14
_WIDTH = 300
_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception|Exit|Interrupt)(?::|$)")
_WORDS = ("error", "fatal", "exception", "killed", " fault", "abort", "not found", "denied", "no such")
_AGREEING, _MOST = 100, 2000
_PARTICULARS = re.compile(r"""\{[^{}]*\}|'[^']*'|"[^"]*"|\S*[\d/]\S*""")


@dataclasses.dataclass(frozen=True)
class Tail:
    """The end of a log."""

    lines: tuple[str, ...] = ()
    error: str = ""
    """The line that names an error, if there is one."""

    @functools.cached_property
    def signature(self) -> str:
        """The error without the ids, paths and numbers of this one job."""
        return _PARTICULARS.sub("*", self.error)


def read_log_tail(path: Path | None) -> Tail:
    """Return the decisive lines of a log of any size and content."""
    text = read_tail(path, _TAIL) if path else ""
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",))
    lines = [line[:_WIDTH] for line in text.splitlines()[-200:] if line.strip()]
    # Logging often goes on after the line that matters.
    index = next((i for i in reversed(range(len(lines))) if _EXCEPTION.match(lines[i])), -1)
    lowered = "\n".join(lines).lower() if index < 0 else ""
    if (at := max(map(lowered.rfind, _WORDS))) >= 0:
        index = lowered.count("\n", 0, at)
    if index < 0:
        return Tail(tuple(map(printable, lines[-3:])))
    shown = tuple(map(printable, lines[max(0, index - 3) : index + 1]))
    return Tail(shown, shown[-1].strip())


class TailSampler:
    """Reads the logs of failed jobs, but not thousands that say the same."""

    def __init__(self) -> None:
        self._seen: dict[object, tuple[int, set[str], Tail]] = {}

    def of(self, job: Job) -> Tail:
        """Return a job's tail, or the one of all jobs like it so far."""
        alike = job.node.label, job.trace and (job.trace.exit_code, job.trace.by_signal)
        count, signatures, tail = self._seen.get(alike, (0, set[str](), Tail()))
        if len(signatures) == 1 and count >= _AGREEING:
            return tail
        if count >= _MOST:
            return Tail(error="(too many to read their output)")
        tail = read_log_tail(job.output_file())
        signatures.add(tail.signature)
        self._seen[alike] = count + 1, signatures, tail
        return tail
