"""The lines by which a run and its rescue know of each other.

The first line in the journal of the run that is rescued only says where its
rescue is going to be. Whether that was submitted is read from the rescue's own
directory, so a command that is killed at any point leaves nothing untrue. A
second line records the submission, in case that directory is later moved.
"""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any

from lsst.ctrl.bps import WmsStates

from ...errors import PluginError
from ..layout import find_layout, has_dag
from ..states.run_status import read_status
from .journal_file import EntryKind, append_entry, read_entries


@dataclasses.dataclass(frozen=True, slots=True)
class Rescues:
    """What a run's journal says about rescues."""

    rescue: Path | None = None
    """The directory of the run that was submitted for this one's missing quanta."""

    planned: tuple[Path, ...] = ()
    """The directories of the rescues that were begun, and have not been submitted."""

    rescued: Path | None = None
    """The directory of the run that this one is the rescue of."""

    rescued_attempt: str = ""
    """The id that that run had then."""


def record_rescue(root: Path, rescue: Path, is_submitted: bool) -> None:
    """Note in a run's journal where its rescue is. Hold the run's lock."""
    append_entry(root, EntryKind.RESCUE, {"by": str(rescue), "submitted": is_submitted})


def record_rescued(root: Path, rescued: Path, attempt: str) -> None:
    """Note in the journal of a rescue which run it is for."""
    append_entry(root, EntryKind.RESCUE, {"of": str(rescued), "attempt": attempt})


def was_submitted(root: Path) -> bool:
    """Say whether a directory holds a run that was submitted. One that cannot be read may."""
    try:
        return has_dag(root) and read_status(find_layout(root)).state is not WmsStates.UNREADY
    except (PluginError, OSError):
        return True


def _present_place(root: Path, recorded: Path) -> Path:
    """Return where the other run is now. The two are made side by side, and may have moved together."""
    beside = root.parent / recorded.name
    return beside if beside != root and os.path.isdir(beside) else recorded


def _parse(entry: dict[str, Any]) -> Rescues:
    if "of" in entry:
        return Rescues(rescued=Path(entry["of"]), rescued_attempt=str(entry["attempt"]))
    path = Path(entry["by"])
    return Rescues(rescue=path) if entry["submitted"] is True else Rescues(planned=(path,))


def read_rescues(root: Path) -> Rescues:
    """Return a run's links to other runs. Raise `OSError` if it has a journal that cannot be opened."""
    lines = read_entries(root, {EntryKind.RESCUE: _parse}).entries
    planned = [_present_place(root, path) for line in lines for path in line.planned]
    submitted = [_present_place(root, line.rescue) for line in lines if line.rescue]
    rescue = next(iter(submitted), None) or next(filter(was_submitted, planned), None)
    origin = next((line for line in lines if line.rescued), Rescues())
    return Rescues(
        rescue,
        tuple(path for path in planned if path != rescue),
        origin.rescued and _present_place(root, origin.rescued),
        origin.rescued_attempt,
    )
