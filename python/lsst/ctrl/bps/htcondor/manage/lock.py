"""The lock that lets only one command at a time change a run."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..errors import PluginError
from ..pool.session import Session

_LOCK_FILE = ".bps-htcondor.lock"

# A C "struct flock": the kind of lock, three fields that here mean the whole file, and a pid of 0.
_WRITE_LOCK = struct.pack("hhqqi0q", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def _cannot_lock(root: Path, error: OSError) -> PluginError:
    return PluginError(
        f"Cannot lock {root}: {error.strerror}. It must be writable, and on a file system with fcntl locks."
    )


def _open_lock_file(root: Path) -> BinaryIO:
    try:
        return open(root / _LOCK_FILE, "ab")
    except OSError as error:
        raise _cannot_lock(root, error) from None


@contextlib.contextmanager
def locked(session: Session, root: Path) -> Iterator[None]:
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

    Raises
    ------
    PluginError
        Raised at once if someone else has the lock, or if it cannot be taken.
    """
    with _open_lock_file(root) as stream:
        try:
            fcntl.fcntl(stream, fcntl.F_OFD_SETLK, _WRITE_LOCK)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                message = f"Another command is submitting or changing {root}. Wait for it to end."
                raise PluginError(message) from None
            raise _cannot_lock(root, error) from None
        session.share(stream.fileno())
        try:
            yield
        finally:
            session.share()
