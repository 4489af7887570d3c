"""A run's files, each read again only as far as it has changed."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from pathlib import Path

from .. import conventions
from .dagfile import DagFile, Node, read_dag
from .eventlog import EventLog, Trace
from .nodestatus import Mark, read_marks
from .submitfile import read_commands

_Version = tuple[int, int]
_Edge = tuple[str, list[str]]


def _version(path: Path) -> _Version:
    status = path.stat()
    return status.st_mtime_ns, status.st_size


class Sources:
    """What has been read of one run."""

    def __init__(self) -> None:
        self._logs: dict[Path, EventLog] = {}
        self._dags: dict[Path, tuple[_Version, DagFile]] = {}
        self._marks: dict[Path, tuple[_Version, dict[str, Mark]]] = {}
        self._edges: dict[Path, list[_Edge]] = {}
        self._commands = functools.cache(read_commands)

    def log(self, path: Path) -> EventLog:
        """Return an event log, brought up to date."""
        return self._logs.setdefault(path, EventLog(path)).update()

    def dag(self, path: Path) -> DagFile:
        """Return a DAG file, or raise `OSError`."""
        version = _version(path)
        if path not in self._dags or self._dags[path][0] != version:
            self._dags[path] = version, read_dag(path)
            self._edges.pop(path, None)
        return self._dags[path][1]

    def edges(self, file: DagFile) -> Iterable[_Edge]:
        """Return a DAG's edges, keeping them only if they are needed twice."""
        if file.path not in self._edges:
            self._edges[file.path] = []
            return file.edges()
        self._edges[file.path] = self._edges[file.path] or list(file.edges())
        return self._edges[file.path]

    def marks(self, path: Path) -> dict[str, Mark]:
        """Return the marks in a node status file."""
        try:
            version = _version(path)
        except OSError:
            return {}
        if path not in self._marks or self._marks[path][0] != version:
            self._marks[path] = version, read_marks(path)
        return self._marks[path][1]

    def is_automatic(self, node: Node, trace: Trace) -> bool:
        """Say whether a job's submit file, ours or the peer's, will end its hold."""
        if not trace.hold or not (trace.hold.is_memory or trace.hold.code == conventions.OUTPUT_HOLD):
            return False
        rule = self._commands(node.path).get("periodic_release")
        if rule is None:
            return not os.path.exists(node.path)
        return conventions.RETRYABLE in rule or f"HoldReasonCode =?= {trace.hold.code} " in rule
