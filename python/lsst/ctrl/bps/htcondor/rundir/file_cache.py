"""A run's files, each read again only as far as it has changed."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from pathlib import Path

from ..dag.edges import Edge
from .dagman.dagfile import DagFile, read_dag
from .dagman.nodestatus import Marks, read_marks
from .events.event_log import EventLog
from .events.event_times import LogZones
from .events.log_zones import find_zones
from .layout import Layout
from .submitfile import read_commands

_Version = tuple[int, int]


def _version(path: Path) -> _Version:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


class FileCache:
    """What has been read of one run.

    Parameters
    ----------
    with_tries : `bool`
        Whether the records of jobs keep their tries.
    """

    def __init__(self, with_tries: bool) -> None:
        self.with_tries = with_tries
        self.zones = LogZones()
        self._logs: dict[Path, EventLog] = {}
        self._dags: dict[Path, tuple[_Version, DagFile]] = {}
        self._marks: dict[Path, tuple[_Version, Marks]] = {}
        self._edges: dict[Path, list[Edge]] = {}
        self.commands = functools.cache(read_commands)
        """Returns the commands of a submit file."""

    def update_zones(self, layout: Layout) -> None:
        """Find the time zones of the run's logs, if tries are kept. Call this before each reading."""
        if not self.with_tries:
            return
        before, self.zones = self.zones, find_zones(layout)
        if (before.schedd, before.dagman) != (self.zones.schedd, self.zones.dagman):
            self._logs.clear()

    @property
    def is_hour_in_doubt(self) -> bool:
        """Whether a log has times that could be from before or after the clocks went back."""
        return any(log.is_hour_in_doubt for log in self._logs.values())

    def log(self, path: Path) -> EventLog:
        """Return a DAG's log of its nodes, brought up to date."""
        if path not in self._logs:
            self._logs[path] = EventLog(path, with_tries=self.with_tries, names_nodes=True, zones=self.zones)
        return self._logs[path].update()

    def dag(self, path: Path) -> DagFile:
        """Return a DAG file, or raise `OSError`."""
        version = _version(path)
        if path not in self._dags or self._dags[path][0] != version:
            self._dags[path] = version, read_dag(path)
            self._edges.pop(path, None)
        return self._dags[path][1]

    def edges(self, file: DagFile) -> Iterable[Edge]:
        """Return a DAG's edges. They take much memory, so they are kept only when needed a second time."""
        if file.path not in self._edges:
            self._edges[file.path] = []
            return file.edges()
        if not self._edges[file.path]:
            self._edges[file.path] = list(file.edges())
        return self._edges[file.path]

    def marks(self, path: Path) -> Marks:
        """Return the marks in a node status file."""
        try:
            version = _version(path)
        except OSError:
            return Marks()
        if path not in self._marks or self._marks[path][0] != version:
            self._marks[path] = version, read_marks(path)
        return self._marks[path][1]
