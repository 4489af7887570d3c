"""Noticing that a job makes no progress, and stopping it."""

import contextlib
import os
import resource
import signal
import time

from .interface import HANG_MARK
from .process_tree import ProcessTree, number_in, read


class HangWatch:
    """Watches the processes of a tree for progress."""

    def __init__(self, tree: ProcessTree, timeout: int) -> None:
        self._tree, self._timeout = tree, timeout
        self._time, self._quiet = time.monotonic(), 0.0
        self._used = (0, 0)

    def is_hung(self) -> bool:
        """Say whether nothing has moved for the timeout."""
        now = time.monotonic()
        if now < self._time + 1:
            return False
        self._quiet, self._time = self._quiet + min(3, now - self._time), now
        ticks = moved = 0
        for pid in self._tree.processes:
            ticks += sum(map(int, read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:15]))
            io = b"\n" + read(f"/proc/{pid}/io")
            moved += number_in(io, b"rchar") + number_in(io, b"wchar")
        if abs(ticks - self._used[0]) > self._timeout / 2 or moved != self._used[1]:
            self._used, self._quiet = (ticks, moved), 0.0
        return self._quiet >= self._timeout

    def stop(self) -> None:
        """Have each Python process print its stacks, and kill all."""
        os.write(2, f"\n{HANG_MARK} Nothing has moved for {self._timeout} seconds.\n".encode())
        for number in (signal.SIGSTOP, signal.SIGABRT, signal.SIGCONT, signal.SIGKILL):
            for pid in self._tree.processes:
                with contextlib.suppress(OSError):
                    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
                    os.kill(pid, number)
            time.sleep(0.3)
