"""From the bytes of an event log to typed events, in every dialect that we know.

This is several times as fast as HTCondor's own reader. An event is a heading,
some indented lines, and a line of three dots::

    012 (123.000.000) 2026-01-02 03:04:05 Job was held.
        Transfer input files failure
        Code 13 Subcode 2
    ...
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO

from ...conventions import TRANSFER_HOLDS
from ...files import skip_hole
from . import events, measurements
from .event_times import Clock
from .events import Event, Exit, Hold, JobKey, Release, Removal, Resources

SEPARATOR = b"\n...\n"

_CHUNK = 1 << 17  # Small enough to stay in the processor's cache.
_LONGEST_EVENT = 1 << 20
_HIGHEST_EVENT_NUMBER = 48
_ROW_WIDTH = 64

_HEADING = re.compile(rb"(\d{3} \()(-?\d{1,10})\.(-?\d{1,10})\.(-?\d{1,10})\) \d\d(?:\d\d-|/)")
_END_OF_HEADING = re.compile(rb"\) \d\d")
# What follows the cluster in nearly every heading: proc 0, subproc 0, and the century.
_AFTER_CLUSTER = b".000.000) 20"

_EXIT = re.compile(rb"ormal termination \((return value|signal) (\d{1,9})\)")
# How the usual event of a success goes on after its time, and where in the event that may lie.
_USUAL_SUCCESS = b" Job terminated.\n\t(1) Normal termination (return value 0)"
_END_OF_USUAL_SUCCESS = 110
_HOLD_CODES = re.compile(rb"\n\tCode (-?\d{1,10}) Subcode (-?\d{1,10})")
_EVICTION_CODES = re.compile(rb"evicted\. Code (-?\d{1,10}) Subcode (-?\d{1,10})")
# Older releases give the reason no heading.
_EVICTION_REASON = re.compile(rb"(?:\n\tReason: |Received By Job\n\t(?!Reason: |Partitionable |\())(.*)")
_SLOT = re.compile(rb"\n\tSlotName: (.+)")
_ALIAS = re.compile(rb"alias=([^&>\n]+)")
_ADDRESS = re.compile(rb"host: <([^?<>\n]+):\d+")
_SLOT_MEMORY = re.compile(rb"\n\tMemory = (\d{1,10})")
_SLOT_DISK = re.compile(rb"\n\tDisk = (\d{1,12})")
_SLOT_CPUS = re.compile(rb"\n\tCpus = ([1-9]\d{0,5})")
_DURATION = re.compile(rb" (\d+) (\d\d):(\d\d):(\d\d)")


def _node(text: bytes) -> str:
    """Return the DAG node that an event names, or ""."""
    # Since 25.11 a submit event has `[ DAGNodeName = "a"; … ]`. All other events have `DAG Node: a`.
    _, found, rest = text.partition(b'DAGNodeName = "')
    if found:
        return rest.partition(b'"')[0].decode("utf-8", "surrogateescape")
    rest = text.partition(b"DAG Node: ")[2]
    return rest.partition(b"\n")[0].decode("utf-8", "surrogateescape")


def _exit(text: bytes) -> Exit | None:
    match = _EXIT.search(text)
    return Exit(int(match[2]), by_signal=match[1] == b"signal") if match else None


def _reason(text: bytes) -> str:
    """Return the line under an event's heading."""
    body = text.partition(b"\n")[2]
    return body.partition(b"\n")[0].strip().decode(errors="replace")


@functools.lru_cache(maxsize=4096)
def _machine_name(name: bytes) -> str:
    """Return the machine in a name such as ``slot1_2@glidein_7@node3``, as one string for all its tries."""
    return sys.intern(name.rpartition(b"@")[2].decode(errors="replace"))


@functools.lru_cache(maxsize=4096)
def cpu_seconds_in(line: bytes) -> int:
    """Add up a line such as ``Usr 0 00:01:05, Sys 0 00:00:02``."""
    total = 0
    for days, hours, minutes, seconds in _DURATION.findall(line):
        total += ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds)
    return total


@functools.lru_cache(maxsize=1 << 14)
def _usage_and_request(row: bytes, has_share: bool) -> tuple[int | None, int | None]:
    """Read a row of the table of resources. Its cells are the usage if known, the request, and the share.

    The table has no column of shares if the job's shadow had to reconnect, as after a restart of the schedd.
    """
    cells = row.partition(b"\n")[0].partition(b":")[2].split()
    if has_share:
        cells = cells[:-1]
    # A cell that is no number must not cost us the rest of the event, which says how the job ended.
    wholes = [cell.partition(b".")[0] for cell in cells]
    numbers = [int(whole) if whole.isdigit() else None for whole in wholes]
    usage = numbers[0] if len(numbers) >= 2 else None
    request = numbers[-1] if numbers else None
    return usage, request


def _resources(text: bytes) -> Resources:
    resources = Resources()
    start = text.find(b"\tUsr ")
    if start > 0:
        resources.cpu_seconds = cpu_seconds_in(text[start : start + 40])
    has_share = b" Allocated" in text
    start = text.rfind(b"   Cpus ")
    if start > 0:
        resources.cpus = _usage_and_request(text[start : start + _ROW_WIDTH], has_share)[1]
    start = text.rfind(b"   Memory (MB)")
    if start > 0:
        sample, resources.request = _usage_and_request(text[start : start + _ROW_WIDTH], has_share)
        resources.sampled_memory = sample or None  # A job that ends before it is first sampled shows 0.
    return resources


def _last_heading(text: bytes, start: int) -> int | None:
    """Return where the last heading in a text begins, at or after ``start``."""
    found = None
    # This is ten times as quick as looking for a heading.
    for end in _END_OF_HEADING.finditer(text, start):
        begins = text.rfind(b"(", max(start, end.start() - 40), end.start()) - len(b"000 ")
        if begins >= start and _HEADING.match(text, begins):
            found = begins
    return found


class EventParser:
    """Parses one log, and counts what it cannot make sense of.

    Parameters
    ----------
    clock : `Clock` or `None`
        The reader of the log's times. With `None`, events get only the fields
        that decide a job's state, which takes half the time.

    Attributes
    ----------
    offset : `int`
        Where the last whole event ends. The next `read` starts here.
    whole : `int`
        The number of events that were read to their end.
    torn : `int`
        The places where part of an event is lost, as after a full disk.
    glued_ends : `set`
        The jobs whose end came right after such a place. We read that event,
        but DAGMan drops it, and then waits for the job for ever.
    strange : `int`
        The whole events whose text is not in a form that we know.
    headless : `int`
        Those of them that lack a heading. DAGMan cannot read these either.
    nameless : `int`
        The submit events that name no DAG node.
    rest : `bytes`
        What follows the last whole event.
    """

    def __init__(self, clock: Clock | None) -> None:
        self._clock = clock
        self.offset = 0
        self.whole = 0
        self.torn = 0
        self.glued_ends: set[JobKey] = set()
        self.strange = 0
        self.headless = 0
        self.nameless = 0
        self.rest = b""
        self._parsers: dict[bytes, Callable[[JobKey, bytes], Event]] = {
            b"000 (": self._submitted,
            b"001 (": self._started,
            b"002 (": self._interrupted,  # The executable could not be started.
            b"004 (": self._interrupted,  # Evicted, or requeued after a failure.
            b"005 (": self._ended,
            b"007 (": self._interrupted,  # The shadow failed.
            b"008 (": self._text_of_job,
            b"009 (": self._removed,
            b"010 (": self._suspended,
            b"011 (": self._suspended,  # It goes on.
            b"012 (": self._held,
            b"013 (": self._released,
            b"016 (": self._post_ended,
            b"024 (": self._interrupted,  # The connection to the machine was lost for good.
            b"034 (": self._pre_skipped,
        }

    def read(self, stream: BinaryIO) -> Iterator[list[Event]]:
        """Yield the events after `offset`, a batch at a time."""
        stream.seek(self.offset)
        self.rest = b""
        while data := stream.read(_CHUNK):
            if data[0] == 0 and data.count(0) == len(data):  # Nothing before a hole is of any use.
                self.rest = b"\0"
                skip_hole(stream)
                continue
            chunk = self.rest + data
            texts = chunk.split(SEPARATOR)
            self.rest = texts.pop()
            if texts:
                self.offset = stream.tell() - len(self.rest)
                self.whole += len(texts)
                yield self._parse_usual(texts, chunk) or self._parse_with_care(texts)
            if len(self.rest) > _LONGEST_EVENT:
                # No event is that long, so treat it like a hole, to keep the memory bounded.
                self.rest = b"\0" + self.rest[-_CHUNK:]

    def rest_is_part_of_an_event(self) -> bool:
        """Say whether `rest` can be an event that is still being written, or was cut off."""
        text = self.rest.strip(b"\0")
        return not text or (text[:3].isdigit() and len(_HEADING.findall(text)) <= 1)

    def _parse_usual(self, texts: list[bytes], chunk: bytes) -> list[Event] | None:
        """Parse events the quick way, or return `None` if anything about them is unusual."""
        # Counting the headings of a whole chunk is much quicker than searching each event for a second one.
        headings = chunk.count(_AFTER_CLUSTER, 0, len(chunk) - len(self.rest))
        if headings != len(texts) or 0 in chunk:
            return None
        parsers, counts_before = self._parsers, (self.strange, self.nameless)
        try:
            return [parsers[text[:5]](int(text[5 : text.index(_AFTER_CLUSTER)]), text) for text in texts]
        except (KeyError, ValueError):
            self.strange, self.nameless = counts_before
            return None

    def _parse_with_care(self, texts: list[bytes]) -> list[Event]:
        """Parse events of any kind, id and time format, and find the way back in after damage."""
        result = []
        for text in texts:
            torn_before = self.torn
            heading = self._heading_after_damage(text)
            if heading is None:
                continue
            job = events.job_key(int(heading[2]), int(heading[3]), int(heading[4]))
            parser = self._parsers.get(heading[1])
            if parser is None:  # It does not bear on a job's state, or is newer than this plugin.
                self.strange += int(heading[1][:3]) > _HIGHEST_EVENT_NUMBER
                continue
            try:
                event = parser(job, heading.string)
            except ValueError:
                self.strange += 1
                event = events.Unreadable(job)
            is_end = isinstance(event, events.Ended | events.Removed | events.PostEnded)
            if is_end and self.torn > torn_before:
                self.glued_ends.add(job)
            result.append(event)
        return result

    def _heading_after_damage(self, text: bytes) -> re.Match[bytes] | None:
        """Find the event that a text ends with, though half an event or a hole may come before it."""
        after_hole = text.rfind(b"\0") + 1
        if text.startswith(b"008 (") and not after_hole and b"\n" not in text:
            return _HEADING.match(text)  # A job wrote this line, and may have put a heading into it.
        start = _last_heading(text, after_hole)
        if start is None:
            if after_hole:
                self.torn += 1
            else:
                self.strange += 1
                self.headless += 1
            return None
        if text[:start].strip():
            self.torn += 1
        return _HEADING.match(text[start:])

    def _time(self, text: bytes) -> float:
        return self._clock.time(text) if self._clock else 0.0

    def _submitted(self, job: JobKey, text: bytes) -> Event:
        node = _node(text)
        if not node:
            self.nameless += 1
        if self._clock is None:
            return events.Submitted(job, node)
        return events.Submitted(job, node, self._clock.time(text))

    def _started(self, job: JobKey, text: bytes) -> Event:
        if self._clock is None:
            return events.Started(job)
        machine = _SLOT.search(text) or _ALIAS.search(text) or _ADDRESS.search(text)
        memory, cpus, disk = _SLOT_MEMORY.search(text), _SLOT_CPUS.search(text), _SLOT_DISK.search(text)
        return events.Started(
            job,
            self._clock.time(text),
            _machine_name(machine[1]) if machine else "",
            int(memory[1]) if memory else None,
            int(cpus[1]) if cpus else None,
            int(disk[1]) if disk else None,
        )

    def _text_of_job(self, job: JobKey, text: bytes) -> Event:
        if self._clock is None:
            return events.Measured(job) if measurements.LINE.search(text) else events.Remark(job)
        measurement = measurements.read_measurement(text)
        return events.Measured(job, measurement) if measurement else events.Remark(job)

    def _ended(self, job: JobKey, text: bytes) -> Event:
        ending = events.SUCCESS if text.find(_USUAL_SUCCESS, 0, _END_OF_USUAL_SUCCESS) > 0 else _exit(text)
        if ending is None:
            raise ValueError("The event does not say how the job ended.")
        if self._clock is None:
            return events.Ended(job, ending)
        return events.Ended(job, ending, self._clock.time(text), _resources(text))

    def _interrupted(self, job: JobKey, text: bytes) -> Event:
        is_fault = not text.startswith(b"004 (")
        reason = _reason(text) if is_fault else ""
        ending = _exit(text)
        if not ending and (stated := _EVICTION_REASON.search(text)):
            reason = stated[1].decode(errors="replace")
        failed_transfer = None
        codes = _EVICTION_CODES.search(text)
        if codes and reason and int(codes[1]) in TRANSFER_HOLDS:
            failed_transfer = Hold(int(codes[1]), int(codes[2]), reason)
        resources = _resources(text) if self._clock else None
        return events.Interrupted(job, ending, failed_transfer, self._time(text), resources, is_fault, reason)

    def _suspended(self, job: JobKey, text: bytes) -> Event:
        return events.Suspended(job, text.startswith(b"010 ("), self._time(text))

    def _held(self, job: JobKey, text: bytes) -> Event:
        codes = _HOLD_CODES.search(text)
        if codes is None:
            self.strange += 1
            return events.Held(job, Hold(0, 0, _reason(text)), self._time(text))
        return events.Held(job, Hold(int(codes[1]), int(codes[2]), _reason(text)), self._time(text))

    def _released(self, job: JobKey, text: bytes) -> Event:
        return events.Released(job, Release(_reason(text)), self._time(text))

    def _removed(self, job: JobKey, text: bytes) -> Event:
        return events.Removed(job, Removal(_reason(text)), self._time(text))

    def _post_ended(self, job: JobKey, text: bytes) -> Event:
        node, ending = _node(text), _exit(text)
        if not node or ending is None:
            raise ValueError("The event does not say whose script ended, or how.")
        return events.PostEnded(job, node, ending, self._time(text))

    def _pre_skipped(self, job: JobKey, text: bytes) -> Event:
        node = _node(text)
        if not node:
            raise ValueError("The event names no node.")
        return events.PreSkipped(job, node)
