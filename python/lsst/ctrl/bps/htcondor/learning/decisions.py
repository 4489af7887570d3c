"""What learning has decided about a label's memory, as the journal records it."""

from __future__ import annotations

import dataclasses
import enum
from pathlib import Path
from typing import Any

from ..rundir.journal.journal_file import Entries, EntryKind, append_entry, read_entries


class Reason(enum.StrEnum):
    """What settled a learned request."""

    MEASURED = "measured"
    """It is what the model makes of the tries so far."""

    EARLIER_RUNS = "earlier_runs"
    """It is what the model makes of the runs in ``learnMemoryFrom``."""

    FAILED_TRIALS = "failed_trials"
    """Jobs have failed with less, though their peaks do not explain that."""

    UNMEASURED = "unmeasured"
    """The model wants less, but too few of the jobs have a measured peak."""

    LARGEST_SLOT = "largest_slot"
    """The model wants more, but no machine is known to give these jobs that much."""

    RELEASE_LIMIT = "release_limit"
    """The model wants less, but ``SYSTEM_MAX_RELEASES`` leaves no release to spare."""

    SITE_RULE = "site_rule"
    """The model wants a change, but a rule of the site removes, refuses or rewrites jobs by their memory."""


@dataclasses.dataclass(frozen=True, slots=True)
class Decision:
    """A new first request for a label. Sizes are in MiB, and are those of its largest jobs."""

    label: str
    memory: int
    previous: int
    reason: Reason
    wanted: int
    """What the model asked for, before any bound or rounding."""

    measured: int
    """The successes that it rests on."""

    killed: int
    """The kills for memory that it rests on."""

    unmeasured: int
    """The successes that the monitor did not measure."""

    time: str = ""
    """When it was written to the journal, in ISO format."""


def append_decision(root: Path, decision: Decision) -> None:
    """Add a decision to a run's journal."""
    fields = dataclasses.asdict(decision)
    del fields["time"]
    append_entry(root, EntryKind.LEARN, fields)


def _parse(entry: dict[str, Any]) -> Decision:
    numbers = ("memory", "previous", "wanted", "measured", "killed", "unmeasured")
    return Decision(
        label=str(entry["label"]),
        reason=Reason(entry["reason"]),
        time=str(entry["time"]),
        **{name: int(entry[name]) for name in numbers},
    )


def read_decisions(root: Path) -> Entries[Decision]:
    """Return a run's decisions, oldest first."""
    return read_entries(root, {EntryKind.LEARN: _parse})
