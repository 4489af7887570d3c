"""The tries that ``retry --running`` was asked to stop, as the journal records them.

The event log shows each as an eviction, and only this tells it from a real one.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..run import Job
from .journal_file import EntryKind, append_entry, read_entries


def record_stopped_tries(root: Path, jobs: Sequence[Job]) -> None:
    """Record that the present tries of some running jobs are to be stopped. Hold the run's lock."""
    earlier = {job.id: len(job.record.tries) - 1 for job in jobs if job.record}
    fields = {"jobs": [job.node.name for job in jobs], "earlier_tries": earlier}
    append_entry(root, EntryKind.RETRY_RUNNING, fields)


def _parse(entry: dict[str, Any]) -> list[tuple[str, int]]:
    return [(job, int(count)) for job, count in entry["earlier_tries"].items()]


def read_stopped_tries(root: Path) -> set[tuple[str, int]]:
    """Return each such try, as its job's id and the number of that job's earlier tries."""
    return {each for entry in read_entries(root, {EntryKind.RETRY_RUNNING: _parse}).entries for each in entry}
