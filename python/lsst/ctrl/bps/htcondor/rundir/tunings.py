"""What ``bps-htcondor tune`` has changed, as the journal records it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .journal import Change, append_change, read_changes


@dataclasses.dataclass(frozen=True, slots=True)
class Tuning:
    """A new base request for the unfinished jobs of a label."""

    label: str
    memory: int
    earlier_kills: Mapping[str, int]
    """By job id, how many kills for memory came before this. A restart forgets those.

    A time would not do, because the log's times are in the schedd's zone.
    """


def append_tuning(root: Path, tuning: Tuning) -> None:
    """Add a tuning to a run's journal. Hold the run's lock."""
    append_change(root, Change.TUNE, dataclasses.asdict(tuning))


def _parse(entry: dict[str, Any]) -> Tuning:
    kills = {str(job): int(count) for job, count in entry["earlier_kills"].items()}
    return Tuning(str(entry["label"]), int(entry["memory"]), kills)


def read_tunings(root: Path) -> tuple[dict[str, Tuning], int]:
    """Return the tuning that is in force for each label, and how many lines of the journal are unreadable."""
    entries = read_changes(root, {Change.TUNE: _parse})
    return {tuning.label: tuning for tuning in entries.changes}, entries.unreadable_lines
