"""The machines that the supervisor has shut out, as the journal records them."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any

from .journal_file import EntryKind, read_entries


@dataclasses.dataclass(frozen=True, slots=True)
class ShutOut:
    """A sick machine, and the evidence against it. Times are in seconds since 1970."""

    machine: str
    since: int
    """When the first of the tries began that are held against it."""

    until: int
    jobs: int
    """The jobs that have run on it since then, of the labels that failed."""

    failures: int
    jobs_elsewhere: int
    failures_elsewhere: int
    succeeded_elsewhere: int
    """How many of the jobs that failed on it then succeeded on another machine."""

    example: str
    """The name of one of those."""


def _parse(entry: dict[str, Any]) -> ShutOut:
    texts = {name: str(entry[name]) for name in ("machine", "example")}
    numbers = {
        each.name: int(entry[each.name]) for each in dataclasses.fields(ShutOut) if each.name not in texts
    }
    return ShutOut(**texts, **numbers)  # type: ignore[arg-type]


def read_shut_outs(root: Path) -> tuple[ShutOut, ...]:
    """Return each time that a run has shut a machine out, oldest first."""
    return read_entries(root, {EntryKind.SHUT_OUT: _parse}).entries
