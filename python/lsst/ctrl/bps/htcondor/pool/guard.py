"""The one guard around the daemons: retries, a deadline, and typed failures."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import tenacity

from ..errors import BadInputError, PluginError, UnreachableError
from ..polling import poll
from .faults import QueueFull, RefusedForNow, Transient
from .worker_process import WorkerProcess

DEADLINE_VARIABLE = "BPS_HTCONDOR_DEADLINE"
DEFAULT_DEADLINE = 120.0

BINDINGS = "HTCondor's Python bindings"
"""Whom a message names for a call that only reads this machine's configuration."""

_QUIET_SECONDS = 5.0
"""How long a daemon may be silent before the user is told that we are waiting."""

_SHORTEST_CALL = 0.5
"""A call is not repeated when fewer seconds than this are left for it."""

_LOG = logging.getLogger(__name__)
_T = TypeVar("_T")


def deadline_seconds() -> float:
    """Return the time that one service call may spend on daemons."""
    text = os.environ.get(DEADLINE_VARIABLE, "").strip()
    try:
        seconds = float(text or DEFAULT_DEADLINE)
    except ValueError:
        seconds = 0
    if not 0 < seconds < 1e6:
        raise BadInputError(f"{DEADLINE_VARIABLE} must be a positive number of seconds, not {text!r}.")
    return seconds


def _out_of_time(daemon: str, seconds: float, fault: BaseException) -> PluginError:
    """Return the error for a fault that did not pass before the deadline."""
    if isinstance(fault, QueueFull):
        return RefusedForNow(
            f"The queue of {daemon} was still full after {seconds:.0f} s: {fault}. Wait for some jobs to end."
        )
    if daemon == BINDINGS:
        return UnreachableError(
            f"{BINDINGS} did not read this machine's configuration in {seconds:.0f} s. The machine may be"
            f" overloaded. Try again later, or allow more seconds with {DEADLINE_VARIABLE}."
        )
    return UnreachableError(
        f"Could not reach {daemon} in {seconds:.0f} s: {fault}."
        f" Try again later, or allow more seconds with {DEADLINE_VARIABLE}."
    )


def _most_telling(faults: list[Transient], last: Transient) -> Transient:
    """Return the fault to report. The deadline may have cut the last call short, so that says less."""
    fault = faults[-2] if len(faults) > 1 else last
    if isinstance(fault, QueueFull) and not isinstance(last, QueueFull):
        # A submission that was cut short may have found room after all.
        return Transient(f"its queue was full ({fault}), and then {last}")
    return fault


class Guard:
    """Makes the daemon calls of one service call, all within one deadline.

    Each call runs in a worker process, which is killed if it takes too long.
    Use the guard as a context manager. Leaving it ends all of its workers,
    and cancels the calls that other threads are waiting for.

    Parameters
    ----------
    parent : `Guard`, optional
        The guard of a command that works on many runs, if this one is for one of
        them. This one has a deadline of its own, but borrows its parent's workers.
        Nor does it wait for a daemon that has kept an earlier one waiting in vain.
    """

    def __init__(self, parent: Guard | None = None) -> None:
        self._end = time.monotonic() + deadline_seconds()
        self._has_parent = parent is not None
        self._closed: threading.Event = parent._closed if parent else threading.Event()
        self._idle: list[WorkerProcess] = parent._idle if parent else []
        self._keep_open: tuple[int, ...] = ()
        # For each daemon that did not answer its last call, the seconds that it was given, and the message.
        self._silent: dict[str, tuple[float, str]] = parent._silent if parent else {}
        # A guard that is at work may have a DAGMan to release, so it does not give up because another has.
        self._silent_at_start = self._silent.copy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if not self._has_parent:
            self.close()

    def close(self) -> None:
        """End all workers, and cancel the calls that are under way."""
        self._closed.set()
        self._close_idle_workers()

    def _close_idle_workers(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while True:
                self._idle.pop().close()

    @contextlib.contextmanager
    def sharing(self, descriptor: int) -> Iterator[None]:
        """Have a worker hold a file open during each call of a ``with`` block.

        A lock on that file then stays held until the call has ended, even if
        this process is killed.
        """
        self._keep_open += (descriptor,)
        try:
            yield
        finally:
            self._keep_open = tuple(each for each in self._keep_open if each != descriptor)

    def has_given_up_on(self, daemon: str) -> bool:
        """Say whether a call to a daemon may fail at once, because an earlier guard waited for it in vain."""
        return daemon in self._silent_at_start

    @contextlib.contextmanager
    def _unless_silent(self, daemon: str, end: float) -> Iterator[None]:
        """Run a block that calls a daemon until ``end``, unless an earlier guard gave that about as long."""
        seconds = end - time.monotonic()
        seconds_before, message = self._silent_at_start.get(daemon, (0.0, ""))
        if message and seconds_before >= seconds / 2:
            raise UnreachableError(message)
        try:
            yield
        except UnreachableError as error:
            self._silent[daemon] = max(self._silent.get(daemon, (0.0, "")), (seconds, error.message))
            raise
        self._silent.pop(daemon, None)

    @contextlib.contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Stop the deadline's clock during slow work on files, which is no daemon's fault."""
        start = time.monotonic()
        try:
            yield
        finally:  # After a failure, there may be a DAGMan to release.
            self._end += time.monotonic() - start

    def remaining(self) -> float:
        """Return the seconds left until the deadline."""
        return self._end - time.monotonic()

    def wait_until(self, condition: Callable[[], object], seconds: float, pause: float) -> bool:
        """Wait for a condition, but leave most of the remaining time for later. Say whether it came true."""
        return poll(condition, seconds=min(seconds, self.remaining() / 3), pause=pause)

    def once(self, daemon: str, call: str, arguments: dict[str, Any], end: float) -> Any:
        """Make a call a single time.

        Parameters
        ----------
        daemon : `str`
            The daemon that is called, as a message should name it.
        call : `str`
            The name of a function in ``worker.py``.
        arguments : `dict`
            That function's arguments, as plain values.
        end : `float`
            When to give up, by `time.monotonic`.

        Raises
        ------
        Transient
            Raised if the call failed in a way that may pass.
        PluginError
            Raised if it failed in any other way.
        """
        _LOG.debug("Daemon call %s to %s: %s", call, daemon, arguments)
        if self._closed.is_set():
            raise UnreachableError("The call was cancelled.")
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = WorkerProcess()
        try:
            result = worker.ask(daemon, call, arguments, end, self._closed, self._keep_open)
        except BaseException:
            # After a failure, the addresses and security sessions that it has cached are suspect.
            worker.close()
            raise
        if call == "submit" and self._has_parent:
            worker.close()  # It has taken on this run's variables and settings, which must reach no other.
        else:
            self._idle.append(worker)
        if self._closed.is_set():
            self._close_idle_workers()
        return result

    def retrying(self, daemon: str, action: Callable[[float], _T], patience: float = math.inf) -> _T:
        """Repeat an action until it raises no `Transient`, and return its result.

        Parameters
        ----------
        daemon : `str`
            The daemon that is called, as a message should name it.
        action : `~collections.abc.Callable`
            Calls the daemon. It is given the time at which it must give up.
        patience : `float`, optional
            The most seconds to spend, if that is less than the deadline allows.

        Raises
        ------
        UnreachableError
            Raised if time runs out.
        RefusedForNow
            Raised if time runs out while the schedd's queue is full.
        """
        start = time.monotonic()
        end = min(self._end, start + patience)
        faults: list[Transient] = []

        @functools.cache
        def tell_user_once() -> None:
            _LOG.warning("Waiting for %s, for up to %.0f s more.", daemon, max(0.0, end - time.monotonic()))

        def try_once() -> _T:
            try:
                return action(end)
            except Transient as fault:
                faults.append(fault)
                raise

        def seconds_to_spare() -> float:
            return end - time.monotonic() - _SHORTEST_CALL

        backoff = tenacity.wait_exponential(multiplier=0.25, max=4) + tenacity.wait_random(0, 0.5)
        repeat = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            wait=lambda state: min(backoff(state), max(0.0, seconds_to_spare())),
            stop=lambda state: seconds_to_spare() < 0,
            sleep=self._closed.wait,  # type: ignore[arg-type]
            before_sleep=lambda state: tell_user_once(),
            reraise=True,
        )
        timer = threading.Timer(_QUIET_SECONDS, tell_user_once)
        timer.daemon = True
        timer.start()
        try:
            with self._unless_silent(daemon, end):
                try:
                    return repeat(try_once)
                except Transient as last_fault:
                    fault = _most_telling(faults, last_fault)
                    raise _out_of_time(daemon, time.monotonic() - start, fault) from None
        finally:
            timer.cancel()

    def without_retries(self, daemon: str, action: Callable[[float], _T], patience: float) -> _T:
        """Do as `retrying` does, but raise `UnreachableError` at the first failure, and give no warning."""
        end = min(self._end, time.monotonic() + patience)
        with self._unless_silent(daemon, end):
            try:
                return action(end)
            except Transient as fault:
                raise UnreachableError(f"Could not reach {daemon}: {fault}.") from None

    def call(self, daemon: str, call: str, patience: float = math.inf, **arguments: Any) -> Any:
        """Make a call that is safe to repeat. See `once` and `retrying` for the parameters."""
        return self.retrying(daemon, lambda end: self.once(daemon, call, arguments, end), patience)
