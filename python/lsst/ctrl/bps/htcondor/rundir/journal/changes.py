"""What ``retry``, ``skip`` and ``tune`` have asked for, as the journal records it.

A change is *begun* by its own line, and a later one says that it is *done*. It is
in force from its first line on, unless the later one takes it back. Formats 2
and 3 have only the first line.
"""

from __future__ import annotations

import dataclasses
import datetime
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .journal_file import EntryKind, append_entry, read_entries

TUNED_SETTINGS = ("memory", "cpus", "disk", "priority", "max_running")
"""The settings of a `Tune`. Sizes are in MiB."""

LARGEST_SETTING = 2**31 - 1


@dataclasses.dataclass(frozen=True, slots=True)
class Retry:
    """Some jobs are to run again, and are no longer skipped."""

    jobs: tuple[str, ...]
    attempt: str = ""
    """The id of the run's DAGMan job at the time. If the run has another, a restart has carried this out."""


@dataclasses.dataclass(frozen=True, slots=True)
class Skip:
    """Some jobs are given up on."""

    jobs: tuple[str, ...]
    run_dependants: bool
    note: str = ""
    user: str = dataclasses.field(default="", compare=False)
    """This and the time are those of its line in the journal, once it has been read from there."""

    time: datetime.datetime | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True, slots=True)
class SkipNote:
    """Why jobs were skipped, by whom and when.

    Attributes
    ----------
    text : `str`
        What was given to ``skip --note``, or "".
    user : `str`
        The account that ran the command.
    time : `datetime.datetime` or `None`
        When it did. This is `None`, and the user is "", only if the journal was edited by hand.
    """

    text: str
    user: str
    time: datetime.datetime | None


@dataclasses.dataclass(frozen=True, slots=True)
class Tune:
    """New settings for the unfinished jobs of a label."""

    label: str
    settings: Mapping[str, int]
    earlier_tries: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """With a new memory: by job id, how many tries came before it. A restart forgets what those had.

    A time would not do, because the log's times are in the schedd's zone.
    """

    counts_only_kills: bool = False
    """Whether `earlier_tries` counts only those that ran out of memory, as formats 2 and 3 did."""


Change = Retry | Skip | Tune


@dataclasses.dataclass(frozen=True)
class Journal:
    """The changes to a run that are in force, oldest first."""

    changes: tuple[Change, ...] = ()
    unfinished: Change | None = None
    """The last of them, if it is begun and not done."""

    unreadable_lines: int = 0

    def with_change(self, change: Change) -> Journal:
        """Return the journal as it is once a change has been begun."""
        return dataclasses.replace(self, changes=(*self.changes, change), unfinished=change)

    @functools.cached_property
    def skips(self) -> dict[str, bool]:
        """The names of the jobs that are skipped, each with whether its dependants run all the same."""
        skips: dict[str, bool] = {}
        for change in self.changes:
            if isinstance(change, Skip):
                skips |= dict.fromkeys(change.jobs, change.run_dependants)
            elif isinstance(change, Retry):
                for name in change.jobs:
                    skips.pop(name, None)
        return skips

    @functools.cached_property
    def skip_notes(self) -> dict[str, SkipNote]:
        """The note of each job that is skipped. A later skip without a text leaves the note as it is."""
        notes: dict[str, SkipNote] = {}
        for change in self.changes:
            if isinstance(change, Skip):
                names = [name for name in change.jobs if change.note or name not in notes]
                notes |= dict.fromkeys(names, SkipNote(change.note, change.user, change.time))
            elif isinstance(change, Retry):
                for name in change.jobs:
                    notes.pop(name, None)
        return notes

    @property
    def ever_bypassed(self) -> set[str]:
        """The names of the jobs whose dependants were let run, even by a skip that was undone since."""
        skips = [change for change in self.changes if isinstance(change, Skip) and change.run_dependants]
        return {name for skip in skips for name in skip.jobs}

    @functools.cached_property
    def tunes(self) -> dict[str, Tune]:
        """For each label that was tuned, one change with the latest value of each setting."""
        tunes: dict[str, Tune] = {}
        for change in self.changes:
            if isinstance(change, Tune):
                earlier = tunes.get(change.label, change)
                of_memory = change if "memory" in change.settings else earlier
                settings = {**earlier.settings, **change.settings}
                tunes[change.label] = dataclasses.replace(of_memory, settings=settings)
        return tunes

    def tuned(self, setting: str) -> dict[str, int]:
        """Return the latest value of one setting, for each label that has one."""
        return {
            each.label: each.settings[setting] for each in self.tunes.values() if setting in each.settings
        }


def record_change(root: Path, change: Change) -> None:
    """Begin a change in a run's journal. Hold the run's lock."""
    if isinstance(change, Tune):
        kind = EntryKind.TUNE
        fields = {"label": change.label, **change.settings, "earlier_tries": change.earlier_tries}
    elif isinstance(change, Skip):
        kind = EntryKind.SKIP
        fields = {"jobs": change.jobs, "run_dependants": change.run_dependants, "note": change.note}
    else:
        kind, fields = EntryKind.RETRY, dataclasses.asdict(change)
    append_entry(root, kind, {**fields, "begun": True})


def record_end(root: Path, is_taken_back: bool = False) -> None:
    """End the change that was begun last. Hold the run's lock."""
    append_entry(root, EntryKind.TAKEN_BACK if is_taken_back else EntryKind.DONE, {})


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(value)
    return value


def _parse_tune(entry: dict[str, Any]) -> Tune:
    settings = {name: _checked(entry[name], int) for name in TUNED_SETTINGS if name in entry}
    for name, value in settings.items():
        if abs(value) > LARGEST_SETTING or (value < 1 and name != "priority"):
            raise ValueError(value)
    tries = entry.get("earlier_tries", entry.get("earlier_kills", {}))
    counts = {job: _checked(count, int) for job, count in tries.items()}
    return Tune(_checked(entry["label"], str), settings, counts, counts_only_kills="earlier_kills" in entry)


def _parse_skip(entry: dict[str, Any], jobs: tuple[str, ...]) -> Skip:
    time = datetime.datetime.fromisoformat(entry["time"]) if "time" in entry else None
    note, user = (_checked(entry.get(key, ""), str) for key in ("note", "user"))
    return Skip(jobs, _checked(entry["run_dependants"], bool), note, user, time)


def parse_line(entry: dict[str, Any]) -> tuple[Change | EntryKind, bool]:
    """Return a line's change, or else how it ends one, and whether it only begins the change."""
    kind, is_begun = EntryKind(entry["change"]), "begun" in entry
    if kind is EntryKind.TUNE:
        return _parse_tune(entry), is_begun
    if kind not in (EntryKind.SKIP, EntryKind.RETRY):
        return kind, False
    jobs = tuple(_checked(name, str) for name in _checked(entry["jobs"], list))
    if kind is EntryKind.SKIP:
        return _parse_skip(entry, jobs), is_begun
    return Retry(jobs, _checked(entry.get("attempt", ""), str)), is_begun


def read_journal(root: Path) -> Journal:
    """Return the changes to a run. Raise `OSError` if it has a journal that cannot be opened."""
    kinds = (EntryKind.TUNE, EntryKind.RETRY, EntryKind.SKIP, EntryKind.DONE, EntryKind.TAKEN_BACK)
    entries = read_entries(root, dict.fromkeys(kinds, parse_line))
    changes: list[Change] = []
    unfinished = None
    for entry, is_begun in entries.entries:
        if not isinstance(entry, EntryKind):
            changes.append(entry)
        elif entry is EntryKind.TAKEN_BACK and unfinished:
            changes.pop()
        unfinished = changes[-1] if is_begun else None
    return Journal(tuple(changes), unfinished, entries.unreadable_lines)
