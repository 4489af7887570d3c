"""Letting the threads of many runs make one call to a schedd, where each would make its own.

A thread that comes to a call waits for the others to come to the same one. The
first of them then makes it for all. So the runs go through a change in step,
though the code of that change knows only one run.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

from ..pool.session import Session

_MOST_AT_WORK = 8
"""How many threads may do anything but wait for a shared call. Each may need a worker process."""

_SECONDS_TO_WAIT_FOR_OTHERS = 2.0
"""A run that is slow, or whose schedd is silent, delays each call of the others by this at most."""

_Member = TypeVar("_Member")
_Result = TypeVar("_Result")


@dataclasses.dataclass(slots=True)
class _Call:
    members: list[Any] = dataclasses.field(default_factory=list)
    has_begun: threading.Event = dataclasses.field(default_factory=threading.Event)
    result: concurrent.futures.Future[Any] = dataclasses.field(default_factory=concurrent.futures.Future)


class SharedCalls:
    """The calls that the threads of one command are waiting to make together."""

    def __init__(self) -> None:
        self._places = threading.Semaphore(_MOST_AT_WORK)
        self._lock = threading.Condition()
        self._waiting: dict[Hashable, _Call] = {}
        self._first_seen: dict[Hashable, int] = {}
        self._threads_to_wait_for = 0

    def expect(self, threads: int) -> None:
        """Have calls wait for so many more threads, each of which must go through `at_work`."""
        with self._lock:
            self._threads_to_wait_for += threads
            self._lock.notify_all()

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Let a thread `share` calls during a ``with`` block. Afterwards no call waits for it."""
        try:
            with self._places:
                yield
        finally:
            self.expect(-1)

    def _is_due(self, key: Hashable) -> bool:
        """Say whether all threads wait, and none for an earlier step. So those that lag catch up."""
        return not self._threads_to_wait_for and key == min(self._waiting, key=self._first_seen.__getitem__)

    def _lead(self, key: Hashable, session: Session, make: Callable[[Sequence[Any]], Any]) -> None:
        with session.off_the_clock():
            with self._lock:
                self._lock.wait_for(lambda: self._is_due(key), _SECONDS_TO_WAIT_FOR_OTHERS)
            self._places.acquire()
        with self._lock:
            call = self._waiting.pop(key)
            self.expect(len(call.members))
        call.has_begun.set()
        try:
            call.result.set_result(make(call.members))
        except BaseException as error:
            call.result.set_exception(error)

    def _follow(self, call: _Call, session: Session) -> None:
        with session.off_the_clock():
            call.has_begun.wait()
        concurrent.futures.wait([call.result])
        with session.off_the_clock():
            self._places.acquire()

    def share(
        self, key: Hashable, member: _Member, session: Session, make: Callable[[Sequence[_Member]], _Result]
    ) -> _Result:
        """Make a call together with the other threads that come to it. All get its result, or its error.

        Parameters
        ----------
        key : `~collections.abc.Hashable`
            Is equal for the calls that can be made as one.
        member : `object`
            Whom this thread makes the call for.
        session : `Session`
            This thread's session. The wait for other threads does not count against its deadline.
        make : `~collections.abc.Callable`
            Makes the call for some members.
        """
        with self._lock:
            self._first_seen.setdefault(key, len(self._first_seen))
            call = self._waiting.setdefault(key, _Call())
            is_first = not call.members
            call.members.append(member)
            self.expect(-1)
        self._places.release()
        if is_first:
            self._lead(key, session, make)
        else:
            self._follow(call, session)
        result: _Result = call.result.result()
        return result
