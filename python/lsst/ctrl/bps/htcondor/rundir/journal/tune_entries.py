"""What ``bps-htcondor tune`` has changed, as the journal records it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .journal_file import Change, append_change, read_changes


@dataclasses.dataclass(frozen=True, slots=True)
class Tuning:
    """A new base request of memory for the unfinished jobs of a label."""

    label: str
    memory: int
    earlier_kills: Mapping[str, int]
    """By job id, how many kills for memory came before this. A restart forgets those.

    A time would not do, because the log's times are in the schedd's zone.
    """


@dataclasses.dataclass(frozen=True, slots=True)
class LabelChange:
    """New settings for the unfinished jobs of a label, apart from memory. `None` changes nothing."""

    label: str
    cpus: int | None = None
    disk: int | None = None
    """In MiB."""

    priority: int | None = None
    max_running: int | None = None

    def values(self) -> dict[str, int]:
        """Return the settings that it changes, by name."""
        return {name: getattr(self, name) for name in _SETTINGS if getattr(self, name) is not None}


_SETTINGS = ("cpus", "disk", "priority", "max_running")


def append_tuning(root: Path, change: LabelChange, tuning: Tuning | None) -> None:
    """Add what one ``tune`` command changes to a run's journal. Hold the run's lock."""
    memory = dataclasses.asdict(tuning) if tuning else {}
    append_change(root, Change.TUNE, {"label": change.label, **change.values(), **memory})


def _parse_tuning(entry: dict[str, Any]) -> Tuning | None:
    if "memory" not in entry:
        return None
    kills = {str(job): int(count) for job, count in entry["earlier_kills"].items()}
    return Tuning(str(entry["label"]), int(entry["memory"]), kills)


def _parse_label_change(entry: dict[str, Any]) -> LabelChange:
    return LabelChange(str(entry["label"]), **{name: int(entry[name]) for name in _SETTINGS if name in entry})


def read_tunings(root: Path) -> tuple[dict[str, Tuning], int]:
    """Return the memory that is in force for each tuned label, and how many lines are unreadable."""
    entries = read_changes(root, {Change.TUNE: _parse_tuning})
    return {tuning.label: tuning for tuning in entries.changes if tuning}, entries.unreadable_lines


def read_label_changes(root: Path) -> list[LabelChange]:
    """Return one change for each label, with the latest value of each setting that was tuned."""
    values: dict[str, dict[str, int]] = {}
    for change in read_changes(root, {Change.TUNE: _parse_label_change}).changes:
        values.setdefault(change.label, {}).update(change.values())
    return [LabelChange(label, **settings) for label, settings in values.items() if settings]
