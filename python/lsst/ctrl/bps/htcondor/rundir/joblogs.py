"""The jobs' own event logs: slow to find, so read only when others are lost."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from .dagfile import Kind, Node
from .eventlog import SUCCEEDED, EventLog, Trace

_JOB_LOG = re.compile(r"(.+)\.(\d+)\.log")


def from_job_logs(nodes: Iterable[Node], first_cluster: int) -> dict[str, Trace]:
    """Recover jobs from their own logs, which repeat the DAG's event log."""

    @functools.cache
    def newest(directory: Path) -> dict[str, int]:
        matches = map(_JOB_LOG.fullmatch, os.listdir(directory) if os.access(directory, os.R_OK) else ())
        return dict(sorted((match[1], int(match[2])) for match in matches if match))

    found = {}
    for node in nodes:
        if cluster := newest(node.output_directory).get(node.node):
            log = EventLog(node.output_directory / f"{node.node}.{cluster}.log").update()
            trace = next(iter(log.by_key.values()), None)
            # A failure in an earlier attempt says nothing about this one.
            if trace and (
                cluster > first_cluster or (trace.state is SUCCEEDED and node.kind is Kind.PAYLOAD)
            ):
                found[node.node] = trace
    return found
