"""The jobs' own event logs. They are slow to find, so they are read only when the DAG's log falls short."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..dagman.dagfile import Kind, Node
from ..layout import dagman_log_of
from .event_log import EventLog
from .event_times import LogZones
from .job_records import SUCCEEDED, JobRecord

_JOB_LOG = re.compile(r"(.+)\.(\d+)\.log")


def _newest_clusters(directory: str) -> dict[str, int]:
    """Return the highest job id that has a log in a directory, for each node."""
    try:
        names = os.listdir(directory)
    except OSError:
        return {}
    newest: dict[str, int] = {}
    for match in filter(None, map(_JOB_LOG.fullmatch, names)):
        newest[match[1]] = max(int(match[2]), newest.get(match[1], 0))
    return newest


def from_job_logs(
    nodes: Iterable[Node], dagman_cluster: int, with_tries: bool, zones: LogZones
) -> dict[str, JobRecord]:
    """Return the records that the jobs' own logs give, by node.

    Parameters
    ----------
    nodes : `~collections.abc.Iterable` [`Node`]
        The nodes to look for.
    dagman_cluster : `int`
        The id of the newest attempt's DAGMan job. A job with a lower id
        belongs to an earlier attempt.
    with_tries : `bool`
        Whether the records keep their tries.
    zones : `LogZones`
        The time zones of the run's logs.
    """
    newest_in = functools.cache(_newest_clusters)
    found = {}
    for node in nodes:
        if node.kind is Kind.SUBDAG:
            path = dagman_log_of(node.path)
        elif cluster := newest_in(node.output_directory).get(node.node):
            path = Path(node.output_directory, f"{node.node}.{cluster}.log")
        else:
            continue
        record = EventLog(path, with_tries=with_tries, zones=zones).update().jobs.newest
        if record is None:
            continue
        # Of an earlier attempt only a success still counts, and not that of the final job.
        if record.cluster > dagman_cluster or (record.state is SUCCEEDED and node.kind is Kind.PAYLOAD):
            found[node.node] = record
    return found
