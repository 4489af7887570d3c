"""Following the tries of a live run's jobs, in as little memory as that takes."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from lsst.ctrl.bps import WmsStates

from ...garbage_collection import in_bulk
from ..dagman.dagfile import PAYLOAD_KINDS, Kind, Node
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
    return Job(node, newest.state, newest, tries=tries)


class TryFollower:
    """Reads a run's event logs, and on later calls only what is new in them.

    `RunReader` does that too. But to tell which jobs are ready or pruned, it
    also keeps the DAG's edges and reads DAGMan's other files, which at 100,000
    jobs takes 100 MiB more. Here a job's state is only what its events say.
    """

    def __init__(self) -> None:
        self._cache = FileCache(with_tries=True)

    @in_bulk()
    def jobs_by_label(self, layout: Layout) -> dict[str, list[Job]]:
        """Return the payload jobs of a run, with their tries in all attempts."""
        self._cache.update_zones(layout)
        by_label: dict[str, list[Job]] = {}
        for job in self._jobs(layout, layout.backups(), layout.dag, set()):
            by_label.setdefault(job.node.label, []).append(job)
        return by_label

    def _jobs(self, layout: Layout, backups: list[Path], dag: Path, seen: set[Path]) -> Iterator[Job]:
        if dag in seen or not dag.exists():  # In a batch submission, a job of the run writes the inner DAG.
            return
        seen.add(dag)
        paths = [*earlier_logs(layout, backups, dag), layout.node_log(dag)]
        logs = [self._cache.log(path) for path in paths]
        for node in self._cache.dag(dag).nodes:
            if node.kind in PAYLOAD_KINDS:
                yield _job(node, logs)
            elif node.kind is Kind.SUBDAG:
                yield from self._jobs(layout, backups, node.path, seen)
