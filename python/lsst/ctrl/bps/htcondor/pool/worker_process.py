"""Starting, asking and ending the child process whose program is ``worker.py``."""

from __future__ import annotations

import contextlib
import multiprocessing
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any

from ..errors import PluginError, UnreachableError
from .environment import inheritable_variables
from .faults import Transient, classify

WAIT_SLICE = 0.2
"""The longest single wait, in seconds. Ctrl-C does not end a wait if the kernel
gives the signal to another thread, so long waits are made of short ones."""


class WorkerProcess:
    """A child process with the bindings in it."""

    def __init__(self) -> None:
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, its_end = multiprocessing.Pipe()
        with its_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
                stdin=its_end.fileno(),
                stdout=self._printed,
                stderr=self._printed,
                env=inheritable_variables(),
            )

    def ask(
        self,
        daemon: str,
        call: str,
        arguments: dict[str, Any],
        end: float,
        cancelled: threading.Event,
        keep_open: Sequence[int],
    ) -> Any:
        """Have the child make a call, and return its result. `Guard.once` describes the errors.

        The child holds the descriptors in ``keep_open`` until the call has ended.
        """
        # If the child has died, reading from it will show why.
        with contextlib.suppress(ConnectionError):
            self._connection.send((call, arguments, max(0.0, end - time.monotonic()), len(keep_open)))
            for descriptor in keep_open:
                send_handle(self._connection, descriptor, self._process.pid)
        while not self._connection.poll(min(WAIT_SLICE, end - time.monotonic())):
            if cancelled.is_set():
                raise UnreachableError("The call was cancelled.")
            if time.monotonic() >= end:
                raise Transient("it accepts connections but does not reply")
        try:
            error_kind, answer = self._connection.recv()
        except (EOFError, OSError):
            died_of_a_signal = self._process.wait() < 0
            if died_of_a_signal:
                raise Transient("the bindings crashed") from None
            raise PluginError(f"HTCondor's Python bindings do not work: {self._last_printed()}") from None
        if error_kind:
            raise classify(daemon, error_kind, answer, self._last_printed())
        return answer

    def _last_printed(self) -> str:
        self._printed.seek(0)
        return self._printed.read().decode(errors="replace").strip()[-500:]

    def close(self) -> None:
        """End the child, wait for it, and close its files."""
        with self._printed, self._connection, self._process:
            self._process.kill()
