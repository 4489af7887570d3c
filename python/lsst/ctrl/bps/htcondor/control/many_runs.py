"""Changing many runs: which of them, in which batches, and how many at a time.

Each run has a `Transaction` of its own, as if it were changed alone. A *batch* is
the runs that one thread changes together. Several threads work side by side, so
that their waits for DAGMans overlap.
"""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import os
import pwd
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from ..analysis.opening import read_run
from ..errors import PluginError
from ..lookup.run_search import Unreadable, failure
from ..pool.session import Session
from ..pool.worker_process import WAIT_SLICE
from ..rundir.info import read_info
from ..rundir.layout import find_layout, size_of
from ..rundir.run import Run

_THREADS = 8
_DAG_BYTES_AT_ONCE = 32 << 20
"""A further run is begun only while the DAG files of those in memory stay below this."""

_LARGEST_BATCH = 100
"""Each run of a batch has an open file, for its lock."""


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
                self.unreadable[root] = failure(root, error)
            else:
                yield self._last


Batch = tuple[Sequence[Path], int]
"""Some runs, and the size of the DAG files that their change keeps in memory."""


def one_by_one(roots: Sequence[Path]) -> Iterator[Batch]:
    """Yield each run as a batch of its own."""
    for root in roots:
        yield [root], sum(map(size_of, [*root.glob("*.dag"), *root.glob("subdags/*/*.dag")]))


def by_schedd(roots: Sequence[Path]) -> Iterator[Batch]:
    """Yield the runs of each schedd as a batch, for a change that keeps none of them in memory."""
    batches: dict[object, list[Path]] = {}
    for root in roots:
        info = None
        with contextlib.suppress(PluginError, OSError):  # Changing it fails in the same way.
            info = read_info(find_layout(root).info)
        batches.setdefault(info.schedd if info else root, []).append(root)
    for batch in batches.values():
        for start in range(0, len(batch), _LARGEST_BATCH):
            yield batch[start : start + _LARGEST_BATCH], 0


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
    batches: Sequence[Batch],
    change: Callable[[Session, Sequence[Path]], None],
    on_interrupt: Callable[[], None],
) -> None:
    """Change some batches of runs, several at a time.

    After Ctrl-C, no further batch is begun, and those that are begun are finished.
    A second Ctrl-C cancels their calls to the daemons.

    Parameters
    ----------
    session : `Session`
        The session whose workers all batches share.
    batches : `~collections.abc.Sequence` [`Batch`]
        The batches, in the order in which to begin them.
    change : `~collections.abc.Callable`
        Changes the runs of one batch, with a session that has a deadline of its own.
    on_interrupt : `~collections.abc.Callable`
        Is called after the first Ctrl-C.
    """

    def in_own_session(roots: Sequence[Path]) -> None:
        with Session(session) as own:
            change(own, roots)

    waiting = collections.deque(batches)
    sizes: dict[concurrent.futures.Future[None], int] = {}

    def has_room_for(size: int) -> bool:
        return not sizes or (len(sizes) < _THREADS and sum(sizes.values()) + size <= _DAG_BYTES_AT_ONCE)

    is_stopping = False
    with _counting_interrupts() as interrupts, concurrent.futures.ThreadPoolExecutor(_THREADS) as threads:
        while sizes or (waiting and not interrupts):
            while waiting and not interrupts and has_room_for(waiting[0][1]):
                roots, size = waiting.popleft()
                sizes[threads.submit(in_own_session, roots)] = size
            if interrupts and not is_stopping:
                is_stopping = True
                on_interrupt()
            if len(interrupts) > 1:
                session.close()
            for future in concurrent.futures.wait(sizes, WAIT_SLICE, concurrent.futures.FIRST_COMPLETED).done:
                del sizes[future]
                future.result()
