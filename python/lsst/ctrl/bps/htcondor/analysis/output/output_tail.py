"""The lines at the end of a job's output that say why it failed."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable

from ...monitor.error_line import START_OF_TRACEBACK, blank_stack_dumps, index_of_error
from ...text import printable, without_ids
from .inner_errors import as_printed, innermost_first, look_inside
from .message_signature import quoted_sentences
from .output_file import OutputFile
from .tracebacks import (
    GROUP_MARGIN,
    LINKS,
    MEMBER_MARGIN,
    MEMBER_RULES,
    Traceback,
    first_chain,
    gist,
    level_of,
    without_long_prefix,
)

_MOST_LINES = 200
_WIDEST_LINE = 300
_LINES_BEFORE_ERROR = 3
_MOST_STEPS_BACK = 100

_REACH = 1 << 20
"""How far from the end of an output a traceback is looked for."""

_BARE_ERROR = "Error:"
"""``butler aggregate-graph`` ends with this line, once it has logged the exception of one of its workers."""

_QUOTED = re.compile(r"""\{[^{}]*\}|'[^']*'|"[^"]*\"""")
_EXCEPTION = re.compile(r"[\w.]{0,200}\w(?:Error|Exception)(?=:)")


@dataclasses.dataclass(frozen=True, slots=True)
class Tail:
    """The decisive lines of a job's output."""

    lines: tuple[str, ...] = ()
    error: str = ""
    """The line that names an error, if there is one. An error inside that one comes before it."""

    signature: str = ""
    """The error or, failing that, the last line, without the ids, paths and names of this one job."""


def showable(lines: Iterable[str]) -> tuple[str, ...]:
    """Return lines of an output so that they can be shown."""
    return tuple(printable(without_long_prefix(line)[:_WIDEST_LINE]) for line in lines)


def _is_ordinary_record(line: str) -> bool:
    return level_of(line) not in (None, "ERROR", "CRITICAL")


def _signature_of_line(line: str) -> str:
    line = printable(line[:_WIDEST_LINE])
    return without_ids(" ".join(_QUOTED.sub("*", each) for each in [line, *quoted_sentences(line)]))


def _of_exception(lines: Iterable[str], name: str, message: str, traceback: Traceback | None) -> Tail:
    inner_error, signature = look_inside(message, traceback)
    (error,) = showable([innermost_first(inner_error, as_printed(name, message))])
    return Tail(showable(lines), error, f"{name.rpartition('.')[2]}: {signature}")


def _last_traceback(output: OutputFile) -> tuple[Traceback | None, int]:
    """Return the last traceback near the end of an output, with its chain, and where it starts itself."""
    floor = max(0, output.size - _REACH)
    start, own_start = output.size, 0
    for _ in range(_MOST_STEPS_BACK):
        found = output.last_offset_of(START_OF_TRACEBACK, start, start - floor)
        if found is None or found < floor:
            break
        start = found
        if next(output.lines(start, start + 100), "").startswith(MEMBER_MARGIN):
            continue
        own_start = own_start or start
        if not any(line in LINKS for line in output.lines(max(0, start - 100), start)):
            break
    chain = first_chain(output.lines(start, output.size))
    return (chain[-1] if chain else None), own_start


def _runs_to_the_end(traceback: Traceback, between: Iterable[str], error: str) -> bool:
    """Say whether the end of an output belongs to a long exception, rather than to a program that went on.

    ``between`` are the lines from the traceback to that end, and ``error`` is what the end alone would blame.
    """
    if any(map(_is_ordinary_record, between)):
        return False
    is_like_the_message = without_ids(error) in map(without_ids, traceback.ending)
    return not error or traceback.ending[0].rstrip().endswith(":") or is_like_the_message


def decisive_lines(text: str, output: OutputFile | None = None) -> Tail:
    """Return the decisive lines in the end of an output.

    Parameters
    ----------
    text : `str`
        The end of the output.
    output : `OutputFile`, optional
        The whole of it, for an exception that starts before ``text``.
    """
    if text.count("\ufffd") + text.count("\0") > len(text) / 10:
        return Tail(("(binary output)",), "", "(binary output)")
    every_line = [
        line.removeprefix(GROUP_MARGIN)
        for line in blank_stack_dumps(text.splitlines())[-_MOST_LINES:]
        if line.strip()
    ]
    lines = [
        line
        for line in every_line
        if line.strip()
        and line.strip() != _BARE_ERROR
        and not line.startswith((MEMBER_MARGIN, *MEMBER_RULES))
    ]
    index = index_of_error([line[:_WIDEST_LINE] for line in lines])
    error = "" if index is None else lines[index]
    shown = lines[-_LINES_BEFORE_ERROR:] if index is None else lines[: index + 1][-_LINES_BEFORE_ERROR - 1 :]

    traceback, start = _last_traceback(output) if output else (None, 0)
    if output and traceback:
        is_in_sight = any(line.endswith(START_OF_TRACEBACK) for line in lines)
        if error[:_WIDEST_LINE] == traceback.ending[0][:_WIDEST_LINE]:
            shown = traceback.last_lines() if traceback.earlier else shown
            return _of_exception(shown, traceback.name, traceback.message, traceback)
        is_pointed_at = bool(every_line) and every_line[-1].strip() == _BARE_ERROR
        # What is left of a long line, where the end of the output cuts it, is no error of its own.
        own_error = "" if index == 0 else error
        between = output.lines(start, output.size - sum(len(line) + 1 for line in every_line))
        if is_pointed_at or (not is_in_sight and _runs_to_the_end(traceback, between, own_error)):
            return _of_exception(traceback.last_lines(), traceback.name, traceback.message, traceback)
    if named := _EXCEPTION.match(error):
        return _of_exception(shown, named[0], gist(error[named.end() + 1 :], ()), None)
    shown = [printable(line[:_WIDEST_LINE]) for line in shown]
    signature = _signature_of_line(error or (lines[-1] if lines else ""))
    return Tail(tuple(shown), shown[-1].strip() if error else "", signature)


def last_words(text: str, output: OutputFile) -> Tail:
    """Return the decisive lines after pipetask's last ordinary record. It survived all before that."""
    lines: list[str] = []
    for line in reversed(text.splitlines()):
        if _is_ordinary_record(line):
            break
        lines.append(without_long_prefix(line))
    return decisive_lines("\n".join(reversed(lines)), output) if lines else Tail()
