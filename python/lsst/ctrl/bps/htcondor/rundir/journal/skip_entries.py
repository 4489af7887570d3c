"""Which jobs ``bps-htcondor skip`` and ``retry`` were used on, as the journal records it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..run import Job
from .journal_file import Change, append_change, read_changes


def append_skip(root: Path, jobs: Iterable[Job], run_dependants: bool) -> None:
    """Add a skip to a run's journal. Hold the run's lock."""
    names = [job.node.name for job in jobs]
    append_change(root, Change.SKIP, {"run_dependants": run_dependants, "jobs": names})


def append_retry(root: Path, jobs: Iterable[Job]) -> None:
    """Add a retry to a run's journal, which ends any skip of the same jobs. Hold the run's lock."""
    append_change(root, Change.RETRY, {"jobs": [job.node.name for job in jobs]})


def _parse_skip(entry: dict[str, Any]) -> dict[str, bool | None]:
    return dict.fromkeys(entry["jobs"], bool(entry["run_dependants"]))


def _parse_retry(entry: dict[str, Any]) -> dict[str, bool | None]:
    return dict.fromkeys(entry["jobs"], None)


def read_skips(root: Path) -> dict[str, bool]:
    """Return the names of the jobs that are skipped, each with whether its dependants run all the same."""
    latest: dict[str, bool | None] = {}
    for change in read_changes(root, {Change.SKIP: _parse_skip, Change.RETRY: _parse_retry}).changes:
        latest |= change
    return {name: run_dependants for name, run_dependants in latest.items() if run_dependants is not None}


def let_dependants_run(root: Path) -> set[str]:
    """Return the names of the jobs whose dependants were let run, even by a skip that was undone since."""
    skips = read_changes(root, {Change.SKIP: _parse_skip}).changes
    return {name for skip in skips for name, run_dependants in skip.items() if run_dependants}
