"""``journal.jsonl``: a line of JSON for each change that has been made to a run.

This module knows the lines. ``changes.py`` knows those of people's commands,
``rescues.py`` those about rescues, and ``learning/`` those of the supervisor.
"""

from __future__ import annotations

import dataclasses
import datetime
import enum
import getpass
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

JOURNAL = "journal.jsonl"
_T = TypeVar("_T")


class EntryKind(enum.StrEnum):
    """The kinds of line in a journal."""

    TUNE = "tune"
    RETRY = "retry"
    RETRY_RUNNING = "retry_running"
    SKIP = "skip"
    PAUSE = "pause"
    RESUME = "resume"
    LEARN = "learn"
    SHUT_OUT = "shut_out"
    RESCUE = "rescue"
    DONE = "done"
    TAKEN_BACK = "taken_back"


@dataclasses.dataclass(frozen=True, slots=True)
class Entries(Generic[_T]):
    """Some of the lines of a run's journal, oldest first."""

    entries: tuple[_T, ...] = ()
    unreadable_lines: int = 0
    """The lines that are damaged or of an unknown kind, and so may have been among these."""


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # An account without a name, as in some containers.
        return str(os.getuid())


def append_entry(root: Path, kind: EntryKind, fields: Mapping[str, Any]) -> None:
    """Put a whole line of a run's journal on the disk, or none of it. Hold the run's lock."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    entry = {"time": now, "user": _user(), "change": kind.value, **fields}
    with open(root / JOURNAL, "a+b", buffering=0) as stream:
        size = stream.tell()
        stream.seek(max(0, size - 1))
        start = b"" if stream.read(1) in (b"", b"\n") else b"\n"  # A kill can cut a line short.
        rest = start + json.dumps(entry).encode() + b"\n"
        try:
            while rest:
                rest = rest[stream.write(rest) :]
            os.fsync(stream.fileno())
        except OSError:
            stream.truncate(size)
            raise


def read_entries(root: Path, parsers: Mapping[EntryKind, Callable[[dict[str, Any]], _T]]) -> Entries[_T]:
    """Return the lines of some kinds in a run's journal.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    parsers : `~collections.abc.Mapping`
        For each kind that is wanted, the function that turns a line's JSON
        into a result. If it raises, as on a missing key, the line counts as
        unreadable.

    Returns
    -------
    entries : `Entries`
        The results.

    Raises
    ------
    OSError
        Raised if there is a journal that cannot be opened.
    """
    try:
        lines = (root / JOURNAL).read_bytes().splitlines()
    except FileNotFoundError:
        return Entries()
    entries, unreadable = [], 0
    for line in filter(bytes.strip, lines):
        try:
            entry = json.loads(line)
            kind = EntryKind(entry["change"])
            if kind in parsers:
                entries.append(parsers[kind](entry))
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            unreadable += 1
    return Entries(tuple(entries), unreadable)
