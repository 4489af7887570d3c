"""Starting, asking and ending the child process whose program is ``worker.py``."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import classad2

from ..errors import PluginError
from .environment import is_too_long
from .faults import Transient

WAIT_SLICE = 0.2
"""The longest single wait, in seconds. Ctrl-C does not end a wait if the kernel
gives the signal to another thread, so long waits are made of short ones."""


def _restore_expression(value: dict[str, Any]) -> Any:
    if "$expression" in value:
        return classad2.ExprTree(value["$expression"])
    return value


def decode(line: bytes) -> Any:
    """Return a worker's answer, with its ClassAd expressions restored."""
    return json.loads(line, object_hook=_restore_expression)


class WorkerProcess:
    """A child process with the bindings in it.

    Parameters
    ----------
    keep_open : `tuple` [`int`, ...]
        File descriptors that the child holds open for as long as it lives.
    """

    def __init__(self, keep_open: tuple[int, ...]) -> None:
        self._printed = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._printed,
            env={name: value for name, value in os.environ.items() if not is_too_long(name, value)},
            pass_fds=keep_open,
            bufsize=0,
        )

    def ask(self, call: str, arguments: dict[str, Any], timeout: float) -> Any:
        """Have the child make a call, and return its answer.

        Raises
        ------
        Transient
            Raised if there is no answer in ``timeout`` seconds, or the child crashed.
        PluginError
            Raised if the child could not start.
        """
        assert self._process.stdin
        end = time.monotonic() + timeout
        request = json.dumps({"call": call, "arguments": arguments, "timeout": timeout})
        # If the child has died, reading from it will show why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{request}\n".encode())

        parts = [self._read(end)]
        while not parts[-1].endswith(b"\n"):
            parts.append(self._read(end))
        return decode(b"".join(parts))

    def _read(self, end: float) -> bytes:
        """Return the next part of an answer, waiting for it until ``end``."""
        assert self._process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            while not selector.select(min(WAIT_SLICE, end - time.monotonic())):
                if time.monotonic() >= end:
                    raise Transient("it accepts connections but does not reply")
        part = os.read(self._process.stdout.fileno(), 1 << 20)
        if part:
            return part
        died_of_a_signal = self._process.wait() < 0
        if died_of_a_signal:
            raise Transient("the bindings crashed")
        raise PluginError(f"HTCondor's Python bindings do not work: {self.printed()}")

    def printed(self) -> str:
        """Return the end of what the child has printed."""
        self._printed.seek(0)
        return self._printed.read().decode(errors="replace").strip()[-500:]

    def kill(self) -> None:
        """End the child. Another thread may be waiting for its answer."""
        self._process.kill()

    def close(self) -> None:
        """End the child, wait for it, and close its files."""
        # Leaving a Popen's block closes its pipes and waits for it.
        with self._printed, self._process:
            self.kill()
