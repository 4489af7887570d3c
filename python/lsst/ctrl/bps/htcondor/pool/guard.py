"""The one guard around the daemons: retries, a deadline, typed failures."""

from __future__ import annotations

import contextlib
import json
import logging
import math
import os
import re
import selectors
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar

import classad2
import tenacity

from ..errors import BadInputError, DeniedError, PluginError, UnreachableError

DEADLINE_VARIABLE = "BPS_HTCONDOR_DEADLINE"
DEFAULT_DEADLINE = 120.0

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")

# The bindings raise one class for everything; only the text tells faults apart.
_DENIED = re.compile(
    r"SECMAN:2010|DENIED|[Pp]ermission denied|not authorized|not allowed|[Ss]ubmit requirement"
)
_WRONG = re.compile(r"Failed to create job ad")


class Transient(Exception):
    """A failure that the next try may not have."""


def deadline_seconds() -> float:
    """Return the time that one service call may spend on daemons."""
    text = os.environ.get(DEADLINE_VARIABLE, "").strip()
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(text or DEFAULT_DEADLINE)) < 1e6:
            return seconds
    raise BadInputError(f"{DEADLINE_VARIABLE} must be a positive number of seconds, not {text!r}.")


def classify(daemon: str, kind: str, text: str) -> Exception:
    """Return our error for one of the bindings'."""
    text = " ".join(text.split())
    if _DENIED.search(text):
        return DeniedError(f"Permission denied by {daemon}: {text}")
    if kind in ("HTCondorException", "NotListed", "RuntimeError") and not _WRONG.search(text):
        return Transient(text or "its reply was cut short")
    return BadInputError(f"HTCondor rejected the request to {daemon}: {text or kind}")


def decode(line: bytes) -> Any:
    """Return a worker's answer, with its ClassAd expressions restored."""
    return json.loads(
        line, object_hook=lambda v: classad2.ExprTree(v["$expression"]) if "$expression" in v else v
    )


class _Worker:
    """A child process with the bindings in it."""

    def __init__(self, keep_open: tuple[int, ...]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            pass_fds=keep_open,
            bufsize=0,
        )

    def ask(self, request: dict[str, Any], timeout: float) -> Any:
        assert self.process.stdin and self.process.stdout  # noqa: PT018
        end, parts = time.monotonic() + timeout, [b""]
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(json.dumps(request | {"timeout": timeout}).encode() + b"\n")
        with selectors.DefaultSelector() as selector:
            selector.register(self.process.stdout, selectors.EVENT_READ)
            while not parts[-1].endswith(b"\n"):
                # In slices: Ctrl-C does not end the wait if the kernel gives it to another thread.
                while not selector.select(min(0.2, end - time.monotonic())):
                    if time.monotonic() >= end:
                        raise Transient("it accepts connections but does not reply")
                parts.append(os.read(self.process.stdout.fileno(), 1 << 20))
                if not parts[-1]:
                    if self.process.wait() < 0:
                        raise Transient("the bindings crashed")
                    raise PluginError(f"HTCondor's Python bindings do not work: {self.printed()}")
        return decode(b"".join(parts))

    def printed(self) -> str:
        self._errors.seek(0)
        return self._errors.read().decode(errors="replace").strip()[-500:]

    def close(self) -> None:
        self.process.kill()
        with self.process, self._errors:
            pass


class Guard:
    """Makes the daemon calls of one service call, all within one deadline.

    Use it as a context manager; leaving it ends any call in another thread.
    """

    def __init__(self) -> None:
        self._end = time.monotonic() + deadline_seconds()
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._keep_open: tuple[int, ...] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closed.set()
        self.share()
        with self._lock:
            for worker in self._busy:
                worker.process.kill()

    def share(self, *descriptors: int) -> None:
        """Give later calls a lock's file, so that it is held while they live."""
        with self._lock:
            self._keep_open, idle, self._idle = descriptors, self._idle, []
        for worker in idle:
            worker.close()

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Do slow work on files, for which no daemon should get the blame."""
        start = time.monotonic()
        yield
        self._end += time.monotonic() - start

    def remaining(self) -> float:
        """Return the seconds left until the deadline."""
        return self._end - time.monotonic()

    @contextlib.contextmanager
    def _worker(self) -> Iterator[_Worker]:
        with self._lock:
            if self._closed.is_set():
                raise UnreachableError("The call was cancelled.")
            worker = self._idle.pop() if self._idle else _Worker(self._keep_open)
            self._busy.add(worker)
        reusable = False
        try:
            yield worker
            reusable = True  # After a failure, its cached addresses and sessions are suspect.
        finally:
            with self._lock:
                self._busy.discard(worker)
                if reusable := reusable and not self._closed.is_set():
                    self._idle.append(worker)
            if not reusable:
                worker.close()

    def once(self, daemon: str, call: str, arguments: dict[str, Any], end: float) -> Any:
        """Make one try of a call of the worker's, giving up at ``end``."""
        _LOG.debug("Daemon call %s to %s: %s", call, daemon, arguments)
        with self._worker() as worker:
            answer = worker.ask({"call": call, "arguments": arguments}, max(0.0, end - time.monotonic()))
            if "error" in answer:
                raise classify(daemon, answer["type"], f"{answer['error']} {worker.printed()}")
        return answer["result"]

    def retrying(self, daemon: str, attempt: Callable[[float], _T], patience: float = math.inf) -> _T:
        """Call ``attempt`` with its deadline until it has no `Transient` fault."""
        start = time.monotonic()
        end = min(self._end, start + patience)
        faults: list[BaseException | None] = []

        def say_waiting() -> None:
            _LOG.warning("Waiting for %s, for up to %.0f s more.", daemon, end - time.monotonic())

        def pause(state: tenacity.RetryCallState) -> None:
            faults.append(state.outcome.exception() if state.outcome else None)
            if len(faults) == 1 and not slow.finished.is_set():
                slow.cancel()
                say_waiting()

        backoff = tenacity.wait_exponential(multiplier=0.25, max=4) + tenacity.wait_random(0, 0.5)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=lambda state: min(backoff(state), max(0.0, end - time.monotonic() - 0.5)),
            stop=lambda state: time.monotonic() > end - 0.5,
            sleep=self._closed.wait,  # type: ignore[arg-type]
            before_sleep=pause,
            reraise=True,
        )
        slow = threading.Timer(5, say_waiting)
        slow.daemon = True
        slow.start()
        try:
            return retrying(attempt, end)
        except Transient as fault:
            # The last try may have been cut short by the deadline.
            raise UnreachableError(
                f"Could not reach {daemon} in {time.monotonic() - start:.0f} s: {(faults or [fault])[-1]}."
                f" Try again later, or allow more seconds with {DEADLINE_VARIABLE}."
            ) from None
        finally:
            slow.cancel()

    def call(self, daemon: str, call: str, patience: float = math.inf, **arguments: Any) -> Any:
        """Make a call of the worker's that is safe to repeat."""
        return self.retrying(daemon, lambda end: self.once(daemon, call, arguments, end), patience)
