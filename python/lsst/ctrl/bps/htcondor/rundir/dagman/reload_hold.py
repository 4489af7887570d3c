"""Telling the short hold with which a command changes a live run from one that the command left behind."""

from __future__ import annotations

import fcntl
import os
import struct
from pathlib import Path

from ..events.events import Hold

RELOAD_REASON = "Held by bps-htcondor while it changes the run"
"""Starts the reason of each hold that makes a DAGMan read its file again."""

LOCK_FILE = ".bps-htcondor.lock"

# A C "struct flock": the kind of lock, three fields that here mean the whole file, and a pid of 0.
_FLOCK = struct.Struct("hhqqi0q")
WRITE_LOCK = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def is_reload(hold: Hold | None) -> bool:
    """Say whether a DAGMan was held so that it would read its file again."""
    return hold is not None and hold.reason.startswith(RELOAD_REASON)


def is_locked(root: Path) -> bool:
    """Say whether a command has a run's lock. Asking does not take it."""
    try:
        with open(root / LOCK_FILE, "rb") as stream:
            answer = fcntl.fcntl(stream, fcntl.F_OFD_GETLK, WRITE_LOCK)
    except OSError:
        return False
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)
