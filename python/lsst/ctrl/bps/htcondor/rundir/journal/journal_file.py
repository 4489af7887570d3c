"""``journal.jsonl``: a line of JSON for each change that has been made to a run.

A change is written here before it is made, and making it again is harmless. So
a change that was cut short can be finished, and a restart can replay them all.

This module knows the lines. What each kind of change holds is in a module of its own.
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


class Change(enum.StrEnum):
    """The kinds of line in a journal."""

    TUNE = "tune"
    RETRY = "retry"
    SKIP = "skip"
    LEARN = "learn"


@dataclasses.dataclass(frozen=True, slots=True)
class Entries(Generic[_T]):
    """Some of a run's changes, oldest first."""

    changes: tuple[_T, ...] = ()
    unreadable_lines: int = 0
    """The lines that are damaged or of an unknown kind, and so may have been among these."""


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # An account without a name, as in some containers.
        return str(os.getuid())


def append_change(root: Path, change: Change, fields: Mapping[str, Any]) -> None:
    """Add a change to a run's journal, and make sure that it is on the disk. Hold the run's lock."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    entry = {"time": now, "user": _user(), "change": change.value, **fields}
    with open(root / JOURNAL, "a+b") as stream:
        stream.seek(max(0, stream.tell() - 1))
        if stream.read(1) not in (b"", b"\n"):  # A full disk cut the last line short.
            stream.write(b"\n")
        stream.write(json.dumps(entry).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())


def read_changes(root: Path, parsers: Mapping[Change, Callable[[dict[str, Any]], _T]]) -> Entries[_T]:
    """Return a run's changes of some kinds.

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
    changes, unreadable = [], 0
    for line in filter(bytes.strip, lines):
        try:
            entry = json.loads(line)
            kind = Change(entry["change"])
            if kind in parsers:
                changes.append(parsers[kind](entry))
        except (ValueError, KeyError, TypeError, AttributeError):
            unreadable += 1
    return Entries(tuple(changes), unreadable)
