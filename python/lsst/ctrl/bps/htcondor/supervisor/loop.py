"""The supervisor's loop: it reads the run, and hands each reading to the threads of its duties."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from ..errors import PluginError
from ..rundir.events.try_follower import TryFollower
from ..rundir.layout import find_layout
from ..rundir.states.run_status import read_status
from ..rundir.supervisor_files import DutyName
from .duty import SECONDS_BETWEEN_LOOKS, Duty, Look

_LOG = logging.getLogger(__name__)

# The parts of one core that the reading and each duty may use. With three duties they add up to 5 %.
_SHARE_OF_READING = 0.02
_SHARE_OF_A_DUTY = 0.01

# A job that is held for the supervisor's verdict waits only two minutes for it.
_LONGEST_REST = 30.0

# A reading that comes this much before a duty is due is shown to it all the same.
_SLACK = 0.5


def rest_after(cpu_seconds: float, share: float, interval: float) -> float:
    """Return how long to rest after some work, so that it takes no more than a share of one core."""
    return max(interval, min(cpu_seconds / share, _LONGEST_REST))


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
        self._latest: Look | None = None
        self._has_read = threading.Condition()
        self._is_over = threading.Event()

    def follow(self) -> None:
        """Do the duties until the run is over. DAGMan usually stops the supervisor before that."""
        for name in self._duties:
            threading.Thread(target=self._do, args=(name,), name=name, daemon=True).start()
        while not self._is_over.is_set():
            start = time.thread_time()
            try:
                self._read()
            except (PluginError, OSError) as error:
                _LOG.warning("The run could not be read, and the next look will make up for it: %s", error)
            interval = min(SECONDS_BETWEEN_LOOKS, *(duty.interval for duty in self._duties.values()))
            self._is_over.wait(rest_after(time.thread_time() - start, _SHARE_OF_READING, interval))

    def _read(self) -> None:
        layout = find_layout(self._root)
        status = read_status(layout)
        if status.is_over:
            self._is_over.set()
            return
        jobs = self._follower.jobs_by_label(layout)
        with self._has_read:
            self._latest = Look(layout, status, jobs, self._follower.version)
            self._has_read.notify_all()

    def _do(self, name: DutyName) -> None:
        """Show one duty the newest reading, again and again."""
        duty, due = self._duties[name], 0.0
        while True:
            with self._has_read:
                self._has_read.wait_for(lambda: self._latest)
                while time.monotonic() < due:
                    self._has_read.wait()
                look = self._latest
            assert look
            begun, start = time.monotonic(), time.thread_time()
            try:
                duty.look(look)
            except Exception as error:
                is_bug = not isinstance(error, PluginError | OSError)
                _LOG.warning("A look for %s failed: %s", name, error, exc_info=is_bug)
            del look  # It may be the last reference to the jobs of an earlier reading.
            due = begun + rest_after(time.thread_time() - start, _SHARE_OF_A_DUTY, duty.interval) - _SLACK
