"""The lock that lets only one command at a time change a run.

The supervisor must never make a person's command fail, so it does not take
that lock. It has one of its own, for which a command waits, and it changes
nothing while a command is at work.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import PluginError
from ..polling import poll
from ..pool.session import Session
from ..rundir.dagman.reload_hold import LOCK_FILE, WRITE_LOCK, is_locked

# A live run of format 5 uses this name too.
_SUPERVISOR_LOCK_FILE = ".bps-htcondor.learning.lock"

# The supervisor holds its lock for the time it takes to write two small files.
_SECONDS_FOR_SUPERVISOR = 10.0
_SECONDS_FOR_A_DUTY = 1.0
_SECONDS_BETWEEN_TRIES = 0.02


def _cannot_lock(root: Path, error: OSError) -> PluginError:
    return PluginError(
        f"Cannot lock {root}: {error.strerror}. It must be writable, and on a file system with fcntl locks."
    )


def _open_lock_file(root: Path, name: str) -> BinaryIO:
    try:
        return open(root / name, "ab")
    except OSError as error:
        raise _cannot_lock(root, error) from None


def _take(root: Path, stream: BinaryIO) -> bool:
    """Lock a file until it is closed. Return `False` if someone else has it."""
    try:
        fcntl.fcntl(stream, fcntl.F_OFD_SETLK, WRITE_LOCK)
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise _cannot_lock(root, error) from None
    return True


def _wait_for_supervisor(root: Path) -> None:
    """Let the supervisor finish a change. One that hangs is not waited for, as a person's change wins."""
    if (root / _SUPERVISOR_LOCK_FILE).exists():
        with locked_or_late(root / _SUPERVISOR_LOCK_FILE, _SECONDS_FOR_SUPERVISOR):
            pass


@contextlib.contextmanager
def locked_if_free(root: Path) -> Iterator[bool]:
    """Let the supervisor make a short change. The ``with`` block gets `False` if a command is at work."""
    with _open_lock_file(root, _SUPERVISOR_LOCK_FILE) as stream:
        # Another of its duties may have the lock.
        has_lock = poll(
            lambda: _take(root, stream), seconds=_SECONDS_FOR_A_DUTY, pause=_SECONDS_BETWEEN_TRIES
        )
        yield has_lock and not is_locked(root)


@contextlib.contextmanager
def locked_or_late(path: Path, seconds: float) -> Iterator[None]:
    """Lock a file for a ``with`` block. If that takes too long or cannot be done, the block runs without."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(PluginError):
            stream = stack.enter_context(_open_lock_file(path.parent, path.name))
            poll(lambda: _take(path.parent, stream), seconds=seconds, pause=_SECONDS_BETWEEN_TRIES)
        yield


@contextlib.contextmanager
def locked(session: Session, root: Path) -> Iterator[int]:
    """Be the only one to change a run, for the length of a ``with`` block.

    This is an ``fcntl`` lock, because on GPFS and Lustre an ``flock`` may be
    seen on one host only. It is of the kind that belongs to the open file and
    not to the process. So it also keeps out other threads of this process, and
    it lasts while a worker that shares the file is still submitting, even if
    this process is killed. When they have all ended, no stale lock is left.

    Parameters
    ----------
    session : `Session`
        The session whose workers share the lock.
    root : `pathlib.Path`
        The run directory.

    Yields
    ------
    descriptor : `int`
        The open file, which a child process can be given to share the lock.

    Raises
    ------
    PluginError
        Raised at once if someone else has the lock, or if it cannot be taken.
    """
    with _open_lock_file(root, LOCK_FILE) as stream:
        if not _take(root, stream):
            raise PluginError(f"Another command is submitting or changing {root}. Wait for it to end.")
        _wait_for_supervisor(root)
        with session.sharing(stream.fileno()):
            yield stream.fileno()
