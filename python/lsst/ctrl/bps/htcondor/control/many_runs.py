"""Changing many runs: which of them, and how many at a time.

Each run has a thread and a `Transaction` of its own, as if it were changed alone.
The threads share their calls to a schedd, and their waits for DAGMans overlap.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import pwd
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path

from ..analysis.opening import read_run
from ..errors import PluginError
from ..lookup.run_search import Unreadable, as_unreadable
from ..pool.session import Session
from ..pool.worker_process import WAIT_SLICE
from ..rundir.layout import find_layout, size_of
from ..rundir.run import Run
from .shared_calls import SharedCalls

_RUNS_AT_ONCE = 100
"""Each has a thread, and an open file for its lock."""

_DAG_BYTES_AT_ONCE = 32 << 20
"""A further run is begun only while the DAG files of those in memory stay below this."""


def other_owner(root: Path) -> str | None:
    """Return the account that last submitted a run, unless it is this one or cannot be told."""
    try:
        layout = find_layout(root)
        owner = os.stat(layout.info if layout.info.exists() else layout.dag).st_uid
    except (PluginError, OSError):
        return None  # Changing it fails in the same way.
    if owner == os.geteuid():
        return None
    try:
        return pwd.getpwuid(owner).pw_name
    except KeyError:
        return str(owner)


class RunsOnDisk(Collection[Run]):
    """Runs that are read as a loop comes to them. Only the last one stays in memory.

    Attributes
    ----------
    unreadable : `dict` [`pathlib.Path`, `Unreadable`]
        The runs that a loop had to pass over.
    """

    def __init__(self, roots: Sequence[Path], session: Session) -> None:
        self._roots, self._session = roots, session
        self._last: Run | None = None
        self.unreadable: dict[Path, Unreadable] = {}

    def __len__(self) -> int:
        return len(self._roots) - len(self.unreadable)

    def __contains__(self, run: object) -> bool:
        return isinstance(run, Run) and run.path in self._roots

    def __iter__(self) -> Iterator[Run]:
        for root in self._roots:
            try:
                if not self._last or self._last.path != root:
                    self._last = read_run(root, self._session)
            except (PluginError, OSError) as error:
                self.unreadable[root] = as_unreadable(root, error)
            else:
                yield self._last


def size_of_dags(root: Path) -> int:
    """Return the bytes of a run's DAG files, which stand for the memory that it takes to change the run."""
    return sum(map(size_of, [*root.glob("*.dag"), *root.glob("subdags/*/*.dag")]))


@contextlib.contextmanager
def _counting_interrupts() -> Iterator[list[int]]:
    """Have Ctrl-C add to a list during a ``with`` block, where it would raise `KeyboardInterrupt`."""
    interrupts: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupts
        return
    signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def side_by_side(
    session: Session,
    sizes: Mapping[Path, int],
    change: Callable[[Session, SharedCalls, Path], None],
    on_interrupt: Callable[[], None],
) -> None:
    """Change some runs, many at a time.

    After Ctrl-C, no further run is begun, and those that are begun are finished.
    A second Ctrl-C cancels their calls to the daemons.

    Parameters
    ----------
    session : `Session`
        The session whose workers all runs share.
    sizes : `~collections.abc.Mapping` [`pathlib.Path`, `int`]
        The runs, in the order in which to begin them. Each has its
        `size_of_dags`, or 0 if the change does not keep it in memory.
    change : `~collections.abc.Callable`
        Changes one run, with a session that has a deadline of its own.
    on_interrupt : `~collections.abc.Callable`
        Is called after the first Ctrl-C.
    """
    shared, waiting = SharedCalls(), collections.deque(sizes)
    begun: dict[concurrent.futures.Future[None], Path] = {}

    def in_own_session(root: Path) -> None:
        with shared.at_work(), Session(session) as own:
            if not interrupts:
                change(own, shared, root)

    def next_runs() -> list[Path]:
        roots = list(begun.values())
        while waiting and len(roots) < _RUNS_AT_ONCE:
            if roots and sum(sizes[root] for root in (*roots, waiting[0])) > _DAG_BYTES_AT_ONCE:
                break
            roots.append(waiting.popleft())
        return roots[len(begun) :]

    is_stopping = False
    with (
        _counting_interrupts() as interrupts,
        concurrent.futures.ThreadPoolExecutor(_RUNS_AT_ONCE) as threads,
    ):
        while begun or (waiting and not interrupts):
            roots = [] if interrupts else next_runs()
            shared.expect(len(roots))
            begun |= {threads.submit(in_own_session, root): root for root in roots}
            if interrupts and not is_stopping:
                is_stopping = True
                on_interrupt()
            if len(interrupts) > 1:
                session.close()
            for future in concurrent.futures.wait(begun, WAIT_SLICE, concurrent.futures.FIRST_COMPLETED).done:
                del begun[future]
                future.result()
