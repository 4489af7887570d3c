"""What a duty of the supervisor is, what it is shown of the run, and how it may change the run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from ..files import write_text
from ..lookup.lock import locked_if_free
from ..lookup.run_lookup import FoundRun
from ..rundir.dagman.dagfile import DagFile
from ..rundir.journal.journal_file import EntryKind, append_entry
from ..rundir.layout import Layout
from ..rundir.run import Job
from ..rundir.states.run_status import RunStatus

SECONDS_BETWEEN_LOOKS = 3.0


@dataclasses.dataclass(frozen=True, slots=True)
class Look:
    """One reading of a live run. All duties share it, so none may change it. A later reading does not."""

    layout: Layout
    status: RunStatus

    jobs_by_label: Mapping[str, list[Job]]
    """The payload jobs and the final job, with their tries in all attempts.

    A job's state is only what its events say. So one that waits to be released is HELD.
    """

    version: int
    """Changes whenever the jobs may have. A duty that has seen this version need not go through them."""

    files: Sequence[DagFile] = ()
    """The DAG files, the top one first."""

    @property
    def root(self) -> Path:
        """The run directory."""
        return self.layout.root

    @property
    def run(self) -> FoundRun:
        """The run, as `home_schedd` takes it."""
        return FoundRun(self.root, self.status)


class Duty(Protocol):
    """One of the things that the supervisor does.

    Each duty has a thread of its own, so one that is slow delays no other. It
    then misses some looks. It must keep nothing that it cannot read again,
    because the supervisor can be killed and started again at any moment.
    """

    @property
    def interval(self) -> float:
        """The least time between two of its looks, in seconds. Dear looks come more rarely."""

    def look(self, look: Look) -> None:
        """Do what is due. If this raises, the error is logged, and the next look comes as usual."""


def record_decision(root: Path, kind: EntryKind, fields: Mapping[str, Any], files: Mapping[str, str]) -> bool:
    """Add a line to a run's journal and then replace small files, unless a person's command is at work.

    Parameters
    ----------
    root : `pathlib.Path`
        The run directory.
    kind : `EntryKind`
        The kind of line.
    fields : `~collections.abc.Mapping`
        What the line says. If this is empty, no line is added.
    files : `~collections.abc.Mapping` [`str`, `str`]
        The new text of each file, by its path in the run directory.

    Returns
    -------
    is_done : `bool`
        If `False`, nothing was changed. There is time at the next look.
    """
    with locked_if_free(root) as is_locked:
        if is_locked:
            if fields:
                append_entry(root, kind, fields)
            for path, text in files.items():
                write_text(root / path, text)
        return is_locked
