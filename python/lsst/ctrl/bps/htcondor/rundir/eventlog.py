"""The state of each job, according to one event log."""

from __future__ import annotations

import dataclasses
import os
import re
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from . import events
from .events import STARTED, SUCCESS, TERMINATED, Hold

PENDING, RUNNING, HELD = WmsStates.PENDING, WmsStates.RUNNING, WmsStates.HELD
SUCCEEDED, FAILED, DELETED = WmsStates.SUCCEEDED, WmsStates.FAILED, WmsStates.DELETED
ENDED = (SUCCEEDED, FAILED, DELETED)

_HEADING = re.compile(rb"(\d{3}) \((-?\d+\.-?\d+\.-?\d+)\) ")
_NAMING_A_NODE = {events.SUBMITTED, events.POST_ENDED, events.SKIPPED}
_BY_POLICY = re.compile(r"PeriodicRemove|PERIODIC_REMOVE|TimerRemove")


@dataclasses.dataclass(slots=True)
class Trace:
    """What the events of one HTCondor job add up to."""

    key: bytes
    state: WmsStates = PENDING
    exit_code: int | None = None
    """Of the last attempt: its code, or its signal's number."""

    by_signal: bool = False
    hold: Hold | None = None
    """The hold that it is in, or that it was removed from."""

    removal: str = ""
    post: int | None = None
    """The exit code of its POST script."""

    @property
    def id(self) -> str:
        """``cluster.proc``."""
        return events.job_id(self.key)


def _advance(trace: Trace, code: bytes, event: bytes) -> bool:
    """Apply an event, if it is whole. Several daemons log, not always in order."""
    if code == STARTED:
        trace.state, trace.exit_code, trace.hold = RUNNING, None, None
    elif code == TERMINATED:
        if not (ending := events.ending_of(event)):
            return False
        trace.exit_code, trace.by_signal = ending
        trace.state, trace.hold = FAILED if trace.exit_code or trace.by_signal else SUCCEEDED, None
    elif code == events.HELD:
        trace.state, trace.hold = HELD, events.hold_of(event)
        trace.exit_code, trace.by_signal = trace.hold.exit_code, "signal" in trace.hold.reason
    elif code == events.RELEASED and trace.state is HELD:
        trace.state, trace.hold = PENDING, None
    elif code == events.ABORTED:
        trace.removal = events.reason_of(event)
        trace.state = FAILED if _BY_POLICY.search(trace.removal) else DELETED
    elif code in events.INTERRUPTIONS and trace.state is RUNNING:
        trace.state = PENDING
    return True


class EventLog:
    """A log that can be followed: each `update` reads only what is new.

    A schedd that crashes may run a job again whose end it has logged. For a
    node, DAGMan goes by the first end; ``last_end_counts`` is for DAGMan itself.
    """

    def __init__(self, path: Path, last_end_counts: bool = False) -> None:
        self.path, self._last_end_counts = path, last_end_counts
        self._reset(None)

    def _reset(self, inode: int | None) -> None:
        self._inode, self._garbled = inode, False
        self.offset = 0
        """Where the last whole event ends."""

        self.by_key: dict[bytes, Trace] = {}
        self.by_node: dict[str, Trace] = {}
        self.problem = ""

    def update(self) -> EventLog:
        """Read the events that were added, and note any damage."""
        try:
            with open(self.path, "rb") as stream:
                status = os.fstat(stream.fileno())
                if status.st_ino != self._inode or status.st_size < self.offset:
                    self._reset(status.st_ino)
                stream.seek(self.offset)
                for batch in events.chunks(stream):
                    self._apply(batch)
                self.offset = stream.tell()
        except OSError:
            self._reset(None)
            self.problem = "is missing or unreadable"
            return self
        if self._garbled:
            self.problem = "has events that cannot be read"
        else:
            self.problem = "is cut off" if status.st_size > self.offset else "" if self.offset else "is empty"
        return self

    def _apply(self, batch: list[bytes]) -> None:
        """Apply events. Those of a job that just succeeds take a short cut."""
        by_key = self.by_key
        for event in batch:
            code, key = event[:3], event[5 : event.find(b")")]
            trace = by_key.get(key)
            if trace is None or code in _NAMING_A_NODE:
                self._introduce(event)
            elif code == STARTED and trace.state is PENDING and trace.exit_code is None:
                trace.state = RUNNING
            elif code == TERMINATED and trace.state is RUNNING and SUCCESS in event:
                trace.state, trace.exit_code = SUCCEEDED, 0
            elif trace.state not in ENDED or (
                self._last_end_counts and code == STARTED and not trace.removal
            ):
                self._garbled |= not _advance(trace, code, event)

    def _introduce(self, event: bytes) -> None:
        """Apply an event that names a node, or whose job is not yet known."""
        if not (match := _HEADING.match(event) or _HEADING.match(event := event.lstrip(b"\0\n"))):
            self._garbled = True
            return
        code, key = match.groups()
        if code == events.SUBMITTED:
            self.by_key.pop(key, None)  # Another schedd may reuse an id; the order must show it.
            self.by_key[key] = self.by_node[events.node_of(event)] = Trace(key)
        elif code == events.POST_ENDED:
            trace = self.by_node.setdefault(events.node_of(event), Trace(key, FAILED))
            trace.post = (events.ending_of(event) or (1, False))[0]
        elif code == events.SKIPPED:
            self.by_node[events.node_of(event)] = Trace(key, WmsStates.PRUNED)
        elif (trace := self.by_key.setdefault(key, Trace(key))).state not in ENDED:
            self._garbled |= not _advance(trace, code, event)
