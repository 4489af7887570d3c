"""HTCondor's event logs, as bytes: several times faster than its own reader."""

from __future__ import annotations

import dataclasses
import datetime
import re
import signal
from collections.abc import Iterator
from typing import BinaryIO

from .. import conventions

SUBMITTED, STARTED, EVICTED, TERMINATED = b"000", b"001", b"004", b"005"
ABORTED, HELD, RELEASED, POST_ENDED, SKIPPED = b"009", b"012", b"013", b"016", b"034"
INTERRUPTIONS = (b"002", EVICTED, b"007", b"024")

SUCCESS = b"Normal termination (return value 0)"
SEPARATOR = b"\n...\n"
_CHUNK = 1 << 17  # Small enough to stay in the processor's cache.
_ENDING = re.compile(rb"ormal termination \((return value|signal) (\d+)\)")
_HOLD = re.compile(rb"\n\t(.*)\n\tCode (-?\d+) Subcode (-?\d+)")
_HELD_EXIT = re.compile(r"signal (\d+)|code \(?(\d+)")
_TIME = re.compile(rb"(?:(\d{4})-|(?=\d\d/))(\d\d)[-/](\d\d)(?:/(\d\d))?[ T](\d\d):(\d\d):\d\d(?:\.\d+)?(Z?)")


@dataclasses.dataclass(frozen=True, slots=True)
class Hold:
    """Why a job was held."""

    code: int
    subcode: int
    reason: str

    @property
    def is_memory(self) -> bool:
        """Whether the job ran out of memory, as far as can be told."""
        return (self.code, self.subcode) in conventions.MEMORY_HOLDS

    @property
    def is_crash(self) -> bool:
        """Whether the ladder took for memory a signal that no killer sends."""
        return self.exit_code is not None and self.exit_code % 128 not in (signal.SIGKILL, signal.SIGTERM)

    @property
    def exit_code(self) -> int | None:
        """The signal or exit code, if it was the job's end that caused this."""
        if (self.code, self.subcode) == conventions.SIGNAL_HOLD and (match := _HELD_EXIT.search(self.reason)):
            return int(match[1] or match[2])
        return None


def chunks(stream: BinaryIO) -> Iterator[list[bytes]]:
    """Yield whole events a batch at a time, and stop at the end of the last."""
    rest = b""
    while data := stream.read(max(_CHUNK, len(rest))):
        events = (rest + data).split(SEPARATOR)
        rest = events.pop()
        yield events
    stream.seek(-len(rest), 1)


def job_id(key: bytes) -> str:
    """Return ``cluster.proc``."""
    cluster, proc, _ = key.split(b".")
    return f"{int(cluster)}.0" if proc == b"000" else f"{int(cluster)}.{int(proc)}"


def node_of(event: bytes) -> str:
    """Return the DAG node that an event names, or ""."""
    name = event.partition(b"DAG Node: ")[2].partition(b"\n")[0]
    if not name:  # Since 25.11, a submit event names it in a ClassAd.
        name = event.partition(b'DAGNodeName = "')[2].partition(b'"')[0]
    return name.decode(errors="surrogateescape")


def ending_of(event: bytes) -> tuple[int, bool] | None:
    """Return the exit code or signal in an event, and whether it is a signal."""
    match = _ENDING.search(event)
    return (int(match[2]), match[1] == b"signal") if match else None


def hold_of(event: bytes) -> Hold:
    """Return what a hold event says."""
    match = _HOLD.search(event)
    return (
        Hold(int(match[2]), int(match[3]), match[1].decode(errors="replace"))
        if match
        else Hold(0, 0, reason_of(event))
    )


def reason_of(event: bytes) -> str:
    """Return the line under an event's heading."""
    return event.partition(b"\n")[2].partition(b"\n")[0].strip().decode(errors="replace")


class Clock:
    """Reads the times of one log's events, to the second.

    Parameters
    ----------
    written : `float`
        When the log was last written. The old date format has no year.
    """

    def __init__(self, written: float) -> None:
        self._last = datetime.datetime.fromtimestamp(written) + datetime.timedelta(days=1)
        self._minutes: dict[bytes, float] = {}

    def _minute(self, stamp: bytes) -> float:
        if not (match := _TIME.match(stamp)):
            raise ValueError(f"no time in {stamp!r}")
        month, day, hour, minute = map(int, match.group(2, 3, 5, 6))
        year = int(match[1] or 0) or (2000 + int(match[4]) if match[4] else 0)
        year = year or self._last.year - ((month, day) > (self._last.month, self._last.day))
        zone = datetime.UTC if match[7] else None
        return datetime.datetime(year, month, day, hour, minute, tzinfo=zone).timestamp()

    def time(self, event: bytes) -> float:
        """Return an event's time, or raise `ValueError`."""
        start, colon = event.find(b")") + 2, event.find(b":")
        minute = self._minutes.get(event[start : colon + 3])
        if minute is None:
            minute = self._minutes[event[start : colon + 3]] = self._minute(event[start : start + 30])
        return minute + int(event[colon + 4 : colon + 6])
