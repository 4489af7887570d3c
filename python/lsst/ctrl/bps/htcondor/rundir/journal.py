"""``journal.jsonl``: a line of JSON for each change that an operator has made to a run.

A change is written here before it is made, and making it again is harmless. So
a change that was cut short can be finished, and a restart can replay them all.
"""

from __future__ import annotations

import dataclasses
import datetime
import getpass
import json
import os
from collections.abc import Mapping
from pathlib import Path

JOURNAL = "journal.jsonl"


@dataclasses.dataclass(frozen=True, slots=True)
class Tuning:
    """A new base request for the unfinished jobs of a label."""

    label: str
    memory: int
    earlier_kills: Mapping[str, int]
    """By job id, how many kills for memory came before this. A restart forgets those.

    A time would not do, because the log's times are in the schedd's zone.
    """


@dataclasses.dataclass(frozen=True, slots=True)
class Journal:
    """The changes to one run, oldest first."""

    tunings: tuple[Tuning, ...] = ()
    unreadable_lines: int = 0

    def latest_tunings(self) -> dict[str, Tuning]:
        """Return the tuning that is in force for each label."""
        return {tuning.label: tuning for tuning in self.tunings}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # An account without a name, as in some containers.
        return str(os.getuid())


def append_tuning(root: Path, tuning: Tuning) -> None:
    """Add a change to a run's journal, and make sure that it is on the disk. Hold the run's lock."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    entry = {"time": now, "user": _user(), "change": "tune", **dataclasses.asdict(tuning)}
    with open(root / JOURNAL, "a+b") as stream:
        stream.seek(max(0, stream.tell() - 1))
        if stream.read(1) not in (b"", b"\n"):  # A full disk cut the last line short.
            stream.write(b"\n")
        stream.write(json.dumps(entry).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())


def read_journal(root: Path) -> Journal:
    """Return a run's changes. Raise `OSError` if there is a journal that cannot be opened."""
    try:
        lines = (root / JOURNAL).read_bytes().splitlines()
    except FileNotFoundError:
        return Journal()
    tunings, unreadable = [], 0
    for line in filter(bytes.strip, lines):
        try:
            entry = json.loads(line)
            if entry["change"] != "tune":
                raise ValueError("This is a change that we do not know.")
            kills = {str(job): int(count) for job, count in entry["earlier_kills"].items()}
            tunings.append(Tuning(str(entry["label"]), int(entry["memory"]), kills))
        except (ValueError, KeyError, TypeError, AttributeError):
            unreadable += 1
    return Journal(tuple(tunings), unreadable)
