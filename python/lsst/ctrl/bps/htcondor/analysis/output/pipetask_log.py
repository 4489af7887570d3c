"""Which quanta failed in a job, from what ``pipetask`` printed.

These are the lines that count. They come from ``single_quantum_executor.py``
and ``mp_graph_executor.py`` in ``lsst.pipe.base``, and tests/data/pipetask has
real examples. T is a task's label, and the prefix of a line does not matter.

The task raised an exception::

    Execution of task 'T' on quantum {…} failed. Exception E: message

The executor gave a quantum up. This is the only sign of a crash under ``-j``,
of a timeout, and of an exception from before or after the task's own code::

    UUID (T@{…}) failed; processing will continue for remaining tasks.
    Task <T dataId={…}> failed, exit code=1; processing will continue …
    Task <T dataId={…}> failed, killed by signal 11 (…); processing will continue …
    Timeout (60 sec) for task <T dataId={…}>, task is killed; processing will continue …

With ``--fail-fast``, such words are the message of pipetask's last exception.
If pipetask itself died, a quantum that started and did not end was running.

A quantum has not failed if it had no work, if its partial outputs were accepted,
or if it was skipped because of another. None of those prints a line above.
"""

from __future__ import annotations

import dataclasses
import itertools
import re
import sys
from collections.abc import Iterator

from ...monitor.error_line import QUANTUM_RAISED
from ..causes.findings import Death, FailedQuantum, QuantumDied
from .inner_errors import look_inside
from .message_signature import LONGEST_MESSAGE
from .output_file import MOST_BYTES, OutputFile
from .output_tail import Tail, decisive_lines, last_words
from .printed_data_id import PrintedDataId
from .tracebacks import (
    START_OF_PROCESS,
    Traceback,
    chain_of_two,
    first_chain,
    gist,
    level_of,
    read_tracebacks,
)

_RAISED = QUANTUM_RAISED.encode()
_GIVEN_UP = b"; processing will continue for remaining tasks."
_STARTED = b" quantum for label="
_ENDED = b"' on quantum {"

_OWN_EXCEPTIONS = ("MPGraphExecutorError", "MPTimeoutError")
_LAST_EXCEPTION = re.compile(r"mp_graph_executor\.(?:MPGraphExecutorError|MPTimeoutError): (.*)")
_BEFORE_LAST_EXCEPTION = "Caught an exception, details are in traceback:"
_DEATH = re.compile(r" failed, (?:exit code=(\d{1,3})|killed by signal (\d{1,3}))")
_TRACEBACK = rb"Traceback \(most recent call last\):\n(?: [^\n]*+\n)++([^\n]{1,1000}+)\n"
# After the record of an exception come the executor's line or a process's heading, and one or two tracebacks.
# The groups are that heading, the first exception, a note such as Butler adds to that, Python's sentence
# between the two, and the second exception.
_USUAL_FAILURE = re.compile(
    rb"[^\n]*+\n(?:(Process task-[^\n]*+)|[^\n]*+(?<=for remaining tasks\.))\n"
    rb"%b(?:(?:([^\n]{1,1000}+)\n)?\n([^\n]{1,100}+)\n\n%b)?" % (_TRACEBACK, _TRACEBACK)
)

_NEARBY_BYTES = 1 << 20
"""How far apart the lines about one failure are looked for. Other processes may write between them."""

_NEARBY_RECORDS = 2000
_OWN_LINES_SHOWN = 2

# A task's label and a data id, as they were printed.
_Key = tuple[str, str]


@dataclasses.dataclass(slots=True)
class Failure:
    """A failed quantum, and where the output says so."""

    quantum: FailedQuantum
    offset: int
    """Where the line starts that reports it, or that comes before its traceback."""

    death: QuantumDied | None = None
    """How its process ended, if it raised no exception."""

    signature: str = ""
    """What its exception, with those inside it, has in common with others like it."""


def _quantum(key: _Key, exception: str = "", message: str = "", inner_error: str = "") -> FailedQuantum:
    task, data_id = key
    # A million quanta then share a few names.
    return FailedQuantum(
        sys.intern(task),
        PrintedDataId(data_id),
        sys.intern(exception),
        message[:LONGEST_MESSAGE],
        inner_error,
    )


def _raised(key: _Key, exception: str, message: str, traceback: Traceback | None, offset: int) -> Failure:
    inner_error, signature = look_inside(message, traceback)
    return Failure(_quantum(key, exception, message, inner_error), offset, None, signature)


def _is_own(heading: str, data_id: str) -> bool:
    """Say whether a traceback with some heading, or with none, may be that of a quantum."""
    return not heading or heading == f"{START_OF_PROCESS}{data_id}:"


def _own_traceback(lines: Iterator[str], data_id: str, exception: str, message: str) -> Traceback | None:
    """Find a quantum's traceback in the lines after its record. Under ``-j``, others' may come first."""
    message = message[:LONGEST_MESSAGE]  # A long line is cut at different places in the two.
    records = itertools.count()
    nearby = itertools.takewhile(lambda line: not level_of(line) or next(records) < _NEARBY_RECORDS, lines)
    for traceback in read_tracebacks(nearby):
        if traceback.exception == exception and _is_own(traceback.heading, data_id):
            said = traceback.message  # Unlike the record, it may go on with the exception's notes.
            if said.startswith(message) and (message or not said or traceback.earlier):
                return traceback
    return None


def _until_record(lines: Iterator[str]) -> Iterator[str]:
    return itertools.takewhile(lambda line: not level_of(line), lines)


class PipetaskLog:
    """What an output says about quanta. It is empty for the output of any other program.

    Attributes
    ----------
    failures : `list` [`Failure`]
        The quanta that failed, in the order of the output.
    running : `list` [`FailedQuantum`]
        The quanta that were running when the output broke off.
    has_quanta : `bool`
        Whether the output is known to be pipetask's.
    has_summary : `bool`
        Whether pipetask ended with its own exception, which says only that quanta failed.
    has_tried_all : `bool`
        Whether that exception says that pipetask went on after each failure, to the last quantum.
    is_partial : `bool`
        Whether the output is so large that its start was not searched.
    is_empty : `bool`
        Whether there is no output.
    tail : `Tail`
        What the end of the output says. It is empty if that is only pipetask's summary of ``failures``.
    """

    def __init__(self, output: OutputFile) -> None:
        self._output = output
        self._failures: dict[_Key, Failure] = {}
        self._running: dict[_Key, None] = {}
        self.has_quanta = False
        self.is_partial = output.size > MOST_BYTES
        end = output.tail()
        self.is_empty = not end
        summaries = _LAST_EXCEPTION.findall(end)
        self.has_summary = bool(summaries)
        self.has_tried_all = self.has_summary and summaries[-1].startswith("One or more tasks")

        # Following every quantum takes longer, and is needed only if pipetask did not reach its end.
        markers = (_RAISED, _GIVEN_UP) if summaries else (_STARTED, _ENDED, _GIVEN_UP)
        for marker, offset, line in output.search(*markers):
            if marker is _STARTED:
                self._started(line)
            elif marker is _GIVEN_UP:
                self._given_up(line, offset, offset)
            else:
                self._ended(line, offset)
        if summaries:
            self._summary(summaries[-1])
        self.failures = sorted(self._failures.values(), key=lambda failure: failure.offset)
        self.running = [_quantum(key) for key in self._running if key not in self._failures]
        self.has_quanta |= bool(self.failures)
        if self.has_summary and self.failures:
            self.tail = Tail()
        else:
            self.tail = (last_words if self.has_quanta else decisive_lines)(end, output)

    def _lines_after(self, offset: int) -> Iterator[str]:
        lines = self._output.lines(offset, offset + _NEARBY_BYTES, with_frames=False)
        return itertools.islice(lines, 1, None)

    def _started(self, line: str) -> None:
        before, _, rest = line.partition(" quantum for label=")
        task, _, data_id = rest.rstrip("\r").removesuffix(".").partition(" dataId=")
        if before.endswith("Preparing execution of") and data_id.endswith("}"):
            self._running[task, data_id] = None
            self.has_quanta = True
        elif before.endswith("Skipping already-successful"):
            self._running.pop((task, data_id), None)

    def _ended(self, line: str, offset: int) -> None:
        before, _, rest = line.partition("' on quantum ")
        before, _, task = before.rpartition(" task '")
        if before.endswith("Nothing to do for"):
            self._running.pop((task, rest.partition("; saving metadata")[0]), None)
        elif before.endswith("Execution of"):
            data_id, has_raised, error = rest.partition(" failed. Exception ")
            if has_raised:
                self._failures[task, data_id] = self._failure_by_record((task, data_id), error, offset)
            else:
                self._running.pop((task, rest.rpartition(" took ")[0]), None)

    def _given_up(self, line: str, offset: int, tracebacks_offset: int) -> None:
        """Read the executor's report. In one process, tracebacks follow the line at the last offset."""
        if "> failed, " in line or " sec) for task <" in line:
            before, _, rest = line.partition(" dataId=")
            data_id, _, ending = rest.rpartition("}>")
            key = before.rpartition("<")[2], data_id + "}"
            if data_id and key not in self._failures:
                self._failures[key] = self._failure_of_process(key, ending, offset)
        elif "}) failed" in line:
            before, _, rest = line.partition("@{")
            key = before.rpartition("(")[2], "{" + rest.rpartition(") failed")[0]
            if rest and key not in self._failures:
                chain = first_chain(_until_record(self._lines_after(tracebacks_offset)))
                self._failures[key] = self._failure_by_traceback(key, chain, tracebacks_offset)

    def _failure_by_record(self, key: _Key, error: str, offset: int) -> Failure:
        exception, _, first = error.partition(":")
        # Most exceptions have one line, and at most one other inside. A pattern sees that, which saves time.
        heading, one, note, link, other = self._output.match(_USUAL_FAILURE, offset) or [""] * 5
        if _is_own(heading, key[1]) and "Group" not in exception:
            if f".{one}".endswith(f".{error}"):
                return _raised(key, exception, first.strip(), None, offset)
            if f".{other}".endswith(f".{error}") and (traceback := chain_of_two([one, note], link, other)):
                return _raised(key, exception, first.strip(), traceback, offset)
        lines, same_lines = itertools.tee(self._lines_after(offset))
        message = gist(first, lines)
        return _raised(
            key, exception, message, _own_traceback(same_lines, key[1], exception, message), offset
        )

    def _failure_by_traceback(self, key: _Key, chain: list[Traceback], offset: int) -> Failure:
        for traceback in reversed(chain):
            if traceback.exception not in _OWN_EXCEPTIONS:
                return _raised(key, traceback.exception, traceback.message, traceback, offset)
        return Failure(_quantum(key), offset)

    def _failure_of_process(self, key: _Key, ending: str, offset: int) -> Failure:
        death = _DEATH.match(ending)
        if death is None:
            return Failure(_quantum(key, message="timeout"), offset, QuantumDied(key[0], Death.TIMEOUT, None))
        quantum = _quantum(key, message=death[0].removeprefix(" failed, "))
        if death[2]:
            return Failure(quantum, offset, QuantumDied(key[0], Death.SIGNAL, int(death[2])))
        if death[1] == "1":  # That is Python's exit code for an exception.
            heading = self._output.last_offset_of(f"{START_OF_PROCESS}{key[1]}:", offset, _NEARBY_BYTES)
            if heading is not None and (chain := first_chain(self._output.lines(heading, offset))):
                return self._failure_by_traceback(key, chain, heading)
        return Failure(quantum, offset, QuantumDied(key[0], Death.EXIT, int(death[1])))

    def _summary(self, message: str) -> None:
        """Read pipetask's last exception, which names a quantum under ``--fail-fast``."""
        if "{" not in message:
            return
        end = self._output.size
        offset = self._output.last_offset_of(message, end, _NEARBY_BYTES)
        heading = self._output.last_offset_of(_BEFORE_LAST_EXCEPTION, end, _NEARBY_BYTES)
        self._given_up(message, offset or 0, end if heading is None else heading)


def lines_of_failure(output: OutputFile, quantum: FailedQuantum, offset: int) -> list[str]:
    """Return the end of a failed quantum's traceback or, without one, the last that was said of it."""
    assert isinstance(quantum.data_id, PrintedDataId)
    if quantum.exception:
        lines = output.lines(offset, offset + _NEARBY_BYTES)
        if traceback := _own_traceback(lines, quantum.data_id.text, quantum.exception, quantum.message):
            return traceback.last_lines()
    # Under --long-log, each record names the quantum that it comes from.
    label = f"({quantum.task}:{quantum.data_id.text})"
    own = [line for line in output.lines(max(0, offset - _NEARBY_BYTES), offset) if label in line]
    return [*own[-_OWN_LINES_SHOWN:], *itertools.islice(output.lines(offset, output.size), 1)]
