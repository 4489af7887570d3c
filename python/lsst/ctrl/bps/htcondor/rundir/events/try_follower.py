"""Following the tries of a live run's jobs, in as little memory as that takes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...garbage_collection import in_bulk
from ..dagman.dagfile import PAYLOAD_KINDS, DagFile, Kind, Node
from ..file_cache import FileCache
from ..layout import Layout
from ..run import Job
from ..states.earlier_attempts import earlier_logs
from .event_log import EventLog
from .job_records import JobRecord


def _job(node: Node, logs: list[EventLog]) -> Job:
    """Return a job with its tries in all of its DAG's logs, which are given oldest first."""
    records: list[JobRecord] = []
    for log in logs:
        if record := log.jobs.by_node.get(node.node):
            records += record.with_earlier()
    if not records:
        return Job(node, WmsStates.UNREADY)
    newest = records[-1]
    tries = newest.tries if len(records) == 1 else tuple(each for record in records for each in record.tries)
    if newest.state is not WmsStates.SUCCEEDED and node.node not in logs[-1].jobs.by_node:
        return Job(node, WmsStates.UNREADY, tries=tries)  # This attempt is going to run it again.
    return Job(node, newest.state, newest, tries=tries)


class TryFollower:
    """Reads a run's event logs, and on later calls only what is new in them.

    `RunReader` does that too. But to tell which jobs are ready or pruned, it
    also keeps the DAG's edges and reads DAGMan's other files, which at 100,000
    jobs takes 100 MiB more. Here a job's state is only what its events say.

    Attributes
    ----------
    version : `int`
        Counts the readings that found something new.
    files : `list` [`DagFile`]
        The run's DAG files, the top one first.
    """

    def __init__(self) -> None:
        self.version = 0
        self.files: list[DagFile] = []
        self._cache = FileCache(with_tries=True)
        self._groups: dict[Path, tuple[DagFile, list[Path]]] = {}
        self._read_from: list[object] = []
        self._by_label: dict[str, list[Job]] = {}

    @in_bulk()
    def jobs_by_label(self, layout: Layout) -> dict[str, list[Job]]:
        """Return the payload jobs of a run, with their tries in all attempts. Do not change the result."""
        self._cache.update_zones(layout)
        dags = list(self._dags(layout, layout.backups(), layout.dag, set()))
        read_from: list[object] = [
            (file, [log.offset and (log.jobs, log.offset) for log in logs]) for file, logs in dags
        ]
        if read_from != self._read_from:
            self._by_label, self._read_from = {}, read_from
            self.version += 1
            self.files = [file for file, _ in dags]
            for file, logs in dags:
                for node in file.nodes:
                    if node.kind in PAYLOAD_KINDS:
                        self._by_label.setdefault(node.label, []).append(_job(node, logs))
        return self._by_label

    def _dags(
        self, layout: Layout, backups: list[Path], dag: Path, seen: set[Path]
    ) -> Iterator[tuple[DagFile, list[EventLog]]]:
        """Yield a DAG and those inside it, each with its logs."""
        if dag in seen or not dag.exists():  # In a batch submission, a job of the run writes the inner DAG.
            return
        seen.add(dag)
        file = self._cache.dag(dag)
        paths = [*earlier_logs(layout, backups, dag), layout.node_log(dag)]
        yield file, [self._cache.log(path) for path in paths]
        if dag not in self._groups or self._groups[dag][0] is not file:
            self._groups[dag] = file, [node.path for node in file.nodes if node.kind is Kind.SUBDAG]
        for inner in self._groups[dag][1]:
            yield from self._dags(layout, backups, inner, seen)
