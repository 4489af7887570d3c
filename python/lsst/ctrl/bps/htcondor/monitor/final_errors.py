"""The errors that ended a try, as opposed to those that it got over, from what it printed.

An error is a list of texts: an exception with all lines of its message, and
then those that led to it. For a program without tracebacks it is one line.
A job has one error, but ``pipetask`` has one for each quantum that failed.

``analysis/output/tracebacks.py`` reads the same outputs for people. It keeps the frames that it shows, and
its texts number the causes. This module keeps no frames, and asks whether the program survived an exception.
"""

import os
import re

from .error_line import QUANTUM_RAISED, START_OF_TRACEBACK, index_of_error, is_start_of_stack_dump

TYPE_CHECKING = False  # Importing typing would take 10 ms.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

MISTAKES = (
    *("AssertionError", "AttributeError", "IndexError", "KeyError", "NameError", "NotImplementedError"),
    *("RecursionError", "StopIteration", "SyntaxError", "TypeError"),
    *("UnboundLocalError", "ZeroDivisionError"),
)
"""The exceptions that come of a mistake in a program, whatever their messages say."""

_MOST_BYTES = 256 << 20
_PIECE_BYTES = 1 << 18
_LONGEST_TEXT = 1 << 14
_MOST_KEPT = 100
_MOST_LAST_WORDS = 10
"""The lines that a script may print after its program has died."""

_CAUSE = "The above exception was the direct cause of the following exception:"
_CONTEXT = "During handling of the above exception, another exception occurred:"
_GIVEN_UP = "; processing will continue for remaining tasks."
_OF_QUANTUM = "Process task-{"  # This comes before the traceback of a quantum under "pipetask -j".
_OF_WORKER = "Exception raised on "  # "butler aggregate-graph" logs this, and then ends.
_OF_COMMAND = "Caught an exception, details are in traceback:"  # So do "butler" and "pipetask".
_SURVIVED = ("Exception ignored", "Exception in thread", "--- Logging error", "Error in atexit")
_MARKS = [each.encode() for each in (START_OF_TRACEBACK, QUANTUM_RAISED, _GIVEN_UP)]

_LEVELS = "TRACE|DEBUG|VERBOSE|INFO|WARN|WARNING|ERROR|CRITICAL"
# A level after at most a time and a logger's name, or Python's own form of a warning.
_RECORD = re.compile(
    rf"(?:[\d\[][\d:.,+TZ/\] -]{{7,40}})?(?:[\w.]{{1,200}} (?:- )?)?\[?({_LEVELS})[\]: ]"
    r"|(?:\S{1,500}:\d+: \w*|[\w./-]{1,200}: )?([Ww]arning): "
)
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(\w+)(?::|$)")
_SUMMARY = re.compile(r"[\w.]*MP(?:GraphExecutor|Timeout)Error: (?:One or more tasks|Task <|Timeout \()")
_OWN_LINE = re.compile(r"(?i:(?:fatal )?error|fatal):|[a-z/.][\w./-]*: |[\w.]*(?:Error|Exception): ")
# A script's comment on the program that has failed.
_EXIT_STATUS = re.compile(
    r"exit(?:ed)? (?:with )?(?:code|status)|(?:failed with|return) (?:code|status)", re.I
)
_MEMBER_RULE = re.compile(r"\n +\+[+-]{3,}.*")
_MARGIN = re.compile(r"^ +[|+] ?", re.MULTILINE)


def class_of(text: str) -> str:
    """Return the name of the exception with which a text starts, without its module."""
    named = _EXCEPTION.match(text)
    return named.group(1) if named else ""


def _level_of(line: str) -> str:
    record = _RECORD.match(line)
    return (record.group(1) or "WARNING") if record else ""


def _is_harmless(level: str) -> bool:
    return level not in ("", "ERROR", "CRITICAL")


class Printed:
    """An exception as it was printed, after the line ``heading``."""

    def __init__(self, heading: str, earlier: "Printed | None" = None, link: str = "") -> None:
        self.heading: str = earlier.heading if earlier else heading
        self.text = ""
        self.chain: list[Printed] = [self, *(earlier.chain[:20] if earlier else [])]
        """It and the exceptions that were printed before it, from the last to the first."""

        for each in self.chain[20:]:
            each.chain = [each]
        self._link = link
        self._outermost = self._innermost = self._statement = ""

    def add_frame_line(self, line: str) -> None:
        """Take in a line of the traceback."""
        if line.startswith('  File "'):
            file, _, rest = line.partition('", line ')
            self._innermost, self._statement = f"{file} {rest.partition(', in ')[2]}", ""
            self._outermost = self._outermost or self._innermost
        elif not self._statement:
            self._statement = line.strip()

    def add_message_line(self, line: str) -> None:
        """Take in a line of the message. Those of a group's members are kept with it."""
        if len(self.text) < _LONGEST_TEXT:
            self.text = f"{self.text}\n{line}"[:_LONGEST_TEXT] if self.text else line

    @property
    def was_caught(self) -> bool:
        """Whether the traceback starts inside the program, which must then have printed it itself."""
        return not self._outermost.endswith(("<module>", "_run_module_as_main"))

    @property
    def is_of_part(self) -> bool:
        """Whether its heading says that it has ended a quantum, or a worker of ``butler``."""
        heading = self.heading
        return (
            heading.endswith((_GIVEN_UP, QUANTUM_RAISED))
            or heading.startswith(_OF_QUANTUM)
            or _OF_WORKER in heading
        )

    def _stands_for(self, earlier: "Printed") -> bool:
        """Say whether this exception reports the one before it, and is not a new fault in its handler."""
        if self._link == _CAUSE:
            return True
        # A traceback starts in the function that caught it. A handler that wraps has its "raise" right there.
        if class_of(self.text) in MISTAKES or self._innermost != earlier._outermost:
            return False
        if self._statement:
            return bool(re.search(r"(?:^|[:;] )raise ", self._statement))
        # Python shows no statement of "python -c". These are seldom raised in any other way than on purpose.
        return "." in self.text.partition(":")[0] or class_of(self.text) in ("RuntimeError", "Exception")

    def error(self) -> "list[str]":
        """Return its text, and those of the exceptions that it reports."""
        texts = []
        for each, earlier in zip(self.chain, [*self.chain[1:], None]):
            own, *members = _MEMBER_RULE.split(each.text)
            texts.append(own.rstrip())
            for member in members:
                lines = _MARGIN.sub("", member).strip().split("\n")
                # A member that was never raised has no traceback.
                parts = [part for part in _parts([START_OF_TRACEBACK, *lines]) if isinstance(part, Printed)]
                texts += parts[-1].error() if parts else []
            if earlier is None or not each._stands_for(earlier):
                break
        return texts


def _ends_message(printed: Printed, line: str) -> bool:
    """Say whether a line is another error, and no part of the exception's message that it follows."""
    if line.strip() == "Error:":
        return True
    if printed.is_of_part or printed.text.rstrip().endswith(":"):
        return False
    return bool(_OWN_LINE.match(line)) and index_of_error([line]) is not None


def _parts(lines: "Iterable[str]") -> "Iterator[Printed | str]":
    """Yield each chain of exceptions, and each line that belongs to none.

    The record of a quantum's failure comes as an exception too, with `QUANTUM_RAISED` as its heading.
    """
    current = ended = None
    heading = link = ""
    for line in lines:
        line = line[4:] if line.startswith("  | ") else line.rstrip("\r")  # A group has a margin.
        if line.startswith((" ", "\t")) and not line.startswith("  + Exception Group") and current:
            (current.add_message_line if current.text else current.add_frame_line)(line)
        elif not line.strip():
            continue
        elif line in (_CAUSE, _CONTEXT):
            ended, current, link = current or ended, None, line
        elif line.endswith(START_OF_TRACEBACK):
            if current and current.text:
                yield current
            before = line[: -len(START_OF_TRACEBACK)] if _level_of(line) else heading
            current = Printed(before, ended if link else None, link)
            ended, heading, link = None, "", ""
        else:
            level = _level_of(line)
            is_heading = level or line.startswith((_OF_QUANTUM, *_SURVIVED)) or is_start_of_stack_dump(line)
            if current and not current.text:
                if not is_heading and class_of(line):
                    current.text = line
                    continue
                # Another process has written into the middle of the traceback.
            elif current:
                if not is_heading and not _ends_message(current, line):
                    current.add_message_line(line)
                    continue
                yield current
                ended, current = current, None
            if not (heading.startswith(_OF_QUANTUM) and _is_harmless(level)):
                heading = line
            if QUANTUM_RAISED in line:
                record = Printed(QUANTUM_RAISED)
                record.text = line.partition(QUANTUM_RAISED)[2]
                if current or link:
                    yield record
                else:
                    current = record
            else:
                yield line
    if current and current.text:
        yield current


def _lines(path: str) -> "Iterator[str]":
    """Yield the lines of an output that are near its end or near an exception, cut to a length."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)  # A process that the job has left behind may still write.
        rest, was_marked = b"", False
        for start in range(file.seek(max(0, size - _MOST_BYTES)), size, _PIECE_BYTES):
            piece, _, rest = (rest + file.read(_PIECE_BYTES)).rpartition(b"\n")
            rest = rest[:_LONGEST_TEXT]
            is_marked = any(mark in piece for mark in _MARKS)
            if is_marked or was_marked or start + 2 * _PIECE_BYTES >= size:
                for line in piece.split(b"\n"):
                    yield line[:_LONGEST_TEXT].decode(errors="replace")
            was_marked = is_marked
        yield rest.decode(errors="replace")


def _gist(text: str) -> str:
    """Return what an exception in a traceback has in common with pipetask's record of it."""
    return f"{class_of(text)} {' '.join(text.partition(':')[2][:2000].split())[:500]}"


class _Output:
    """What the parts of an output have said so far."""

    def __init__(self, kind_of: "Callable[[list[str]], int | None]") -> None:
        self._kind_of = kind_of
        self._of_quanta: dict[int | None, list[str]] = {}
        self._records: dict[str, str] = {}
        """The quanta's exceptions whose tracebacks have not come yet, by their gist."""

        self._last: Printed | None = None
        self._later: list[str] = []
        """The lines since then that may say why the job failed."""

        self._has_gone_on = self._is_summed_up = False

    def _count(self, error: "list[str]") -> None:
        self._of_quanta[self._kind_of(error)] = error

    def add_line(self, line: str) -> None:
        """Take in a line that belongs to no exception."""
        level = _level_of(line)
        self._has_gone_on |= bool(level)
        if line.endswith(_GIVEN_UP):
            death = re.search(r"Task <|Timeout \(", line)  # Under -j, nothing else tells of a crash.
            if death and "exit code=1;" not in line:
                self._count([line[death.start() : -len(_GIVEN_UP)]])
        elif not _is_harmless(level) and not line.startswith(_SURVIVED):
            self._later.append(line[:2000])
            del self._later[: -2 * _MOST_KEPT]

    def add_exception(self, printed: Printed) -> None:
        """Take in a chain of exceptions."""
        heading = printed.heading
        if heading.startswith(_SURVIVED):
            return
        if self._is_summed_up:  # A script has gone on after pipetask failed.
            self._of_quanta, self._records, self._is_summed_up = {}, {}, False
        if heading == QUANTUM_RAISED:
            self._records[_gist(printed.text)] = printed.text.rstrip()
            if len(self._records) > _MOST_KEPT:
                self._count([self._records.pop(next(iter(self._records)))])
            self._last, self._later = None, []
            return
        # A quantum's exception can be hidden behind one that pipetask has had while it cleaned up.
        recorded = [each for each in printed.chain if self._records.pop(_gist(each.text), None)]
        is_counted = printed.is_of_part
        if is_counted and printed not in recorded:
            self._count(printed.error())
        if recorded:
            self._count(recorded[0].error())
        self._is_summed_up = bool(_SUMMARY.match(printed.text))
        self._last = None if is_counted or recorded else printed
        self._later, self._has_gone_on = [], False

    def _was_survived(self, last: Printed) -> bool:
        """Say whether the program has gone on after its last traceback. In doubt, one that it caught has."""
        if _OF_COMMAND in last.heading:
            return False
        level = _level_of(last.heading)
        # An error of the system has one line. Any further lines were printed after it.
        further_lines = last.text.count("\n") if re.match(r"\w+: \[Errno ", last.text) else 0
        if last.was_caught:
            return self._has_gone_on or _is_harmless(level) or further_lines > 0
        return (
            self._has_gone_on and level in ("WARN", "WARNING", "ERROR")
        ) or further_lines > _MOST_LAST_WORDS

    def _final_error(self) -> "list[str]":
        last, later = self._last, self._later
        # "butler" ends with a bare "Error:", after it has logged the reason.
        if later and later[-1].strip() == "Error:":
            return last.error() if last else []
        is_final = last is not None and not self._was_survived(last)
        if last and is_final:
            later = [line for line in later if not _EXIT_STATUS.search(line)]
        index = index_of_error(later)
        # After a bug, a further error comes from cleaning up.
        if last and is_final and (index is None or self._is_summed_up or class_of(last.text) in MISTAKES):
            return last.error()
        # A rule may know a line that does not sound like an error, such as "cat: a: Stale file handle".
        for line in reversed(later[index or 0 :][-_MOST_LAST_WORDS:]):
            if self._kind_of([line.strip()]) is not None:
                return [line.strip()]
        return [] if index is None else [later[index].strip()]

    def errors(self) -> "dict[int | None, list[str]]":
        """Return an error of each kind."""
        for text in self._records.values():
            self._count([text])
        final = self._final_error()
        if final and _SUMMARY.match(final[0]) and self._of_quanta:
            return self._of_quanta
        if self._is_summed_up:
            self._of_quanta = {}
        # Beside failed quanta, a mere line is pipetask's comment on them.
        if final and (not self._of_quanta or not _level_of(final[0])):
            self._count(final)
        return self._of_quanta


def final_errors(path: str, kind_of: "Callable[[list[str]], int | None]") -> "dict[int | None, list[str]]":
    """Return the errors that ended a job.

    Parameters
    ----------
    path : `str`
        The job's standard error or output.
    kind_of : `~collections.abc.Callable`
        Gives the kind of an error. Only the last of each kind is kept, as there may be millions.

    Returns
    -------
    errors : `dict`
        An error for each kind that has one.
    """
    output = _Output(kind_of)
    for part in _parts(_lines(path)):
        if isinstance(part, Printed):
            output.add_exception(part)
        else:
            output.add_line(part)
    return output.errors()
