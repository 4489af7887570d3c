"""The supervisor's loop: it reads the run, and hands each reading to the threads of its duties."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import PluginError
from ..rundir.events.try_follower import TryFollower
from ..rundir.layout import find_layout
from ..rundir.states.run_status import read_status
from ..rundir.supervisor_files import DutyName, Heartbeat, write_heartbeat
from ..text import mask_passwords
from .duty import SECONDS_BETWEEN_LOOKS, Duty, Look

_LOG = logging.getLogger(__name__)

# The parts of one core that the reading and each duty may use. With four duties they add up to 5 %.
_SHARE_OF_READING = 0.02
_SHARE_OF_A_DUTY = 0.0075

# A job that is held for the supervisor's verdict waits only 90 s for it.
_LONGEST_REST = 30.0

# A reading that comes this much before a duty is due is shown to it all the same.
_SLACK = 0.5


_SECONDS_BETWEEN_HEARTBEATS = 10.0
# Reports say that the supervisor hangs if a heartbeat is this late, on top of four times its usual gap.
_SECONDS_LATE = 20.0
# The first reading of a large run takes far longer than any other.
_SECONDS_FOR_FIRST_READING = 300.0

# Reports say that a duty is not done if this many looks in a row have failed, or if one has taken this long.
_FAULTS_IN_A_ROW = 3
_LONGEST_LOOK = 600.0


def rest_after(cpu_seconds: float, share: float, interval: float) -> float:
    """Return how long to rest after some work, so that it takes no more than a share of one core."""
    return max(interval, min(cpu_seconds / share, _LONGEST_REST))


class _Work:
    """How the reading, or one duty, is getting on."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._begun: float | None = None
        self._faults_in_a_row = 0
        self._error = ""

    def do(self, step: Callable[[], object]) -> float:
        """Do one step, and return its CPU time. An error is logged, but not again and again."""
        self._begun, start = time.monotonic(), time.thread_time()
        try:
            step()
            self._faults_in_a_row, self._error = 0, ""
        except Exception as error:
            is_bug = not isinstance(error, PluginError | OSError)
            text = mask_passwords(f"{type(error).__name__}: {error}" if is_bug else str(error))
            if text != self._error:
                _LOG.warning("A look for %s failed: %s", self._name, text, exc_info=is_bug)
            self._faults_in_a_row, self._error = self._faults_in_a_row + 1, text
        self._begun = None
        return time.thread_time() - start

    def fault(self) -> str:
        """Return what is wrong, or ""."""
        begun = self._begun
        if begun is not None and time.monotonic() - begun > _LONGEST_LOOK:
            return f"one look has taken over {_LONGEST_LOOK:.0f} s"
        return self._error if self._faults_in_a_row >= _FAULTS_IN_A_ROW else ""


class Supervisor:
    """Follows one run.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    duties : `~collections.abc.Mapping` [`DutyName`, `Duty`]
        What it does.
    """

    def __init__(self, root: Path, duties: Mapping[DutyName, Duty]) -> None:
        self._root = root
        self._duties = duties
        self._follower = TryFollower()
        self._reading = _Work("the run's logs")
        self._work = {name: _Work(name) for name in duties}
        self._latest: Look | None = None
        self._has_read = threading.Condition()
        self._is_over = False

    def follow(self) -> None:
        """Do the duties until the run is over. The supervisor is usually removed before that."""
        for name in self._duties:
            threading.Thread(target=self._do, args=(name,), name=name, daemon=True).start()
        self._beat(_SECONDS_FOR_FIRST_READING)
        last_beat = -math.inf
        try:
            while True:
                begun = time.monotonic()
                cpu_seconds = self._reading.do(self._read)
                if self._is_over:
                    return
                interval = min([SECONDS_BETWEEN_LOOKS, *(duty.interval for duty in self._duties.values())])
                rest, now = rest_after(cpu_seconds, _SHARE_OF_READING, interval), time.monotonic()
                if now + rest - last_beat > _SECONDS_BETWEEN_HEARTBEATS:
                    self._beat(_SECONDS_LATE + _SECONDS_BETWEEN_HEARTBEATS + 4 * (now - begun + rest))
                    last_beat = now
                time.sleep(rest)
        finally:
            with self._has_read:
                self._is_over = True
                self._has_read.notify_all()

    def _beat(self, seconds_to_next: float) -> None:
        """Give a sign of life, which also says which duties are not being done."""
        faults = {name: self._reading.fault() or work.fault() for name, work in self._work.items()}
        now = time.time()
        heartbeat = Heartbeat(
            now, now + seconds_to_next, {name: each for name, each in faults.items() if each}
        )
        with contextlib.suppress(OSError):  # The duties may still work, as on a full disk.
            write_heartbeat(self._root, heartbeat)

    def _read(self) -> None:
        layout = find_layout(self._root)
        status = read_status(layout)
        if status.is_over:
            self._is_over = True
            return
        jobs = self._follower.jobs_by_label(layout)
        with self._has_read:
            self._latest = Look(layout, status, jobs, self._follower.version, self._follower.files)
            self._has_read.notify_all()

    def _next_look(self, due: float) -> Look | None:
        """Wait for a reading that is fresh at some time or later. Return `None` if the run is over."""
        with self._has_read:
            self._has_read.wait_for(lambda: self._is_over or (self._latest and time.monotonic() >= due))
            return None if self._is_over else self._latest

    def _do(self, name: DutyName) -> None:
        """Show one duty the newest reading, again and again."""
        duty, due = self._duties[name], 0.0
        while look := self._next_look(due):
            begun = time.monotonic()
            cpu_seconds = self._work[name].do(functools.partial(duty.look, look))
            del look  # It may be the last reference to the jobs of an earlier reading.
            due = begun + rest_after(cpu_seconds, _SHARE_OF_A_DUTY, duty.interval) - _SLACK
